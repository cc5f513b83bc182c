use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicUsize, current_thread};
use crate::waits::Waits;
use crate::{Error, fork};

const NOBODY: usize = 0;

/// A lock that may be held across foreign code, because it fails where a mutex would deadlock.
///
/// It finds wait cycles through other locks and through [`Once`](crate::Once) cells.
#[derive(Debug, Default)]
pub struct Lock {
    /// The thread that holds the lock, or [`NOBODY`]. Both fields change only under [`Waits`].
    holder: AtomicUsize,
    /// The fork stamp of the holder's process.
    stamp: AtomicUsize,
}

/// Unlocks a [`Lock`] when dropped. It cannot leave the thread that took it.
#[derive(Debug)]
pub struct LockGuard<'a>(&'a Lock, std::marker::PhantomData<*const ()>);

impl Lock {
    /// A free lock, for a `static`.
    #[cfg(not(test))]
    pub const fn new() -> Self {
        Self {
            holder: AtomicUsize::new(NOBODY),
            stamp: AtomicUsize::new(0),
        }
    }

    /// Waits until the lock is free, and takes it.
    ///
    /// # Errors
    ///
    /// [`Error::Reentered`] if its holder is this thread or is waiting for this thread, and
    /// [`Error::Forked`] if it was held when this process was forked. `E` is whatever suits the caller.
    pub fn lock<E>(&self) -> Result<LockGuard<'_>, Error<E>> {
        let stamp = fork::watched_stamp();
        loop {
            let waits = Waits::lock(stamp);
            match self.holder.load(Acquire) {
                NOBODY => {
                    // The stamp goes first, so that a child forked in between finds the lock free.
                    self.stamp.store(stamp, Relaxed);
                    self.holder.store(current_thread(), Release);
                    return Ok(LockGuard(self, std::marker::PhantomData));
                }
                _ if self.stamp.load(Relaxed) != stamp => return Err(Error::Forked),
                holder => waits.wait_for(holder, self)?,
            }
        }
    }
}

impl Drop for LockGuard<'_> {
    fn drop(&mut self) {
        let waits = Waits::lock(fork::stamp());
        self.0.holder.store(NOBODY, Relaxed);
        waits.finish(self.0);
    }
}
