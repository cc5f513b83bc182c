//! `std`, or `loom` in this crate's unit tests, so that the shipped code is the checked code.

#[cfg(test)]
pub(crate) use loom::{
    cell::UnsafeCell,
    sync::atomic::{AtomicPtr, AtomicUsize},
    sync::{Arc, Condvar, Mutex, MutexGuard},
};
#[cfg(not(test))]
pub(crate) use std::{
    sync::atomic::{AtomicPtr, AtomicUsize},
    sync::{Arc, Condvar, Mutex, MutexGuard},
};

#[cfg(test)]
loom::thread_local!(static MARK: Box<u8> = Box::new(0));
#[cfg(not(test))]
std::thread_local!(static MARK: u8 = const { 0 });

/// Identifies a live thread. `std::thread::current` would register a destructor, which crashes the
/// thread at exit if this code's library has been unloaded.
pub(crate) fn current_thread() -> usize {
    MARK.with(|mark| std::ptr::from_ref::<u8>(mark).addr())
}

/// `std`'s cell, with the interface of loom's.
#[cfg(not(test))]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(test))]
impl<T> UnsafeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
