//! A model's options.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ffi::c_int;
use std::fmt::Display;

use opdock_plugin::backend::Program;
use opdock_plugin::{Error, Result, Status};

use crate::engine::Engine;
use crate::keys;
use crate::provider::{Provider, short_name};
use crate::settings::{MAX_THREADS, PluginOptions};
use crate::sys::{Owned, SessionOptions, c_string, code};

const NAMES: &str = "threads, optimization, memory_limit, provider, provider.*, session.*, ep.*, optimization.* and mlas.*";

/// The beginnings of the entries that set up a pool, which must then be the session's own.
const FOR_A_POOL: [&str; 6] = [
    "session.intra_op",
    "session.inter_op",
    "session.use_per_session_threads",
    "session.force_spinning_stop",
    "session.dynamic_block_base",
    "session.set_denormal_as_zero",
];

#[derive(Default)]
pub(crate) struct ModelOptions<'a> {
    /// Its short name.
    pub(crate) provider: Option<String>,
    provider_options: Vec<(&'a str, &'a str)>,
    pub(crate) memory_limit: Option<usize>,
    threads: Option<usize>,
    optimization: Option<c_int>,
    entries: Vec<(&'a str, &'a str)>,
}

pub(crate) fn invalid(message: impl Display) -> Error {
    Error::new(Status::INVALID_ARGUMENT, message)
}

impl<'a> ModelOptions<'a> {
    pub(crate) fn read(program: &Program<'a>) -> Result<Self> {
        let mut this = Self::default();
        for (key, value) in program.options() {
            let wrong = |reason: &str| invalid(format_args!("the option {key}={value} {reason}"));
            match (key, key.split_once('.')) {
                ("provider", _) => this.provider = Some(short_name(value)),
                ("threads", _) => match value.parse() {
                    Ok(count @ 1..=MAX_THREADS) => this.threads = Some(count),
                    _ => return Err(wrong(&format!("must be 1 to {MAX_THREADS}"))),
                },
                ("memory_limit", _) => match bytes(value) {
                    Some(limit @ 1..) => this.memory_limit = Some(limit),
                    _ => return Err(wrong("must be a size above 0, such as 512MiB or 2GB")),
                },
                ("optimization", _) => {
                    this.optimization = Some(match value {
                        "none" => code::ORT_DISABLE_ALL,
                        "basic" => code::ORT_ENABLE_BASIC,
                        "extended" => code::ORT_ENABLE_EXTENDED,
                        "all" => code::ORT_ENABLE_ALL,
                        _ => return Err(wrong("must be none, basic, extended or all")),
                    });
                }
                ("session.enable_cpu_mem_arena" | "session.enable_mem_pattern", _) => {
                    this.entries.push(match &*value.to_ascii_lowercase() {
                        "1" | "true" | "yes" | "on" => (key, "1"),
                        "0" | "false" | "no" | "off" => (key, "0"),
                        _ => return Err(wrong("must be 0 or 1")),
                    });
                }
                (
                    _,
                    Some((group @ ("provider" | "session" | "ep" | "optimization" | "mlas"), rest)),
                ) => {
                    keys::danger(rest, value).map_or(Ok(()), |danger| Err(wrong(danger)))?;
                    match group {
                        "provider" => this.provider_options.push((rest, value)),
                        _ => this.entries.push((key, value)),
                    }
                }
                _ => return Err(wrong(&format!("is unknown; its options are {NAMES}"))),
            }
        }
        if this.memory_limit.is_some() && !this.has_arena() {
            return Err(invalid(
                "memory_limit needs the arena, which another option turns off",
            ));
        }
        Ok(this)
    }

    pub(crate) fn is_set(&self, key: &str, value: &str) -> bool {
        self.entries.contains(&(key, value))
    }

    pub(crate) fn has_arena(&self) -> bool {
        !self.is_set("session.enable_cpu_mem_arena", "0")
    }

    /// The engine's options for a session on `provider`, which is on the device with this ordinal.
    pub(crate) fn session(
        &self,
        plugin: &PluginOptions,
        provider: &Provider,
        ordinal: u32,
    ) -> Result<Owned<SessionOptions>> {
        let engine = provider.engine;
        let (api, session) = (engine.api, engine.session_options()?);
        let sets_pool = |(key, _): &(&str, _)| FOR_A_POOL.iter().any(|it| key.starts_with(it));
        let shares_pool = self.threads.is_none()
            && !self.entries.iter().any(sets_pool)
            && engine.environment(plugin)?.has_pool();
        // SAFETY: the options are live.
        unsafe {
            match shares_pool {
                true => api.DisablePerSessionThreads(session.raw())?,
                // With a count, a pool pins no thread to a core.
                false => {
                    let threads = self.threads.unwrap_or(plugin.threads).try_into()?;
                    api.SetIntraOpNumThreads(session.raw(), threads)?;
                }
            }
            if let Some(level) = self.optimization {
                api.SetSessionGraphOptimizationLevel(session.raw(), level)?;
            }
            // Older versions ignore these two entries.
            if !self.has_arena() {
                api.DisableCpuMemArena(session.raw())?;
            }
            if self.is_set("session.enable_mem_pattern", "0") {
                api.DisableMemPattern(session.raw())?;
            }
        }
        // Weights then stay out of the arena, all of which can be given back.
        let defaults = [
            "session.use_device_allocator_for_initializers",
            "session.record_ep_graph_assignment_info",
        ];
        for key in defaults
            .into_iter()
            .filter(|key| self.entries.iter().all(|it| it.0 != *key))
        {
            set(engine, &session, key, "1")?;
        }
        for &(key, value) in &self.entries {
            keys::check_session(key, engine)?;
            set(engine, &session, key, value).map_err(|error| {
                invalid(format_args!("the option {key}={value} is refused: {error}"))
            })?;
        }
        provider.append(
            plugin,
            &session,
            ordinal,
            &self.for_provider(provider, ordinal)?,
        )?;
        Ok(session)
    }

    fn for_provider(&self, provider: &Provider, ordinal: u32) -> Result<Vec<(String, String)>> {
        let limit = self
            .memory_limit
            .filter(|_| matches!(&*provider.name, "cuda" | "rocm"));
        let mut all = Vec::from_iter(limit.map(|it| ("gpu_mem_limit".to_owned(), it.to_string())));
        for &(key, value) in &self.provider_options {
            keys::check_provider(key, provider)?;
            let is_ordinal = matches!(key, "device_id" | "deviceId")
                && crate::provider::kind_of(&provider.name) != opdock_plugin::DeviceKind::CPU;
            if is_ordinal && value != ordinal.to_string() {
                return Err(invalid(format_args!(
                    "the provider's option {key}={value} differs from the model's device, {ordinal}\n\
                     help: choose the device instead, such as cuda:{value}"
                )));
            }
            all.retain(|(other, _)| other != key);
            all.extend((!is_ordinal).then(|| (key.to_owned(), value.to_owned())));
        }
        Ok(all)
    }
}

/// Sets one configuration entry.
pub(crate) fn set(
    engine: &Engine,
    session: &Owned<SessionOptions>,
    key: &str,
    value: &str,
) -> Result<()> {
    let (key, value) = (c_string(key)?, c_string(value)?);
    // SAFETY: the options are live, and both texts are copied.
    unsafe { (engine.api).AddSessionConfigEntry(session.raw(), key.as_ptr(), value.as_ptr()) }
}

/// A size such as `1048576`, `512MiB` or `1.5 GB`.
fn bytes(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit {
        "" | "b" => 1,
        _ => {
            let power = "kmgt".find(unit.get(..1)?)? as u32 + 1;
            match &unit[1..] {
                "b" => 1000u64.pow(power),
                "ib" => 1024u64.pow(power),
                _ => return None,
            }
        }
    };
    let size = number.trim_end().parse::<f64>().ok()? * scale as f64;
    (0.0..i64::MAX as f64)
        .contains(&size)
        .then_some(size as usize)
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_have_decimal_and_binary_units() {
        for (text, size) in [
            ("4096", 4096),
            ("512MiB", 512 << 20),
            (" 1.5 gb", 1_500_000_000),
        ] {
            assert_eq!(super::bytes(text), Some(size), "{text}");
        }
        for text in ["", "MB", "-1", "2G", "1e3", "1é", "99999999999TB"] {
            assert_eq!(super::bytes(text), None, "{text}");
        }
    }
}
