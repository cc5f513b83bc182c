//! What a plugin's `init` is told. The `start` of each of its filesystems is told the same.

use opdock_abi::{OPDOCK_INIT_USE_ENVIRONMENT, OpdockInit, OpdockOption, OpdockStr};

use crate::Settings;
use crate::host_table::HOST;

pub(crate) struct Init {
    options: Vec<(String, String)>,
    flags: u64,
}

impl Init {
    pub(crate) fn new(settings: &Settings, mut flags: u64) -> Self {
        if settings.environment {
            flags |= OPDOCK_INIT_USE_ENVIRONMENT;
        }
        let options = settings.options.clone();
        Self { options, flags }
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
            ..OpdockInit::EMPTY
        })
    }
}
