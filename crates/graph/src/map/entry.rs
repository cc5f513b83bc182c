//! A built value, and what the lanes have of it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::clock::Counter;
use super::handle::{Handle, Trim, WeakHandle};
use super::lanes::{Lane, Lanes, Shortcut};
use super::sync::{self, Mutex, unpoisoned};

pub(super) struct Entry<K, V> {
    pub(super) hash: u64,
    pub(super) key: Arc<K>,
    pub(super) bytes: u64,
    /// Its place in the table's queue: the time of one of its uses, which no other entry has.
    pub(super) queued: u64,
    value: sync::Arc<V>,
    seats: Mutex<Vec<Seat<V>>>,
}

/// The entry's side of one lane's [`Shortcut`].
struct Seat<V> {
    lane: usize,
    last_used: Counter,
    handle: WeakHandle<V>,
    /// Keeps the shortcut working while no user has a handle, until [`Entry::release`].
    anchor: Option<Handle<V>>,
}

impl<K, V> Entry<K, V> {
    pub(super) fn new(hash: u64, key: Arc<K>, value: V, bytes: u64, now: u64) -> Self {
        Self {
            hash,
            key,
            bytes,
            queued: now,
            value: sync::Arc::new(value),
            seats: Mutex::default(),
        }
    }

    /// Makes a handle, and gives `lane` a shortcut for the next one.
    ///
    /// An entry `in_excess` gets no anchor, so that its last holder trims the map. The lane then
    /// shares a hold that exists, as one of its own would end with each hit and trim in vain.
    pub(super) fn lend(
        &self,
        lane: &mut Lane<K, V>,
        now: u64,
        in_excess: bool,
        map: Weak<dyn Trim>,
    ) -> Handle<V> {
        let mut seats = unpoisoned(self.seats.lock());
        let handle = (seats.iter())
            .filter(|seat| in_excess || seat.lane == lane.index)
            .find_map(|seat| seat.handle.upgrade())
            .unwrap_or_else(|| Handle::new(self.value.clone(), Some(map)));
        let last_used = Counter::new(sync::AtomicU64::new(now).into());
        // An anchor that goes here shares the hold of `handle`, so dropping it does not trim.
        seats.retain(|seat| seat.lane != lane.index);
        seats.push(Seat {
            lane: lane.index,
            last_used: Arc::clone(&last_used),
            handle: Handle::downgrade(&handle),
            anchor: (!in_excess).then(|| handle.clone()),
        });
        lane.learn(Shortcut {
            hash: self.hash,
            key: Arc::clone(&self.key),
            handle: Handle::downgrade(&handle),
            last_used,
        });
        handle
    }

    /// The time of its latest use in any lane.
    pub(super) fn last_used(&self) -> u64 {
        let seats = unpoisoned(self.seats.lock());
        let times = seats.iter().map(|seat| seat.last_used.load(Relaxed));
        times.fold(self.queued, u64::max)
    }

    /// Drops the anchors, and says whether that left the value unheld.
    ///
    /// If so, no shortcut to it works any more. If not, its last holder will trim the map.
    pub(super) fn release(&mut self) -> bool {
        let seats = unpoisoned(self.seats.get_mut());
        let anchors = seats.iter_mut().filter_map(|seat| seat.anchor.take());
        anchors.for_each(Handle::drop_without_trim);
        sync::Arc::strong_count(&self.value) == 1
    }

    /// Takes its shortcuts out of the lanes, which it locks one at a time.
    pub(super) fn leave(&mut self, lanes: &Lanes<K, V>) {
        for seat in unpoisoned(self.seats.get_mut()) {
            lanes.forget(seat.lane, self.hash, &self.key);
        }
    }
}
