//! Caches of the entries that threads have used, kept apart so that their hits do not contend.

use std::borrow::Borrow;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use opdock_once::fork;

use super::clock::{Clock, Counter, Ticker};
use super::handle::{Handle, WeakHandle};
use super::sync::{AtomicCell, thread_local, yield_now};

thread_local! {
    /// Every thread starts in the first lane and moves on when it meets another there, so there are
    /// only as many lanes in use as there is real concurrency.
    pub(super) static LANE: Cell<usize> = Cell::default();
}

pub(super) struct Lanes<K, V>(Box<[CachePadded<Slot<K, V>>]>);

/// A thread locks a lane by taking it out of its slot. `ManuallyDrop` makes putting it back a plain
/// store, which saves each hit one of the two atomic exchanges of a mutex.
type Slot<K, V> = AtomicCell<ManuallyDrop<Option<Box<CachePadded<Lane<K, V>>>>>>;

/// Puts a lane back in its slot, even if a key's `Eq` panics.
struct Taken<'a, K, V>(&'a Slot<K, V>, Option<Box<CachePadded<Lane<K, V>>>>);

/// A lane has only entries that are in the table, so it never drops a key or a value.
pub(super) struct Lane<K, V> {
    pub(super) index: usize,
    pub(super) ticker: Ticker,
    shortcuts: HashTable<Shortcut<K, V>>,
}

/// A lane's way to one entry.
pub(super) struct Shortcut<K, V> {
    pub(super) hash: u64,
    pub(super) key: Arc<K>,
    pub(super) handle: WeakHandle<V>,
    pub(super) last_used: Counter,
}

impl<K, V> Lanes<K, V> {
    pub(super) fn new(clock: &mut Clock) -> Self {
        static COUNT: OnceLock<usize> = OnceLock::new();
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let count = *fork::get_or_store(&COUNT, || (2 * cores()).min(64));
        let slot = |index| {
            let lane = Box::new(CachePadded::new(Lane {
                index,
                ticker: clock.ticker(),
                shortcuts: HashTable::new(),
            }));
            CachePadded::new(Slot::new(ManuallyDrop::new(Some(lane))))
        };
        Self((0..count).map(slot).collect())
    }

    /// Runs `work` in this thread's lane, or moves the thread to a free one.
    #[inline]
    pub(super) fn enter<R>(&self, work: impl FnOnce(&mut Lane<K, V>) -> R) -> R {
        let own = LANE.with(Cell::get);
        let mut taken = self.take(own).unwrap_or_else(|| self.change_lane(own));
        work(taken.lane())
    }

    #[inline]
    fn take(&self, index: usize) -> Option<Taken<'_, K, V>> {
        let slot = &self.0[index];
        ManuallyDrop::into_inner(slot.take()).map(|lane| Taken(slot, Some(lane)))
    }

    #[cold]
    fn change_lane(&self, own: usize) -> Taken<'_, K, V> {
        let mut taken = self.take_any((own + 1..self.0.len()).chain(0..=own));
        LANE.with(|own| own.set(taken.lane().index));
        taken
    }

    /// Waits for one of these lanes. Each is only ever taken for one lookup or one change.
    fn take_any(&self, indices: impl Iterator<Item = usize> + Clone) -> Taken<'_, K, V> {
        loop {
            match indices.clone().find_map(|index| self.take(index)) {
                Some(taken) => return taken,
                None => yield_now(),
            }
        }
    }

    /// Removes one lane's shortcut to the entry that has this very key.
    pub(super) fn forget(&self, index: usize, hash: u64, key: &Arc<K>) {
        let mut taken = self.take_any(index..=index);
        let same = |other: &Shortcut<K, V>| Arc::ptr_eq(&other.key, key);
        if let Ok(found) = taken.lane().shortcuts.find_entry(hash, same) {
            found.remove();
        }
    }
}

impl<K, V> Drop for Lanes<K, V> {
    fn drop(&mut self) {
        for slot in &self.0 {
            drop(ManuallyDrop::into_inner(slot.take()));
        }
    }
}

impl<K, V> Taken<'_, K, V> {
    #[inline]
    fn lane(&mut self) -> &mut Lane<K, V> {
        self.1.as_mut().expect("only drop takes the lane")
    }
}

impl<K, V> Drop for Taken<'_, K, V> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(ManuallyDrop::new(self.1.take()));
    }
}

impl<K, V> Lane<K, V> {
    /// A handle, if this lane has a shortcut to `key` that still works.
    #[inline]
    pub(super) fn hit<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q) -> Option<Handle<V>>
    where
        K: Borrow<Q>,
    {
        let shortcut = self.shortcuts.find(hash, |it| K::borrow(&it.key) == key)?;
        let handle = shortcut.handle.upgrade()?;
        shortcut.last_used.store(self.ticker.tick(), Relaxed);
        Some(handle)
    }

    /// Adds a shortcut, in place of any other to the same entry.
    pub(super) fn learn(&mut self, new: Shortcut<K, V>) {
        let same = |old: &Shortcut<K, V>| Arc::ptr_eq(&old.key, &new.key);
        let place = self.shortcuts.entry(new.hash, same, |old| old.hash);
        place.insert(new);
    }
}
