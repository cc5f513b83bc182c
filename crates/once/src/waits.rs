//! Who waits for whom, among all the cells and locks of this process.
#![allow(unsafe_code, reason = "replaces a leaked static after a fork")]

use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use crate::Error;
use crate::sync::{AtomicPtr, Condvar, Mutex, MutexGuard, current_thread};

#[cfg(not(test))]
static CURRENT: AtomicPtr<Room> = AtomicPtr::new(std::ptr::null_mut());
#[cfg(test)]
loom::lazy_static! {
    static ref CURRENT: AtomicPtr<Room> = AtomicPtr::new(std::ptr::null_mut());
}

/// The record of waits for one process. A forked child makes its own, as its parent's may be locked.
struct Room {
    stamp: usize,
    waits: Mutex<Vec<Wait>>,
    finished: Condvar,
}

/// A blocked thread. Each appears once, and following `holder` from one to the next never loops.
struct Wait {
    thread: usize,
    holder: usize,
    /// The address of the lock, or of the run of a cell, that `holder` has.
    object: usize,
}

/// The record of waits, locked. This lock also guards each cell's record of its current run.
pub(crate) struct Waits {
    room: &'static Room,
    waits: MutexGuard<'static, Vec<Wait>>,
}

impl Waits {
    /// Takes the lock. `stamp` must be this process's fork stamp.
    pub(crate) fn lock(stamp: usize) -> Self {
        let room = Room::of(stamp);
        let waits = room.waits.lock().unwrap_or_else(PoisonError::into_inner);
        Self { room, waits }
    }

    /// Unlocks, and blocks until the thread `holder` calls [`Waits::finish`] for `object`. Fails at
    /// once if `holder` is this thread, or is waiting for it through any number of others.
    pub(crate) fn wait_for<T, E>(self, holder: usize, object: &T) -> Result<(), Error<E>> {
        let Self { room, mut waits } = self;
        let thread = current_thread();
        let awaited = |&other: &usize| Some(waits.iter().find(|it| it.thread == other)?.holder);
        if std::iter::successors(Some(holder), awaited).any(|other| other == thread) {
            return Err(Error::Reentered);
        }
        waits.push(Wait {
            thread,
            holder,
            object: std::ptr::from_ref(object).addr(),
        });
        while waits.iter().any(|wait| wait.thread == thread) {
            let woken = room.finished.wait(waits);
            waits = woken.unwrap_or_else(PoisonError::into_inner);
        }
        Ok(())
    }

    /// Wakes the threads that wait for `object`. Their records are removed now: if they stayed until
    /// the threads woke, this thread could mistake one for part of a cycle.
    pub(crate) fn finish<T>(mut self, object: &T) {
        let (before, object) = (self.waits.len(), std::ptr::from_ref(object).addr());
        self.waits.retain(|wait| wait.object != object);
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
