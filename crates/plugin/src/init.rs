//! A plugin's `init`.
#![allow(unsafe_code, reason = "reads the host's arguments")]

use opdock_abi::{
    OPDOCK_INIT_LINKED, OPDOCK_INIT_USE_ENVIRONMENT, OpdockInit, OpdockSink, borrow_slice,
    read_sized,
};

use crate::error::{Outcome, guard};
use crate::{Result, Status, log};

/// What a host tells a plugin before using it.
///
/// `init` runs again after a failure, and once for each further host in the process, possibly at
/// the same time. Leave slow work, such as opening a driver, to its first use.
#[derive(Debug)]
pub struct Init<'a> {
    options: Vec<(&'a str, &'a str)>,
    flags: u64,
}

impl<'a> Init<'a> {
    /// The value that the host's user gave for this option of the plugin.
    pub fn option(&self, key: &str) -> Option<&'a str> {
        self.options()
            .filter(|&(name, _)| name == key)
            .map(|(_, value)| value)
            .last()
    }

    /// Every option, as key and value.
    pub fn options(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.options.iter().copied()
    }

    /// Whether the host lets the plugin read opdock's environment variables.
    pub fn uses_environment(&self) -> bool {
        self.flags & OPDOCK_INIT_USE_ENVIRONMENT != 0
    }
}

/// The body of the descriptor's `init`.
///
/// # Safety
///
/// `init` and `error` are what the host passed.
pub unsafe fn init(
    init: *const OpdockInit,
    error: OpdockSink,
    author: fn(&Init<'_>) -> Result<()>,
) -> Status {
    let body = || {
        // SAFETY: the host passes a valid struct, whose `host` lasts as long as the process.
        let (init, host) = unsafe {
            let init = read_sized(init);
            (init, read_sized(init.host))
        };
        // A plugin that is linked in already logs to the host's subscriber, and must not replace it.
        if init.flags & OPDOCK_INIT_LINKED == 0 {
            // SAFETY: the table is the host's.
            unsafe { log::forward_to(&host) };
        }
        let mut options = Vec::new();
        // SAFETY: the host lends the options for this call.
        for option in unsafe { borrow_slice(init.options, init.option_count) } {
            // SAFETY: and their text.
            let (key, value) = unsafe { (option.key.as_bytes(), option.value.as_bytes()) };
            options.push((str::from_utf8(key)?, str::from_utf8(value)?));
        }
        author(&Init {
            options,
            flags: init.flags,
        })
    };
    // SAFETY: the caller's promise.
    unsafe { guard(error, body) }
}

/// Gives a closure in `plugin!` its parameter type.
pub fn run_init<R: Outcome>(init: &Init<'_>, author: impl FnOnce(&Init<'_>) -> R) -> Result<()> {
    author(init).finish()
}
