//! A plugin's `init`.
#![allow(unsafe_code, reason = "reads the host's arguments")]

use opdock_abi::{OPDOCK_INIT_LINKED, OpdockInit, OpdockSink, read_sized};

use crate::error::{Outcome, guard};
use crate::{Result, Settings, Status, forward};

/// The body of the descriptor's `init`.
///
/// # Safety
///
/// `init` and `error` are what the host passed.
pub unsafe fn init(
    init: *const OpdockInit,
    error: OpdockSink,
    author: fn(&Settings) -> Result<()>,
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
            unsafe { forward::forward_to(&host) };
        }
        // SAFETY: it is a copy of what the host passed.
        author(&unsafe { Settings::read(&init) }?)
    };
    // SAFETY: the caller's promise.
    unsafe { guard(error, body) }
}

/// Gives a closure in `plugin!` its parameter type.
pub fn run_init<R: Outcome>(
    settings: &Settings,
    author: impl FnOnce(&Settings) -> R,
) -> Result<()> {
    author(settings).finish()
}
