use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

/// A value from a [`GraphMap`](crate::GraphMap). While any handle to it exists, it is not dropped,
/// and the map's bounds do not push it out.
pub struct Handle<V> {
    /// `None` only while being dropped.
    hold: Option<Arc<Hold<V>>>,
}

/// One reference to an entry, shared by the handles from one lane, so that threads on different
/// lanes count on different cache lines.
pub(super) type Hold<V> = CachePadded<Arc<Entry<V>>>;

pub(super) struct Entry<V> {
    pub(super) value: V,
    /// When it was built, or last hit twice running in one lane. The lanes keep its other hits.
    pub(super) last_used: AtomicU64,
    /// Set while the map is beyond its bounds, and so wants to hear of handles being dropped.
    pub(super) overfull: Arc<CachePadded<AtomicBool>>,
    pub(super) map: Weak<dyn Trim>,
}

/// A map, whatever its key.
pub(super) trait Trim: Send + Sync {
    fn trim(&self);
}

impl<V> Handle<V> {
    #[inline]
    pub(super) fn new(hold: Arc<Hold<V>>) -> Self {
        Self { hold: Some(hold) }
    }

    /// Whether both handles are to the very same value.
    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        std::ptr::eq(this.entry(), other.entry())
    }

    #[inline]
    fn entry(&self) -> &Entry<V> {
        self.hold.as_ref().expect("only drop takes the hold")
    }

    #[cold]
    fn release_and_trim(&mut self) {
        let Some(hold) = self.hold.take() else { return };
        let (map, holders) = (hold.map.upgrade(), Arc::downgrade(&hold));
        drop(hold);
        // A lane keeps one reference of its own.
        if let Some(map) = map
            && holders.strong_count() <= 1
        {
            map.trim();
        }
    }
}

impl<V> Deref for Handle<V> {
    type Target = V;

    #[inline]
    fn deref(&self) -> &V {
        &self.entry().value
    }
}

impl<V> Clone for Handle<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            hold: self.hold.clone(),
        }
    }
}

impl<V> Drop for Handle<V> {
    #[inline]
    fn drop(&mut self) {
        // A drop that races with the flag being set leaves the trimming to the next one.
        if self.entry().overfull.load(Ordering::Relaxed) {
            self.release_and_trim();
        }
    }
}

impl<V: fmt::Debug> fmt::Debug for Handle<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        V::fmt(self, f)
    }
}
