//! `std`, or `loom` in this crate's unit tests, so that the shipped code is the checked code.

#[cfg(test)]
pub(super) use super::model::stand_ins::*;
#[cfg(not(test))]
pub(super) use {
    crossbeam_utils::atomic::AtomicCell,
    opdock_once::Lock,
    std::sync::{Arc, Mutex, RwLock, Weak, atomic::AtomicU64},
    std::{thread::yield_now, thread_local},
};

/// Ignores poisoning. Only a key's `Eq` can panic under the map's locks, and it never runs in the
/// middle of a change.
pub(super) fn unpoisoned<T>(locked: std::sync::LockResult<T>) -> T {
    locked.unwrap_or_else(std::sync::PoisonError::into_inner)
}
