//! What the host has set for the plugin as a whole.

use opdock_dynlib::Trial;
use opdock_plugin::{Error, Result, Settings, Status};

use crate::engines::KINDS;

pub(crate) const MAX_THREADS: usize = 1024;

pub(crate) struct PluginOptions {
    pub(crate) telemetry: bool,
    /// The size of the shared pool, which counts the calling thread.
    pub(crate) threads: usize,
    /// Whether environment variables may lead to libraries.
    pub(crate) environment: bool,
    pub(crate) trial: Option<Trial>,
}

impl PluginOptions {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let is_known = |&(key, value): &(&str, &str)| {
            matches!((key, value), ("library", _) | ("telemetry", "on" | "off"))
                || KINDS.iter().any(|kind| key == format!("library[{kind}]"))
        };
        if let Some((key, value)) = settings.options().find(|option| !is_known(option)) {
            let kinds = KINDS.map(|kind| kind.to_string()).join("|");
            let known = format!("library=PATH, library[{kinds}]=PATH, telemetry=on|off");
            let message = format!("{key}={value} is not one of its options: {known}");
            return Err(Error::new(Status::INVALID_ARGUMENT, message));
        }
        let trial = settings.trial().map(|(program, timeout)| {
            // This form goes on working after the program's file has been replaced.
            let own = Trial::this_program();
            match own.parts().is_ok_and(|(path, _)| path == program) {
                true => own.timeout(timeout),
                false => Trial::program(program).timeout(timeout),
            }
        });
        // The first count follows the process's CPU mask and quota.
        let cores = || num_cpus::get().min(num_cpus::get_physical());
        Ok(Self {
            telemetry: settings.option("telemetry") == Some("on"),
            threads: settings.threads().unwrap_or_else(cores).min(MAX_THREADS),
            environment: settings.uses_environment(),
            trial,
        })
    }
}
