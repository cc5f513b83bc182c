//! What threads have hit before, kept apart so that they do not contend.

use std::borrow::Borrow;
use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use opdock_once::fork;

use super::handle::{Entry, Handle, Hold};

thread_local! {
    /// Every thread starts in the first lane and moves on when it meets another there, so there are
    /// only as many lanes in use as there is real concurrency.
    static LANE: Cell<usize> = const { Cell::new(0) };
}

fn lane_count() -> usize {
    static COUNT: OnceLock<usize> = OnceLock::new();
    *fork::get_or_store(&COUNT, || {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        (2 * cores).next_power_of_two().min(64)
    })
}

pub(super) struct Lanes<K, V>(Box<[Slot<K, V>]>);

type Slot<K, V> = CachePadded<Mutex<Lane<K, V>>>;

/// Holds only entries that are in the table, so dropping part of it never drops a key or a value.
pub(super) struct Lane<K, V> {
    seen: HashTable<Seen<K, V>>,
    hits: u64,
}

struct Seen<K, V> {
    hash: u64,
    key: Arc<K>,
    hold: Arc<Hold<V>>,
}

/// Every lane, locked: no new handle can be made from one.
pub(super) struct Stopped<'a, K, V>(Vec<MutexGuard<'a, Lane<K, V>>>);

impl<K, V> Lanes<K, V> {
    pub(super) fn new() -> Self {
        let lane = |_| {
            CachePadded::new(Mutex::new(Lane {
                seen: HashTable::new(),
                hits: 0,
            }))
        };
        Self((0..lane_count()).map(lane).collect())
    }

    /// This thread's lane.
    #[inline]
    pub(super) fn enter(&self) -> MutexGuard<'_, Lane<K, V>> {
        match self.slot(LANE.get()).try_lock() {
            Ok(lane) => lane,
            Err(_) => self.change_lane(),
        }
    }

    #[cold]
    fn change_lane(&self) -> MutexGuard<'_, Lane<K, V>> {
        let start = LANE.get();
        for index in (1..self.0.len()).map(|step| start.wrapping_add(step)) {
            if let Ok(lane) = self.slot(index).try_lock() {
                LANE.set(index);
                return lane;
            }
        }
        self.slot(start)
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn slot(&self, index: usize) -> &Slot<K, V> {
        &self.0[index & (self.0.len() - 1)]
    }

    pub(super) fn stop(&self) -> Stopped<'_, K, V> {
        Stopped(
            self.0
                .iter()
                .map(|lane| lane.lock().unwrap_or_else(PoisonError::into_inner))
                .collect(),
        )
    }
}

impl<K, V> Lane<K, V> {
    #[inline]
    pub(super) fn hit<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q) -> Option<Handle<V>>
    where
        K: Borrow<Q>,
    {
        let seen = self.seen.find(hash, |seen| K::borrow(&seen.key) == key)?;
        self.hits += 1;
        Some(Handle::new(Arc::clone(&seen.hold)))
    }

    /// A hit on an entry of the table, whose lock the caller holds.
    pub(super) fn learn(&mut self, hash: u64, key: &Arc<K>, entry: &Arc<Entry<V>>) -> Handle<V> {
        self.hits += 1;
        let seen = self
            .seen
            .entry(hash, |seen| seen.is(entry), |seen| seen.hash)
            .or_insert_with(|| Seen {
                hash,
                key: Arc::clone(key),
                hold: Arc::new(CachePadded::new(Arc::clone(entry))),
            });
        Handle::new(Arc::clone(&seen.get().hold))
    }
}

impl<K, V> Seen<K, V> {
    fn is(&self, entry: &Arc<Entry<V>>) -> bool {
        Arc::ptr_eq(&**self.hold, entry)
    }
}

impl<K, V> Stopped<'_, K, V> {
    /// Whether a handle to `entry` exists. The caller's reference must be the table's.
    pub(super) fn is_held(&self, hash: u64, entry: &Arc<Entry<V>>) -> bool {
        let copies = self
            .0
            .iter()
            .filter_map(|lane| lane.seen.find(hash, |seen| seen.is(entry)));
        let idle = copies
            .filter(|seen| Arc::strong_count(&seen.hold) == 1)
            .count();
        Arc::strong_count(entry) > idle + 1
    }

    pub(super) fn forget(&mut self, hash: u64, entry: &Arc<Entry<V>>) {
        for lane in &mut self.0 {
            if let Ok(seen) = lane.seen.find_entry(hash, |seen| seen.is(entry)) {
                seen.remove();
            }
        }
    }

    pub(super) fn hits(&self) -> u64 {
        self.0.iter().map(|lane| lane.hits).sum()
    }
}
