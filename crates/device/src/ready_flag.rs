//! A flag that a `fork` lowers in the child, so that reading it needs no separate check for one.
#![allow(unsafe_code, reason = "calls pthread_atfork")]

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use once_cell::race::OnceBox;

use crate::append_only::AppendOnly;

/// Every flag there has been. The child of a fork lowers them all, and dropped ones are reused.
static POOL: OnceBox<AppendOnly<Entry>> = OnceBox::new();

struct Entry {
    raised: AtomicBool,
    taken: AtomicBool,
}

pub(crate) struct ReadyFlag(&'static Entry);

impl ReadyFlag {
    pub(crate) fn new() -> Self {
        let pool = POOL.get_or_init(Box::default);
        let reused = pool.find_map(|entry| (!entry.taken.swap(true, SeqCst)).then_some(entry));
        Self(reused.unwrap_or_else(|| {
            let index = pool.push(Entry {
                raised: AtomicBool::new(false),
                taken: AtomicBool::new(true),
            });
            pool.get(index).expect("it was just pushed")
        }))
    }

    /// For a reader that keeps `self` alive, and wants to save a load on the way to it.
    #[inline]
    pub(crate) fn cell(&self) -> &'static AtomicBool {
        &self.0.raised
    }

    /// Does nothing if a fork could go unnoticed.
    pub(crate) fn raise(&self) {
        self.0.raised.store(watch_forks(), SeqCst);
    }

    pub(crate) fn lower(&self) {
        self.0.raised.store(false, SeqCst);
    }
}

impl Drop for ReadyFlag {
    fn drop(&mut self) {
        self.lower();
        self.0.taken.store(false, SeqCst);
    }
}

/// Racing threads may each install the handler, which is harmless.
#[cfg(unix)]
fn watch_forks() -> bool {
    static WATCHING: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_child() {
        for entry in POOL.get().into_iter().flat_map(AppendOnly::iter) {
            entry.raised.store(false, SeqCst);
        }
    }
    // SAFETY: the handler is async-signal-safe, as it only loads and stores atomics.
    if !WATCHING.load(SeqCst) && unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0 {
        WATCHING.store(true, SeqCst);
    }
    WATCHING.load(SeqCst)
}

#[cfg(not(unix))]
fn watch_forks() -> bool {
    true
}
