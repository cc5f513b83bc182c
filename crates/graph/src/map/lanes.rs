//! What threads have hit before, kept apart so that they do not contend.

use std::borrow::Borrow;
use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use opdock_once::fork;

use super::clock::{Clock, Lease};
use super::handle::{Entry, Handle, Hold};
use super::table::Record;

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
    lease: Lease,
    hits: u64,
}

struct Seen<K, V> {
    hash: u64,
    key: Arc<K>,
    hold: Arc<Hold<V>>,
    /// When this lane last turned to it from another entry.
    used: u64,
}

/// Every lane, locked: no new handle can be made from one.
pub(super) struct Stopped<'a, K, V>(Vec<MutexGuard<'a, Lane<K, V>>>);

impl<K, V> Lanes<K, V> {
    pub(super) fn new() -> Self {
        let lane = |_| {
            CachePadded::new(Mutex::new(Lane {
                seen: HashTable::new(),
                lease: Lease::default(),
                hits: 0,
            }))
        };
        Self((0..lane_count()).map(lane).collect())
    }

    /// This thread's lane.
    #[inline]
    pub(super) fn enter(&self) -> MutexGuard<'_, Lane<K, V>> {
        self.try_enter(LANE.get())
            .unwrap_or_else(|| self.change_lane())
    }

    #[inline]
    fn try_enter(&self, index: usize) -> Option<MutexGuard<'_, Lane<K, V>>> {
        match self.slot(index).try_lock() {
            Ok(lane) => Some(lane),
            // Only a key's `Eq` can panic under the lock, and never in the middle of a change.
            Err(TryLockError::Poisoned(lane)) => Some(lane.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[cold]
    fn change_lane(&self) -> MutexGuard<'_, Lane<K, V>> {
        let start = LANE.get();
        for index in (1..self.0.len()).map(|step| start.wrapping_add(step)) {
            if let Some(lane) = self.try_enter(index) {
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
    pub(super) fn hit<Q: Eq + ?Sized>(
        &mut self,
        hash: u64,
        key: &Q,
        clock: &Clock,
    ) -> Option<Handle<V>>
    where
        K: Borrow<Q>,
    {
        let seen = self
            .seen
            .find_mut(hash, |seen| K::borrow(&seen.key) == key)?;
        if seen.used == self.lease.latest {
            // Kept where all lanes see it, so that threads on one key soon write nothing shared.
            clock.renew(&seen.hold.last_used);
        } else {
            seen.used = clock.tick_from(&mut self.lease);
        }
        self.hits += 1;
        Some(Handle::new(Arc::clone(&seen.hold)))
    }

    /// A hit on an entry of the table, whose lock the caller holds.
    pub(super) fn learn(&mut self, record: &Record<K, V>, clock: &Clock) -> Handle<V> {
        self.hits += 1;
        let seen = self
            .seen
            .entry(record.hash, |seen| seen.is(&record.entry), |seen| seen.hash)
            .or_insert_with(|| Seen {
                hash: record.hash,
                key: Arc::clone(&record.key),
                hold: Arc::new(CachePadded::new(Arc::clone(&record.entry))),
                used: 0,
            })
            .into_mut();
        seen.used = clock.tick_from(&mut self.lease);
        Handle::new(Arc::clone(&seen.hold))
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
        let idle = self
            .copies(hash, entry)
            .filter(|seen| Arc::strong_count(&seen.hold) == 1)
            .count();
        Arc::strong_count(entry) > idle + 1
    }

    /// The time of the latest use of `entry`. No two entries have the same.
    pub(super) fn last_used(&self, hash: u64, entry: &Arc<Entry<V>>) -> u64 {
        self.copies(hash, entry)
            .map(|seen| seen.used)
            .fold(entry.last_used.load(Ordering::Relaxed), u64::max)
    }

    fn copies(&self, hash: u64, entry: &Arc<Entry<V>>) -> impl Iterator<Item = &Seen<K, V>> {
        self.0
            .iter()
            .filter_map(move |lane| lane.seen.find(hash, |seen| seen.is(entry)))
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::LANE;
    use crate::GraphMap;

    const ROOM: usize = 4;

    /// A lane, and keys that it asks for in turn, sometimes for longer than a lease.
    fn burst() -> impl Strategy<Value = (usize, Vec<u8>, usize)> {
        let keys = prop::collection::vec(0..6u8, 1..4);
        (
            0..3usize,
            keys,
            prop_oneof![4 => 1..5usize, 1 => 60..140usize],
        )
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn the_order_of_use_is_exact_across_lanes(bursts in prop::collection::vec(burst(), 1..30)) {
            let map = GraphMap::<u8, (), ()>::bounded(ROOM);
            let mut order = Vec::new();
            for (lane, keys, count) in bursts {
                LANE.set(lane);
                for key in keys.into_iter().cycle().take(count) {
                    map.get_or_build(&key, || Ok(())).unwrap();
                    order.retain(|&other| other != key);
                    order.push(key);
                    order.drain(..order.len().saturating_sub(ROOM));
                }
                prop_assert_eq!(&map.keys(), &order);
            }
        }
    }
}
