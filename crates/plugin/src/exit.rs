//! Keeps threads out of a native library while the exiting process tears it down.
//!
//! A library frees its state in exit handlers, while other threads still run. Handlers run in
//! reverse order of registration, so the SDK's is registered again after each step that may have
//! added one of the library's. The SDK guards a [`Driver`](crate::device::Driver) itself. Anything
//! else, such as a backend, calls [`register_hook`] after those steps and [`enter`] around each use.
#![allow(unsafe_code, reason = "calls atexit")]

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use opdock_once::fork;

use crate::Result;

/// How long an exit waits for calls to return. One may be hung, or be the one that is exiting.
const PATIENCE: Duration = Duration::from_secs(10);

/// For all but drivers, which have one each.
static SHARED: Gate = Gate::new();

/// Makes an exit wait, for up to 10 seconds, until the result is dropped. It fails once the process
/// is exiting.
pub fn enter() -> Result<Inside<'static>> {
    SHARED.enter()
}

/// Puts the SDK's exit hook ahead of every exit handler that exists now.
///
/// The SDK does this after a driver's `start` and `open`. Call it after anything else that may
/// register exit handlers, such as loading a compiler or first using one. The C library keeps each
/// registration, so do not call it without limit.
pub fn register_hook() {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn shut_down() {
        SHARED.drain();
        for state in crate::device::states() {
            let _ = opdock_once::catch_panic(|| state.shut_down());
        }
    }
    // SAFETY: the handler never unwinds, and the C library runs it before unloading its code.
    unsafe { atexit(shut_down) };
}

#[derive(Debug)]
pub(crate) struct Gate {
    /// How many calls are inside, below the fork generation that they are of. A forked child has
    /// none of its parent's threads, and starts again from 0.
    inside: AtomicU64,
    closed: AtomicBool,
    /// Raised in the process that tried to start the driver.
    armed: fork::Flag,
}

/// While one lives, an exit waits.
#[derive(Debug)]
#[must_use = "an exit waits only while this lives"]
pub struct Inside<'a> {
    gate: &'a Gate,
    empty: u64,
}

/// What `Gate::inside` is when no call of this process is.
#[inline]
fn empty() -> u64 {
    fork::generation() << 32
}

#[inline]
fn is_of(inside: u64, empty: u64) -> bool {
    inside >> 32 == empty >> 32
}

impl Gate {
    pub(crate) const fn new() -> Self {
        Self {
            inside: AtomicU64::new(0),
            closed: AtomicBool::new(false),
            armed: fork::Flag::new(),
        }
    }

    /// Precedes a start, so that an exit during it waits too.
    pub(crate) fn arm(&self) {
        if !self.armed.is_raised() {
            self.armed.raise();
            register_hook();
        }
    }

    #[inline]
    pub(crate) fn enter(&self) -> Result<Inside<'_>> {
        let empty = empty();
        let one_more = |inside| Some(if is_of(inside, empty) { inside } else { empty } + 1);
        let _ = self.inside.fetch_update(SeqCst, SeqCst, one_more);
        let inside = Inside { gate: self, empty };
        if self.is_closed() {
            return Err("the process is exiting".into());
        }
        Ok(inside)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    /// [`Self::drain`], if this process armed the gate.
    pub(crate) fn close(&self) -> bool {
        self.armed.is_raised() && self.drain()
    }

    /// Refuses later calls. True once, when the earlier ones have returned.
    fn drain(&self) -> bool {
        if self.closed.swap(true, SeqCst) {
            return false;
        }
        let start = Instant::now();
        let is_busy = |inside| is_of(inside, empty()) && inside != empty();
        while is_busy(self.inside.load(SeqCst)) {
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
        if self.empty == empty() {
            self.gate.inside.fetch_sub(1, SeqCst);
        }
    }
}
