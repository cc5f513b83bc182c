//! Keeps threads out of a driver while the exiting process tears it down.
//!
//! A driver frees its state in exit handlers, while other threads still run. Handlers run in
//! reverse order of registration, so ours is registered again after each step that may have added
//! one of the driver's.
#![allow(unsafe_code, reason = "calls atexit")]

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use opdock_once::fork;

use crate::Result;

/// How long an exit waits for calls to return. One may be hung, or be the one that is exiting.
const PATIENCE: Duration = Duration::from_secs(10);

/// Puts the SDK's exit hook ahead of every exit handler that exists now.
///
/// The SDK does this after `start` and `open`. Call it after anything later that may register exit
/// handlers, such as loading a compiler or first using one.
pub fn register_exit_hook() {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn shut_down() {
        for state in super::state::all() {
            let _ = opdock_once::catch_panic(|| state.shut_down());
        }
    }
    // SAFETY: the handler never unwinds, and the C library runs it before unloading its code.
    unsafe { atexit(shut_down) };
}

pub(super) struct Gate {
    inside: AtomicUsize,
    closed: AtomicBool,
    /// Raised in the process that tried to start the driver. In a forked child, `inside` may count
    /// threads that do not exist.
    armed: fork::Flag,
}

pub(super) struct Inside<'a>(&'a Gate);

impl Gate {
    pub(super) fn new() -> Self {
        Self {
            inside: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            armed: fork::Flag::new(),
        }
    }

    /// Precedes a start, so that an exit during it waits too.
    pub(super) fn arm(&self) {
        if !self.armed.is_raised() {
            self.armed.raise();
            register_exit_hook();
        }
    }

    #[inline]
    pub(super) fn enter(&self) -> Result<Inside<'_>> {
        self.inside.fetch_add(1, SeqCst);
        let inside = Inside(self);
        if self.is_closed() {
            return Err("the process is exiting".into());
        }
        Ok(inside)
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    /// Refuses later calls. True once, when the earlier ones have returned.
    pub(super) fn close(&self) -> bool {
        if !self.armed.is_raised() || self.closed.swap(true, SeqCst) {
            return false;
        }
        let start = Instant::now();
        while self.inside.load(SeqCst) != 0 {
            if start.elapsed() > PATIENCE {
                return false;
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        true
    }
}

impl Drop for Inside<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inside.fetch_sub(1, SeqCst);
    }
}
