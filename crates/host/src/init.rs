//! What a plugin's `init` is told. The `start` of each of its filesystems is told the same.

use opdock_abi::{OPDOCK_INIT_USE_ENVIRONMENT, OpdockInit, OpdockOption, OpdockStr};

use crate::Settings;
use crate::host_table::HOST;

pub(crate) struct Init {
    options: Vec<(String, String)>,
    flags: u64,
    threads: u64,
    /// The trial's program, which is empty if there is none, and its deadline in milliseconds.
    trial: (String, u64),
}

impl Init {
    pub(crate) fn new(settings: &Settings, mut flags: u64) -> Self {
        if settings.environment {
            flags |= OPDOCK_INIT_USE_ENVIRONMENT;
        }
        let trial = settings.trial.as_ref().and_then(|trial| {
            let (program, timeout) = trial.parts().ok()?;
            let millis = timeout.as_millis().try_into().unwrap_or(u64::MAX);
            Some((program.into_os_string().into_string().ok()?, millis))
        });
        Self {
            options: settings.options.clone(),
            flags,
            threads: settings.threads as u64,
            trial: trial.unwrap_or_default(),
        }
    }

    /// Lends `call` the C form, which is valid until `call` returns.
    pub(crate) fn lend<R>(&self, call: impl FnOnce(&OpdockInit) -> R) -> R {
        let option = |(key, value): &(String, String)| OpdockOption {
            key: OpdockStr::new(key),
            value: OpdockStr::new(value),
        };
        let options: Vec<_> = self.options.iter().map(option).collect();
        call(&OpdockInit {
            host: &HOST,
            options: options.as_ptr(),
            option_count: options.len(),
            flags: self.flags,
            threads: self.threads,
            trial_program: OpdockStr::new(&self.trial.0),
            trial_timeout: self.trial.1,
            ..OpdockInit::EMPTY
        })
    }
}
