//! The map: one builder for each key, hits that rarely contend, and prompt drops.
//!
//! The `table` has every entry, behind a lock that is held only for bookkeeping. In front of it are
//! the `lanes`, which are caches that each serve a few threads. A hit on a key that its lane knows
//! locks only that lane and takes its time from the `clock`. Nothing ever locks two lanes. Locks are
//! taken in the order table, lane, entry.
//!
//! A lane refers to a value weakly, and the `entry` keeps that reference working with a handle of
//! its own, the anchor. To evict an entry, the map drops its anchors. Either that leaves the value
//! unheld, and no lane can reach it again; or a user still has a handle, and dropping the last one
//! trims the map. Reference counts decide which, so there is no race in which a trim could be lost.

mod bounds;
mod clock;
mod entry;
mod handle;
mod lanes;
#[cfg(test)]
mod model;
mod state;
mod stats;
mod sync;
mod table;

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, OnceLock};

use opdock_once::fork;

pub use bounds::Bounds;
pub use handle::Handle;
use state::State;
pub use stats::Stats;

/// Values that are costly to make, such as compiled graphs, by key.
///
/// Each key is built once, however many threads ask; different keys build in parallel; and a hit
/// never waits for a build. Repeated hits allocate nothing. A thread's first hit on a key may, and
/// so may its first after contention in any map or after an attempt to drop that entry.
///
/// Builders, weighers and drops run with no lock held, and may use the map. A key's `Eq` must not.
///
/// The child of a `fork` sees an empty map, and never drops the entries of its parent.
///
/// ```
/// use opdock_graph::GraphMap;
///
/// let squares = GraphMap::<String, Vec<u64>, String>::bounded(100);
/// let table = squares.get_or_build("small", || Ok((0..10).map(|n| n * n).collect()))?;
/// assert_eq!(table[3], 9);
/// assert_eq!(squares.stats().builds, 1);
/// # Ok::<(), opdock_graph::BuildError<String>>(())
/// ```
pub struct GraphMap<K = String, V = crate::CompiledGraph, E = crate::Error> {
    hasher: foldhash::fast::RandomState,
    first: Epoch<K, V, E>,
}

/// One unbounded map for the whole process, for code that has nowhere to keep its own.
///
/// Its entries are not released at exit; [`GraphMap::clear`] releases them sooner.
pub fn global() -> &'static GraphMap {
    static GLOBAL: OnceLock<GraphMap> = OnceLock::new();
    fork::get_or_store(&GLOBAL, GraphMap::new)
}

/// The map's state in one process. A forked child leaves its parent's alone, and appends its own.
struct Epoch<K, V, E> {
    state: Arc<State<K, V, E>>,
    next: OnceLock<Box<Self>>,
}

/// Why [`GraphMap::get_or_build`] has no value. Failures are not kept: the next call builds again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError<E> {
    /// The builder returned this error.
    #[error(transparent)]
    Failed(E),
    /// The builder panicked with this message.
    #[error("its builder panicked: {0}")]
    Panicked(String),
    /// The builder of this key needs this key, directly or through other builders.
    #[error("it is needed by its own builder")]
    Reentered,
}

/// What [`GraphMap::remove`] found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal {
    /// The entry has been dropped; or it was being built, and will not be kept.
    Removed,
    /// Somebody holds the entry, so it stays.
    Held,
    /// There is no such entry.
    Absent,
}

impl<K, V, E> GraphMap<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    /// An empty map that keeps everything.
    pub fn new() -> Self {
        Self::with_bounds(Bounds::new())
    }

    /// An empty map with room for `entries` values.
    pub fn bounded(entries: usize) -> Self {
        Self::with_bounds(Bounds::new().entries(entries))
    }

    /// An empty map that keeps within `bounds`.
    pub fn with_bounds(bounds: Bounds<V>) -> Self {
        Self {
            hasher: foldhash::fast::RandomState::default(),
            first: Epoch::new(bounds),
        }
    }

    /// The value for `key`, if it has been built. Does not wait for a build in progress.
    #[inline]
    pub fn get<Q>(&self, key: &Q) -> Option<Handle<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.state().get(self.hasher.hash_one(key), key)
    }

    /// Whether `key` has a value. Unlike [`Self::get`], it counts as no use and no hit.
    pub fn contains_key<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.state().contains(self.hasher.hash_one(key), key)
    }

    /// The value for `key`, made by `build` unless it exists or another thread is making it.
    ///
    /// # Errors
    ///
    /// The failure of the build that this call ran or waited for.
    #[inline]
    pub fn get_or_build<Q>(
        &self,
        key: &Q,
        build: impl FnOnce() -> Result<V, E>,
    ) -> Result<Handle<V>, BuildError<E>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let (state, hash) = (self.state(), self.hasher.hash_one(key));
        match state.get(hash, key) {
            Some(handle) => Ok(handle),
            None => state.build(hash, key.to_owned(), build),
        }
    }

    /// Puts `value` in place of any entry for `key`, in one step, so that no lookup finds the key
    /// absent. The old entry is [evicted](Self::evict), and so is a build in progress.
    pub fn replace(&self, key: K, value: V) -> Handle<V> {
        self.state().replace(self.hasher.hash_one(&key), key, value)
    }

    /// Drops the entry for `key` now, unless somebody holds it.
    ///
    /// If it is being built, those who asked for it still get it, but the map will not keep it.
    /// A later request waits for that build to end, and then starts another.
    pub fn remove<Q>(&self, key: &Q) -> Removal
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.state().remove(self.hasher.hash_one(key), key, false)
    }

    /// Forgets the entry for `key` even if it is held or being built, and says whether there was
    /// one. Its holders go on using it, and the last of them drops it.
    pub fn evict<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.state().remove(self.hasher.hash_one(key), key, true) == Removal::Removed
    }

    /// [Evicts](Self::evict) every entry.
    pub fn clear(&self) {
        self.state().clear();
    }

    /// The keys of the built entries, least recently used first. Hits go on while it lists them.
    pub fn keys(&self) -> Vec<K>
    where
        K: Clone,
    {
        let mut keys = self.state().keys();
        keys.sort_unstable_by_key(|&(used, _)| used);
        keys.iter().map(|(_, key)| K::clone(key)).collect()
    }

    /// The number of built entries.
    pub fn len(&self) -> usize {
        self.stats().entries
    }

    /// Whether there are no built entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the map holds, and what it has done so far.
    pub fn stats(&self) -> Stats {
        self.state().stats()
    }

    #[inline]
    fn state(&self) -> &Arc<State<K, V, E>> {
        // Read before locking: a forked child may have inherited a lock held.
        let generation = fork::generation();
        let mut epoch = &self.first;
        while epoch.state.generation != generation {
            epoch = epoch.successor();
        }
        &epoch.state
    }
}

impl<K, V, E> Epoch<K, V, E> {
    fn new(bounds: Bounds<V>) -> Self {
        Self {
            state: Arc::new(State::new(bounds)),
            next: OnceLock::new(),
        }
    }

    #[cold]
    fn successor(&self) -> &Self {
        fork::get_or_store::<Box<Self>>(&self.next, || {
            Box::new(Self::new(self.state.bounds.clone()))
        })
    }
}

impl<K, V, E> Drop for Epoch<K, V, E> {
    fn drop(&mut self) {
        if self.state.generation != fork::generation() {
            std::mem::forget(Arc::clone(&self.state));
        }
    }
}

impl<K, V, E> Default for GraphMap<K, V, E>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V, E> fmt::Debug for GraphMap<K, V, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphMap")
            .field("bounds", &self.first.state.bounds)
            .finish_non_exhaustive()
    }
}
