//! Who waits for whom, among all the cells of this process.
#![allow(unsafe_code, reason = "replaces a leaked static after a fork")]

use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use crate::sync::{AtomicPtr, Condvar, Mutex, MutexGuard};

#[cfg(not(test))]
static CURRENT: AtomicPtr<Room> = AtomicPtr::new(std::ptr::null_mut());
#[cfg(test)]
loom::lazy_static! {
    static ref CURRENT: AtomicPtr<Room> = AtomicPtr::new(std::ptr::null_mut());
}

/// The one lock of this crate. A forked child makes its own, as its parent's may be held.
struct Room {
    stamp: usize,
    waits: Mutex<Vec<Wait>>,
    finished: Condvar,
}

/// A blocked thread. Threads appear once each, and the edges to runners never form a cycle.
pub(crate) struct Wait {
    pub(crate) thread: usize,
    pub(crate) runner: usize,
    pub(crate) run: usize,
}

/// The lock, held. It also guards each cell's record of its current run.
pub(crate) struct Waits {
    room: &'static Room,
    waits: MutexGuard<'static, Vec<Wait>>,
}

impl Waits {
    /// Takes the lock of the process whose fork stamp is `stamp`, which must be this one.
    pub(crate) fn lock(stamp: usize) -> Self {
        let room = Room::of(stamp);
        let waits = room.waits.lock().unwrap_or_else(PoisonError::into_inner);
        Self { room, waits }
    }

    /// Whether `runner` is `thread`, or waits for it through any number of others.
    pub(crate) fn depends_on(&self, mut runner: usize, thread: usize) -> bool {
        while runner != thread {
            match self.waits.iter().find(|wait| wait.thread == runner) {
                Some(wait) => runner = wait.runner,
                None => return false,
            }
        }
        true
    }

    /// Releases the lock, and returns once [`Waits::finish`] has been called for the run.
    pub(crate) fn block(self, wait: Wait) {
        let Self { room, mut waits } = self;
        let thread = wait.thread;
        waits.push(wait);
        while waits.iter().any(|wait| wait.thread == thread) {
            waits = room
                .finished
                .wait(waits)
                .unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Wakes the waiters of `run`. Their edges go now and not when they wake, or the runner could
    /// take one for part of a cycle.
    pub(crate) fn finish(mut self, run: usize) {
        let before = self.waits.len();
        self.waits.retain(|wait| wait.run != run);
        if self.waits.len() != before {
            self.room.finished.notify_all();
        }
    }
}

impl Room {
    fn of(stamp: usize) -> &'static Self {
        loop {
            let current = CURRENT.load(Ordering::Acquire);
            // SAFETY: `CURRENT` is null or came from `Box::into_raw` below, and is never freed.
            if let Some(room) = unsafe { current.as_ref() }
                && room.stamp == stamp
            {
                return room;
            }
            let new = Box::into_raw(Box::new(Self {
                stamp,
                waits: Mutex::new(Vec::new()),
                finished: Condvar::new(),
            }));
            if CURRENT
                .compare_exchange(current, new, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                // SAFETY: `new` came from `Box::into_raw` just above, and was not published.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}
