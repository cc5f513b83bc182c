//! `opdock run`: a model, on tensors from files or literals.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use opdock::graph::{Placement, Refusal, TensorInfo};
use opdock::{AddOptions, CacheUse, DeviceId, ModelSpec, RunOptions, Runtime};
use serde_json::{Value, json};

use crate::latency::{Latency, MAX_REPEATS, timed};
use crate::options::{Shared, parse_seconds};
use crate::problem::Problem;
use crate::report::Report;
use crate::runtime;
use crate::tensors::{Declared, InputOptions, OutputOptions};
use crate::wording::spelt_as;

#[derive(clap::Args)]
pub struct Args {
    /// The model's file or URI
    model: PathBuf,
    /// Use exactly this backend [default: the first that can compile the model]
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// The model's format, such as onnx, when its file name does not tell
    #[arg(long, value_name = "TAG")]
    format: Option<String>,
    /// Set an option of every backend, such as threads=4, or of one, such as rten:threads=4
    #[arg(long = "backend-option", value_name = "[BACKEND:]KEY=VALUE", value_parser = parse_option)]
    options: Vec<(String, String)>,
    /// Use exactly this execution provider, such as cuda, tensorrt, openvino or webgpu
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// Set an option of the provider, such as use_tf32=0
    #[arg(long = "provider-option", value_name = "KEY=VALUE", value_parser = parse_option)]
    provider_options: Vec<(String, String)>,
    /// Compute only this output; may be repeated
    #[arg(long = "output", value_name = "NAME")]
    only: Vec<String>,
    /// Give up on a run that takes longer than this; the load does not count
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Run N more times after the first, and report how long those took
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_REPEATS))]
    repeat: Option<u32>,
    /// Let the model's nodes call this PyTorch op; may be repeated
    #[arg(long = "allow-op", value_name = "OP")]
    allowed: Vec<String>,
    #[command(flatten)]
    inputs: InputOptions,
    #[command(flatten)]
    outputs: OutputOptions,
    #[command(flatten)]
    tvm_ffi: crate::tvm_ffi::TvmFfiOptions,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Report) -> Result<()> {
    args.inputs.check_unique(|_| false)?;
    let mut spec = ModelSpec::file(&args.model);
    runtime::exact_device(shared)?;
    let allow = |options| {
        args.allowed
            .iter()
            .fold(options, AddOptions::allow_in_models)
    };
    let libraries = args.tvm_ffi.libraries(shared)?.into_iter();
    let libraries = libraries.map(|(path, options)| (path, allow(options)));
    let runtime = runtime::open_with(Runtime::builder(), libraries.collect(), shared)?;
    crate::torch::check_allowed(&runtime, &args.allowed)?;
    let backends = runtime.backends().list();
    if let Some(backend) = &args.backend {
        let known = spelt_as(backend, backends.iter().map(|it| it.name()));
        spec = spec.backend(known.unwrap_or(backend));
    }
    if let Some(format) = &args.format {
        let mut formats: Vec<_> = backends
            .iter()
            .flat_map(|it| it.formats())
            .map(|it| &**it)
            .collect();
        formats.sort_unstable();
        formats.dedup();
        spec = spec.format(spelt_as(format.trim_start_matches('.'), formats).unwrap_or(format));
    }
    for (key, value) in &args.options {
        spec = match key.split_once(':') {
            Some((backend, key)) if is_meant_as_backend(backend, &runtime) => {
                spec.option_for(backend, key, value)
            }
            // Another backend may have a colon in a key. The others refuse it as unknown.
            _ => spec.option(key, value),
        };
    }
    spec = args.only.iter().fold(spec, ModelSpec::output);
    spec = args.provider.iter().fold(spec, ModelSpec::provider);
    for (key, value) in &args.provider_options {
        spec = spec.provider_option(key, value);
    }
    let model = crate::slow_load::load(&runtime, spec)?;
    let is_wanted = |name: &str| args.only.is_empty() || args.only.iter().any(|it| it == name);
    for output in model.outputs().iter().filter(|it| is_wanted(it.name())) {
        args.outputs.check(output.name(), output.dtype(), None)?;
    }

    let declared: Vec<_> = model.inputs().iter().map(declare).collect();
    let inputs = args
        .inputs
        .read(runtime.filesystems(), "the model", &declared)?;
    let inputs: Vec<_> = (declared.iter().zip(inputs))
        .filter_map(|(declared, mut input)| Some((declared.name, Arc::new(input.pop()?))))
        .collect();
    let named: Vec<_> = inputs.iter().map(|(name, it)| (*name, &***it)).collect();
    let run = || {
        let options = args.only.iter().fold(RunOptions::new(), RunOptions::output);
        match args.timeout {
            // On a thread of its own, even a backend that cannot be interrupted is given up on.
            Some(timeout) => model.spawn(inputs.clone(), options.timeout(timeout)).wait(),
            None => model.run_with(&named, options),
        }
    };
    let outputs = run()?;
    let names: Vec<_> = outputs.iter().map(|(name, _)| name.to_owned()).collect();
    let mut outputs: Vec<_> = names.into_iter().zip(outputs.into_vec()).collect();
    for (_, tensor) in &mut outputs {
        if tensor.device() != DeviceId::CPU || !tensor.is_contiguous() {
            *tensor = runtime.devices().copy(tensor, DeviceId::CPU)?;
        }
    }

    let (cache, cache_miss) = match model.cache_use() {
        Some(CacheUse::Miss { reason, .. }) => (Some("miss"), Some(reason)),
        used => (used.map(|_| "hit"), None),
    };
    let mut details = json!({
        "cache": cache,
        "cache_miss": cache_miss,
        "backend": model.backend().name(),
        "device": model.device().to_string(),
        "passed_over": model.refusals().iter().map(refusal_json).collect::<Vec<_>>(),
        "placement": model.placement().map(|shares| shares.iter().map(placement_json).collect::<Vec<_>>()),
        "metadata": model.metadata(),
        "latency": null,
    });
    if let Some(repeats) = args.repeat {
        let latency = Latency::measure(repeats, || timed(run))?;
        details["latency"] = latency.to_json();
        let (backend, device) = (model.backend().name(), model.device());
        crate::terminal::note(format_args!("{backend} on {device}, {latency}"));
    }
    *report = args
        .outputs
        .deliver(runtime.filesystems(), outputs, details, shared)?;
    Ok(())
}

/// Whether `name` is a backend's, or so near one that it is a slip which the load should report.
fn is_meant_as_backend(name: &str, runtime: &Runtime) -> bool {
    let all = runtime.backends().list();
    runtime.backends().get(name).is_ok()
        || !opdock::schema::nearest(name, all.iter().map(|it| it.name())).is_empty()
}

fn placement_json(share: &Placement) -> Value {
    json!({ "provider": share.provider, "nodes": share.nodes })
}

fn refusal_json(refusal: &Refusal) -> Value {
    json!({
        "backend": refusal.backend,
        "device": refusal.device.to_string(),
        "reason": Problem::of(&refusal.failure),
    })
}

fn parse_option(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it has no `=`")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn declare(input: &TensorInfo) -> Declared<'_> {
    Declared {
        name: input.name(),
        is_required: true,
        is_list: false,
        dtypes: vec![input.dtype()],
        type_var: None,
    }
}
