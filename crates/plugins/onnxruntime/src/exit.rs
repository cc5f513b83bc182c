//! Keeps threads out of ONNX Runtime while the exiting process destroys its statics.
//!
//! Exit handlers run in reverse order of registration, and ONNX Runtime makes many statics on first
//! use. So ours is registered again after each step that may have made one.
#![allow(unsafe_code, reason = "calls atexit")]

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use opdock_plugin::Result;
use opdock_plugin::once::fork::Flag;

/// How long an exit waits for calls to return. One may be hung, or be the one that is exiting.
const PATIENCE: Duration = Duration::from_secs(10);
/// The C library keeps every registration, and a server may load models without end.
const MAX_HOOKS: usize = 4096;

static INSIDE: AtomicUsize = AtomicUsize::new(0);
static CLOSED: Flag = Flag::new();
/// Raised in the process that started the library. In a forked child, `INSIDE` may count threads
/// that do not exist.
static ARMED: Flag = Flag::new();

/// While one lives, an exit waits.
pub(crate) struct Inside(());

pub(crate) fn enter() -> Result<Inside> {
    INSIDE.fetch_add(1, SeqCst);
    let inside = Inside(());
    // Either this sees the flag, or `close` sees the count.
    std::sync::atomic::fence(SeqCst);
    if CLOSED.is_raised() {
        return Err("the process is exiting".into());
    }
    Ok(inside)
}

impl Drop for Inside {
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
    }
}

/// Precedes the library's start.
pub(crate) fn arm() {
    ARMED.raise();
    register_hook();
}

/// Puts the wait ahead of every exit handler that exists now.
pub(crate) fn register_hook() {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> c_int;
    }
    static HOOKS: AtomicUsize = AtomicUsize::new(0);
    if HOOKS.fetch_add(1, SeqCst) < MAX_HOOKS {
        // SAFETY: the handler never unwinds, and the C library runs it before unloading its code.
        unsafe { atexit(close) };
    }
}

extern "C" fn close() {
    if !ARMED.is_raised() || CLOSED.is_raised() {
        return;
    }
    CLOSED.raise();
    let start = Instant::now();
    while INSIDE.load(SeqCst) != 0 && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(200));
    }
}
