//! Tools for state that a `fork` may copy. Noticing a fork costs one atomic load.
#![allow(unsafe_code, reason = "calls pthread_atfork")]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use crate::fork_mutex::{Mutex, MutexGuard};

/// Always odd, so that a cell can use it as the state "ready, made in this process".
static STAMP: AtomicUsize = AtomicUsize::new(1);

/// A number that is different in the child of a `fork`, and otherwise never changes.
///
/// Keep it beside a resource, and compare before touching that resource or its locks. It is
/// constant on systems without `fork`.
#[inline]
pub fn generation() -> u64 {
    (watched_stamp() >> 1) as u64
}

/// Like [`OnceLock::get_or_init`], but a child that is forked while `make` runs does not wait for it.
///
/// Threads that race may each call `make`, and the first value is kept.
#[inline]
pub fn get_or_store<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    static STORING: Mutex<()> = Mutex::new(());
    cell.get().unwrap_or_else(|| {
        let mut made = Some(make());
        let _no_fork = STORING.lock();
        cell.get_or_init(|| made.take().expect("it is taken once"))
    })
}

/// A flag that a `fork` lowers in the child. Testing it is two loads and a comparison.
#[derive(Debug, Default)]
pub struct Flag(AtomicUsize);

impl Flag {
    /// A lowered flag.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Raises it, for this process. The store is sequentially consistent.
    pub fn raise(&self) {
        self.0.store(watched_stamp(), Ordering::SeqCst);
    }

    /// Lowers it. The store is sequentially consistent.
    pub fn lower(&self) {
        self.0.store(0, Ordering::SeqCst);
    }

    /// Whether this process raised it. The load acquires.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Acquire) == stamp()
    }
}

/// The current stamp, only for comparing with one that [`watched_stamp`] returned.
#[inline]
pub(crate) fn stamp() -> usize {
    // `Relaxed` is enough: it is written only in a new child, which has a single thread.
    STAMP.load(Ordering::Relaxed)
}

/// The current stamp, for storing. This installs the handler that changes it in each later fork.
#[inline]
pub(crate) fn watched_stamp() -> usize {
    #[cfg(unix)]
    handler::install();
    stamp()
}

#[cfg(unix)]
mod handler {
    use std::sync::atomic::{AtomicBool, Ordering};

    use crate::fork_mutex::{after_fork, before_fork};

    static INSTALLED: AtomicBool = AtomicBool::new(false);

    #[inline]
    pub(super) fn install() {
        if !INSTALLED.load(Ordering::Acquire) {
            install_now();
        }
    }

    // Racing threads may each install the handler. The stamp then grows faster, which is harmless.
    // `std::sync::Once` would block a child that was forked while it ran.
    #[cold]
    fn install_now() {
        // SAFETY: the handlers are async-signal-safe: they use atomics, a constant thread-local and `sched_yield`.
        if unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) } == 0
        {
            INSTALLED.store(true, Ordering::Release);
        }
    }

    extern "C" fn in_child() {
        super::STAMP.fetch_add(2, Ordering::Relaxed);
        after_fork();
    }
}
