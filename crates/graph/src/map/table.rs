//! The built entries, their total size and their order of use.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use hashbrown::HashTable;

use super::Bounds;
use super::entry::Entry;
use super::lanes::Lanes;

pub(super) struct Table<K, V> {
    entries: HashTable<Entry<K, V>>,
    /// Each entry's hash, by its `queued` time. Hits do not touch this: an entry that turns out to
    /// have been used since is queued again when it reaches the front.
    queue: BTreeMap<u64, u64>,
    max_entries: usize,
    max_bytes: u64,
    /// The weight of the entries that could fit, and of those that alone are over the limit.
    fitting_bytes: u128,
    oversized_bytes: u128,
}

impl<K, V> Table<K, V> {
    pub(super) fn new(bounds: &Bounds<V>) -> Self {
        Self {
            entries: HashTable::new(),
            queue: BTreeMap::new(),
            max_entries: bounds.entries,
            max_bytes: bounds.bytes,
            fitting_bytes: 0,
            oversized_bytes: 0,
        }
    }

    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<&Entry<K, V>>
    where
        K: Borrow<Q>,
    {
        self.entries
            .find(hash, |entry| K::borrow(&entry.key) == key)
    }

    pub(super) fn entries(&self) -> impl ExactSizeIterator<Item = &Entry<K, V>> {
        self.entries.iter()
    }

    pub(super) fn bytes(&self) -> u64 {
        u64::try_from(self.fitting_bytes + self.oversized_bytes).unwrap_or(u64::MAX)
    }

    pub(super) fn insert(&mut self, entry: Entry<K, V>) {
        *self.account_for(entry.bytes) += u128::from(entry.bytes);
        self.queue.insert(entry.queued, entry.hash);
        self.entries.insert_unique(entry.hash, entry, |it| it.hash);
    }

    /// Takes out the entry that was `queued` at this time, unless it is held and not to be forced.
    /// The caller must drop it with no lock held.
    pub(super) fn take(
        &mut self,
        queued: u64,
        force: bool,
        lanes: &Lanes<K, V>,
    ) -> Option<Entry<K, V>> {
        let is_it = |entry: &Entry<K, V>| entry.queued == queued;
        let mut found = self.entries.find_entry(self.queue[&queued], is_it).ok()?;
        if !found.get_mut().release() && !force {
            return None;
        }
        let (mut entry, _) = found.remove();
        entry.leave(lanes);
        self.queue.remove(&queued);
        *self.account_for(entry.bytes) -= u128::from(entry.bytes);
        Some(entry)
    }

    /// Takes out the entries that match, with `force` as in [`Self::take`].
    pub(super) fn take_where(
        &mut self,
        matches: impl Fn(&&Entry<K, V>) -> bool,
        force: bool,
        lanes: &Lanes<K, V>,
    ) -> Vec<Entry<K, V>> {
        let times: Vec<_> = self.entries().filter(matches).map(|it| it.queued).collect();
        let take = |queued| self.take(queued, force, lanes);
        times.into_iter().filter_map(take).collect()
    }

    /// Whether `entry` stays only because it is held.
    pub(super) fn is_in_excess(&self, entry: &Entry<K, V>) -> bool {
        self.is_crowded() || entry.bytes > self.max_bytes
    }

    /// Takes out unheld entries, least recently used first, until the rest are within bounds.
    /// Every entry that is still [in excess](Self::is_in_excess) afterwards has been released.
    pub(super) fn take_excess(&mut self, now: u64, lanes: &Lanes<K, V>) -> Vec<Entry<K, V>> {
        let (mut excess, limit) = (Vec::new(), self.max_bytes);
        if self.oversized_bytes > 0 {
            excess = self.take_where(|entry| entry.bytes > limit, false, lanes);
        }
        let mut next = 0;
        while self.is_crowded()
            && let Some((&queued, &hash)) = self.queue.range(next..).next()
            && let Some(entry) = self.entries.find_mut(hash, |entry| entry.queued == queued)
        {
            next = queued + 1;
            let used = entry.last_used();
            // Hits go on meanwhile, and could keep this loop going if their times were queued too.
            if used > queued && queued <= now {
                entry.queued = used;
                self.queue.remove(&queued);
                self.queue.insert(used, hash);
            } else {
                excess.extend(self.take(queued, false, lanes));
            }
        }
        excess
    }

    fn is_crowded(&self) -> bool {
        self.entries.len() > self.max_entries || self.fitting_bytes > u128::from(self.max_bytes)
    }

    fn account_for(&mut self, bytes: u64) -> &mut u128 {
        if bytes > self.max_bytes {
            &mut self.oversized_bytes
        } else {
            &mut self.fitting_bytes
        }
    }
}
