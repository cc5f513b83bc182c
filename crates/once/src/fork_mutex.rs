//! A mutex that no forked child inherits locked.

use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// Counts the threads that hold or await one of these mutexes. A forking thread adds [`FORKING`].
static GATE: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = 1 << (usize::BITS - 1);

thread_local! {
    /// How many guards this thread has. Only the first waits at the gate, so nesting cannot deadlock.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A mutex for short bookkeeping. `fork` waits until no other thread holds one, so the child finds
/// it unlocked and its value whole. It must not be held across foreign code or any wait.
///
/// It is not poisoned by a panic.
#[derive(Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

/// Unlocks a [`Mutex`] when dropped.
#[derive(Debug)]
pub struct MutexGuard<'a, T> {
    // Fields drop in order, so the mutex is unlocked before a fork can go ahead.
    inner: std::sync::MutexGuard<'a, T>,
    _inside: Inside,
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    /// Waits for the mutex, and for a `fork` in another thread.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        crate::fork::watched_stamp();
        let inside = Inside::enter(1);
        MutexGuard {
            inner: self.0.lock().unwrap_or_else(PoisonError::into_inner),
            _inside: inside,
        }
    }
}

#[derive(Debug)]
struct Inside;

impl Inside {
    /// Adds `mark` to the gate once no other thread is forking, unless this thread is inside already.
    fn enter(mark: usize) -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            while GATE
                .fetch_update(SeqCst, SeqCst, |gate| {
                    (gate & FORKING == 0).then(|| gate + mark)
                })
                .is_err()
            {
                std::thread::yield_now();
            }
        }
        Self
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            GATE.fetch_sub(1, SeqCst);
        }
    }
}

/// Closes the gate and waits for the other threads to leave. It may be registered more than once.
#[cfg(unix)]
pub(crate) extern "C" fn before_fork() {
    let outermost = DEPTH.get() == 0;
    std::mem::forget(Inside::enter(FORKING + 1));
    while outermost && GATE.load(SeqCst) != FORKING + 1 {
        std::thread::yield_now();
    }
}

/// Undoes one [`before_fork`], in the parent or the child.
#[cfg(unix)]
pub(crate) extern "C" fn after_fork() {
    if DEPTH.get() == 1 {
        GATE.fetch_and(!FORKING, SeqCst);
    }
    drop(Inside);
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

impl<T> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").finish_non_exhaustive()
    }
}
