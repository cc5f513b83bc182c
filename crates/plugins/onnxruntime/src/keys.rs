//! Checks the keys of session and provider options, which the engine takes without looking.

use std::path::Path;

use opdock_plugin::schema::nearest;
use opdock_plugin::{Result, logging};

use crate::engine::Engine;
use crate::options::invalid;
use crate::provider::Provider;

/// The session keys of 1.24's header, without their `session.`, and two that the plugin applies.
const SESSION: &str = "allow_released_opsets_only collect_node_memory_stats_to_file \
    debug_layout_transformation disable_aot_function_inlining disable_cpu_ep_fallback \
    disable_double_qdq_remover disable_model_compile disable_prepacking disable_quant_qdq \
    dynamic_block_base enable_quant_qdq_cleanup fail_on_suboptimal_compiled_model force_spinning_stop \
    graph_optimizations_loop_level inter_op.allow_spinning intra_op.allow_spinning \
    intra_op_thread_affinities load_model_format model_external_initializers_file_folder_path \
    node_partition_config_file optimized_model_external_initializers_file_name \
    optimized_model_external_initializers_min_size_in_bytes qdq_matmulnbits_accuracy_level \
    qdqisint8allowed record_ep_graph_assignment_info resource_cuda_partitioning_settings \
    save_external_prepacked_constant_initializers save_model_format set_denormal_as_zero \
    strict_shape_type_inference use_device_allocator_for_initializers use_env_allocators \
    use_ort_model_bytes_for_initializers x64quantprecision enable_cpu_mem_arena enable_mem_pattern";

const WEBGPU: &str = "preferredLayout enableGraphCapture enableInt64 forceCpuNodeNames deviceId \
    validationMode enableRobustness preserveDevice maxStorageBufferBindingSize powerPreference \
    storageBufferCacheMode uniformBufferCacheMode queryResolveBufferCacheMode defaultBufferCacheMode \
    dawnBackendType";

/// Why safe code may not set this key, without its group, to this value.
pub(crate) fn danger(key: &str, value: &str) -> Option<&'static str> {
    let key = key.to_ascii_lowercase().replace('_', "");
    let has = |parts: &str| parts.split(' ').any(|part| key.contains(part));
    let addresses = "computestream auxstream externalalloc externalfree externalemptycache \
                     bytestream webgpuinstance webgpudevice dawnproctable";
    if has("directly") {
        Some("would keep memory that opdock frees after the load")
    } else if matches!(value, "" | "0" | "false") {
        None
    } else if has("cudagraph hipgraph graphcapture") {
        Some("would replay a run on the memory of an earlier one, which may have been freed")
    } else if has(addresses) || key.rsplit('.').next() == Some("context") {
        Some("is an address, which opdock cannot check")
    } else if has("backendpath oppackages pluginlib") {
        Some("names a library to load, which an option may not do")
    } else {
        None
    }
}

pub(crate) fn check_session(key: &str, engine: &Engine) -> Result<()> {
    let name = key.strip_prefix("session.").unwrap_or(key);
    check("the session", (name, key), SESSION, &engine.path)
}

pub(crate) fn check_provider(key: &str, provider: &Provider) -> Result<()> {
    let (name, owner) = (&*provider.name, format!("the {} provider", provider.name));
    let file = provider.file.as_ref().unwrap_or(&provider.engine.path);
    match name {
        "cpu" => Err(invalid(format_args!(
            "{owner} has no option {key:?}, or any other"
        ))),
        // These refuse an unknown key themselves.
        "cuda" | "tensorrt" | "rocm" if provider.devices.is_empty() => Ok(()),
        "webgpu" => check(&owner, (key, &format!(".{key}")), WEBGPU, file),
        _ => check(&owner, (key, key), "", file),
    }
}

/// Accepts a `key` that is `known`, or that `library` has as `text`: a newer one knows more keys.
/// A compiler may break a text up, so any other key is refused only if it is near a known one.
fn check(owner: &str, (key, text): (&str, &str), known: &str, library: &Path) -> Result<()> {
    let is_in_library = || {
        let (bytes, text) = (
            std::fs::read(library).unwrap_or_default(),
            format!("{text}\0"),
        );
        memchr::memmem::find(&bytes, text.as_bytes()).is_some()
    };
    if known.split(' ').any(|name| name == key) || is_in_library() {
        return Ok(());
    }
    match nearest(key, known.split_whitespace()).first() {
        Some(near) => Err(invalid(format_args!(
            "{owner} has no option {key:?}\nhelp: did you mean {near}?"
        ))),
        None => {
            logging::warn!("{owner} does not seem to have the option {key:?}, and may ignore it");
            Ok(())
        }
    }
}
