#![allow(
    unsafe_code,
    reason = "the value is published by an atomic, not by a lock"
)]

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::Ordering;

use crate::sync::{Arc, AtomicUsize, UnsafeCell, current_thread};
use crate::waits::Waits;
use crate::{Error, catch_panic, fork};

const EMPTY: usize = 0;

/// A cell that is filled once, by an initialiser that may fail with `E` and be tried again.
///
/// See the [crate's documentation](crate) for its guarantees.
pub struct Once<T, E> {
    /// Starts as `EMPTY`. During a run it is the process's fork stamp plus one, and with a value it
    /// is that stamp, which is odd. It changes only under the [`Waits`] lock, and never once odd.
    state: AtomicUsize,
    /// Written by the runner alone; read only while `state` is odd, and then it is `Some`.
    value: UnsafeCell<Option<T>>,
    /// Touched only under the [`Waits`] lock.
    run: UnsafeCell<Option<Arc<Run<E>>>>,
}

/// One attempt to fill a cell.
struct Run<E> {
    runner: usize,
    /// Written by the runner before it wakes the waiters, and only read afterwards.
    failure: UnsafeCell<Option<Error<E>>>,
}

// SAFETY: values and errors are made on one thread, and read and dropped on others, which these
// bounds allow. The fields' comments say what orders each access.
unsafe impl<T: Send + Sync, E: Send + Sync> Sync for Once<T, E> {}
// SAFETY: a cell that can be moved is not borrowed, so no runner or waiter shares its `Run`.
unsafe impl<T: Send, E: Send> Send for Once<T, E> {}

impl<T: RefUnwindSafe + UnwindSafe, E> RefUnwindSafe for Once<T, E> {}
impl<T: UnwindSafe, E> UnwindSafe for Once<T, E> {}

impl<T, E> Once<T, E> {
    /// An empty cell.
    #[cfg(not(test))]
    pub const fn new() -> Self {
        Self {
            state: AtomicUsize::new(EMPTY),
            value: UnsafeCell::new(None),
            run: UnsafeCell::new(None),
        }
    }

    /// An empty cell. Loom's constructors are not `const`.
    #[cfg(test)]
    pub fn new() -> Self {
        Self {
            state: AtomicUsize::new(EMPTY),
            value: UnsafeCell::new(None),
            run: UnsafeCell::new(None),
        }
    }

    /// The value, if there is one, even if it was made before a fork. Never blocks.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: an acquire load has just seen an odd state.
        is_ready(self.state.load(Ordering::Acquire)).then(|| unsafe { self.value() })
    }

    /// The value, if this very process made it: [`get`](Self::get) and
    /// [`is_inherited`](Self::is_inherited) in one comparison.
    #[inline]
    pub fn get_uninherited(&self) -> Option<&T> {
        // SAFETY: an acquire load has just seen a state equal to the stamp, which is always odd.
        (self.state.load(Ordering::Acquire) == fork::stamp()).then(|| unsafe { self.value() })
    }

    /// Whether there is a value, and it was made before this process was forked from its parent.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        let state = self.state.load(Ordering::Relaxed);
        state != fork::stamp() && is_ready(state)
    }

    /// Takes the value out, and leaves the cell empty.
    ///
    /// Dropping a cell drops its value, in a forked child too. An owner that must not run its
    /// parent's destructors checks [`is_inherited`](Self::is_inherited) and forgets what this returns.
    pub fn take(&mut self) -> Option<T> {
        // SAFETY: `&mut self` excludes every other access.
        let value = self.value.with_mut(|value| unsafe { (*value).take() });
        self.state.store(EMPTY, Ordering::Relaxed);
        value
    }

    /// # Safety
    ///
    /// An acquire load of `state` must have given an odd number.
    #[inline]
    unsafe fn value(&self) -> &T {
        // SAFETY: the state turns odd after the value is written as `Some`, and from then on only
        // `&mut self` can change either.
        self.value
            .with(|value| unsafe { (*value).as_ref().unwrap_unchecked() })
    }
}

impl<T, E: Clone> Once<T, E> {
    /// The value, made by `init` unless there is one already or another thread is making one.
    ///
    /// # Errors
    ///
    /// The failure of the run that this call made or waited for, or the reason that waiting would
    /// never end.
    #[inline]
    pub fn get_or_try_init(&self, init: impl FnOnce() -> Result<T, E>) -> Result<&T, Error<E>> {
        match self.get() {
            Some(value) => Ok(value),
            None => self.run_or_wait(init),
        }
    }

    #[cold]
    fn run_or_wait(&self, init: impl FnOnce() -> Result<T, E>) -> Result<&T, Error<E>> {
        // Read before locking: a forked child may have inherited its parent's lock held.
        let stamp = fork::watched_stamp();
        let waits = Waits::lock(stamp);
        if let Some(value) = self.get() {
            return Ok(value);
        }

        let state = self.state.load(Ordering::Relaxed);
        if state != EMPTY && state != stamp + 1 {
            return Err(Error::Forked);
        }
        // SAFETY: `waits` is locked, as every access to `run` requires.
        let running = self.run.with(|run| unsafe { (*run).clone() });
        let run = match running {
            Some(run) if state != EMPTY => {
                waits.wait_for::<Run<E>, E>(run.runner, &run)?;
                run
            }
            _ => {
                let run = Arc::new(Run {
                    runner: current_thread(),
                    failure: UnsafeCell::new(None),
                });
                // SAFETY: `waits` is locked, as every access to `run` requires.
                self.run
                    .with_mut(|slot| unsafe { *slot = Some(run.clone()) });
                self.state.store(stamp + 1, Ordering::Relaxed);
                drop(waits);
                self.run(&run, stamp, init);
                run
            }
        };

        // SAFETY: the run has finished, so its failure is no longer written.
        match run.failure.with(|failure| unsafe { (*failure).clone() }) {
            Some(failure) => Err(failure),
            None => Ok(self
                .get()
                .expect("a run that did not fail has left a value")),
        }
    }

    fn run(&self, run: &Run<E>, stamp: usize, init: impl FnOnce() -> Result<T, E>) {
        let outcome = match catch_panic(init) {
            Ok(result) => result.map_err(Error::Failed),
            Err(message) => Err(Error::Panicked(message)),
        };
        let state = match outcome {
            Ok(made) => {
                // SAFETY: this is the only runner, and nobody reads while the state is even.
                self.value
                    .with_mut(|value| unsafe { value.write(Some(made)) });
                stamp
            }
            Err(error) => {
                // SAFETY: waiters read it only after `finish` below.
                run.failure
                    .with_mut(|failure| unsafe { failure.write(Some(error)) });
                EMPTY
            }
        };
        // The stamp is read again, because the initialiser may itself have forked.
        let waits = Waits::lock(fork::stamp());
        // SAFETY: `waits` is locked, as `run` requires. The caller's reference keeps the run alive.
        self.run.with_mut(|slot| unsafe { *slot = None });
        self.state.store(state, Ordering::Release);
        waits.finish(run);
    }
}

#[inline]
fn is_ready(state: usize) -> bool {
    state & 1 == 1
}

impl<T, E> Default for Once<T, E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: fmt::Debug, E> fmt::Debug for Once<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Once").field(&self.get()).finish()
    }
}
