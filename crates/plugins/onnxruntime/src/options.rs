//! The plugin's options and a model's.
#![allow(unsafe_code, reason = "calls the C API")]

use opdock_plugin::backend::Program;
use opdock_plugin::{Error, Result, Settings, Status};

use crate::sys::{Api, Owned, SessionOptions, c_string, code};

const MAX_THREADS: usize = 1024;

/// Entries with which a session would go on using memory that is lent only for the compilation.
const BORROWING: &str = "_directly";

/// What the host has set for the plugin.
pub(crate) struct PluginOptions {
    pub(crate) telemetry: bool,
    /// The size of the shared pool, which counts the calling thread.
    pub(crate) threads: usize,
}

impl PluginOptions {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let is_known = |option: &_| matches!(option, ("library", _) | ("telemetry", "on" | "off"));
        if let Some((key, value)) = settings.options().find(|option| !is_known(option)) {
            return Err(Error::new(
                Status::INVALID_ARGUMENT,
                format_args!(
                    "{key}={value} is not one of its options: library=PATH, telemetry=on|off"
                ),
            ));
        }
        Ok(Self {
            telemetry: settings.option("telemetry") == Some("on"),
            threads: num_cpus::get().min(num_cpus::get_physical()),
        })
    }
}

/// Says whether the session has a pool of its own.
pub(crate) fn apply(
    api: Api,
    options: &Owned<SessionOptions>,
    program: &Program<'_>,
) -> Result<bool> {
    for (key, value) in program.options() {
        let invalid = |reason: &str| {
            Error::new(
                Status::INVALID_ARGUMENT,
                format_args!("the option {key}={value} {reason}"),
            )
        };
        // SAFETY: the options are live, and each text is copied.
        let applied = unsafe {
            match key {
                "threads" => match value.parse() {
                    Ok(count @ 1..=MAX_THREADS) => {
                        api.SetIntraOpNumThreads(options.raw(), count.try_into()?)
                    }
                    _ => return Err(invalid(&format!("must be 1 to {MAX_THREADS}"))),
                },
                "optimization" => api.SetSessionGraphOptimizationLevel(
                    options.raw(),
                    match value {
                        "none" => code::ORT_DISABLE_ALL,
                        "basic" => code::ORT_ENABLE_BASIC,
                        "extended" => code::ORT_ENABLE_EXTENDED,
                        "all" => code::ORT_ENABLE_ALL,
                        _ => return Err(invalid("must be none, basic, extended or all")),
                    },
                ),
                _ if key.contains(BORROWING) => {
                    return Err(invalid(
                        "would keep memory that opdock frees after the load",
                    ));
                }
                _ if key.starts_with("session.") => api.AddSessionConfigEntry(
                    options.raw(),
                    c_string(key)?.as_ptr(),
                    c_string(value)?.as_ptr(),
                ),
                _ => {
                    return Err(invalid(
                        "is unknown; its options are threads, optimization and session.*",
                    ));
                }
            }
        };
        applied.map_err(|error| invalid(&format!("is refused: {}", error.message())))?;
    }
    Ok(program.options().any(|(key, _)| key == "threads"))
}
