use std::fmt;
use std::ops::Deref;

use crossbeam_utils::CachePadded;

use super::sync::{Arc, Weak};

/// A value from a [`GraphMap`](crate::GraphMap). While any handle to it exists, it is not dropped,
/// and the map's bounds do not push it out.
pub struct Handle<V>(Arc<CachePadded<Hold<V>>>);

/// A way to a new [`Handle`], for as long as another that shares its [`Hold`] exists.
pub(super) struct WeakHandle<V>(Weak<CachePadded<Hold<V>>>);

/// One reference to a value, shared by many handles. Each lane has its own, so that threads in
/// different lanes count their handles on different cache lines.
struct Hold<V> {
    // Fields drop in order, so the trim finds that this hold has let go of the value.
    value: Arc<V>,
    map: TrimOnDrop,
}

struct TrimOnDrop(Option<std::sync::Weak<dyn Trim>>);

/// A map, whatever its key.
pub(super) trait Trim: Send + Sync {
    /// Drops unheld entries until the map is within its bounds.
    fn trim(&self);
}

impl<V> Handle<V> {
    /// The first handle of a new hold. Dropping the last one trims `map`.
    pub(super) fn new(value: Arc<V>, map: Option<std::sync::Weak<dyn Trim>>) -> Self {
        let map = TrimOnDrop(map);
        Self(Arc::new(CachePadded::new(Hold { value, map })))
    }

    /// Whether both handles are to the very same value.
    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        Arc::ptr_eq(&this.0.value, &other.0.value)
    }

    pub(super) fn downgrade(this: &Self) -> WeakHandle<V> {
        WeakHandle(Arc::downgrade(&this.0))
    }

    /// Drops a handle for a caller that has locked the map, which a trim would lock again.
    pub(super) fn drop_without_trim(this: Self) {
        if let Some(mut hold) = Arc::into_inner(this.0) {
            hold.map.0 = None;
        }
    }
}

impl<V> WeakHandle<V> {
    #[inline]
    pub(super) fn upgrade(&self) -> Option<Handle<V>> {
        self.0.upgrade().map(Handle)
    }
}

impl Drop for TrimOnDrop {
    fn drop(&mut self) {
        if let Some(map) = self.0.as_ref().and_then(std::sync::Weak::upgrade) {
            map.trim();
        }
    }
}

impl<V> Deref for Handle<V> {
    type Target = V;

    #[inline]
    fn deref(&self) -> &V {
        &self.0.value
    }
}

impl<V> Clone for Handle<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<V: fmt::Debug> fmt::Debug for Handle<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        V::fmt(self, f)
    }
}
