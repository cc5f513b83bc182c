//! The built entries, their total size and their order of use.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use hashbrown::HashTable;

use super::Bounds;
use super::handle::Entry;
use super::lanes::Stopped;

pub(super) struct Table<K, V> {
    records: HashTable<Record<K, V>>,
    /// Each record's hash, by its `filed` time. Hits do not touch this: a record that turns out to
    /// have been used since is filed again when it reaches the front.
    queue: BTreeMap<u64, u64>,
    max_entries: usize,
    max_bytes: u64,
    /// The weight of the records that could fit, and of those that alone are over the limit.
    fitting_bytes: u128,
    oversized_bytes: u128,
}

pub(super) struct Record<K, V> {
    pub(super) hash: u64,
    pub(super) key: Arc<K>,
    pub(super) entry: Arc<Entry<V>>,
    bytes: u64,
    filed: u64,
}

impl<K, V> Table<K, V> {
    pub(super) fn new(bounds: &Bounds<V>) -> Self {
        Self {
            records: HashTable::new(),
            queue: BTreeMap::new(),
            max_entries: bounds.entries,
            max_bytes: bounds.bytes,
            fitting_bytes: 0,
            oversized_bytes: 0,
        }
    }

    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<&Record<K, V>>
    where
        K: Borrow<Q>,
    {
        self.records
            .find(hash, |record| K::borrow(&record.key) == key)
    }

    pub(super) fn records(&self) -> impl ExactSizeIterator<Item = &Record<K, V>> {
        self.records.iter()
    }

    pub(super) fn bytes(&self) -> u64 {
        u64::try_from(self.fitting_bytes + self.oversized_bytes).unwrap_or(u64::MAX)
    }

    pub(super) fn insert(&mut self, hash: u64, key: Arc<K>, entry: Arc<Entry<V>>, bytes: u64) {
        let filed = entry.last_used.load(Ordering::Relaxed);
        *self.account_for(bytes) += u128::from(bytes);
        self.queue.insert(filed, hash);
        self.records.insert_unique(
            hash,
            Record {
                hash,
                key,
                entry,
                bytes,
                filed,
            },
            |record| record.hash,
        );
    }

    /// Takes out the record with this [`Record::id`], for the caller to drop with no lock held.
    pub(super) fn take(
        &mut self,
        (filed, hash): (u64, u64),
        lanes: &mut Stopped<K, V>,
    ) -> Option<Record<K, V>> {
        let (record, _) = self
            .records
            .find_entry(hash, |record| record.filed == filed)
            .ok()?
            .remove();
        self.queue.remove(&filed);
        *self.account_for(record.bytes) -= u128::from(record.bytes);
        lanes.forget(hash, &record.entry);
        Some(record)
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.is_crowded() || self.oversized_bytes > 0
    }

    /// Takes out unheld records, least recently used first, until the rest are within bounds.
    pub(super) fn take_excess(&mut self, lanes: &mut Stopped<K, V>) -> Vec<Record<K, V>> {
        let mut excess = Vec::new();
        if self.oversized_bytes > 0 {
            let oversized = self
                .records
                .iter()
                .filter(|record| record.bytes > self.max_bytes);
            let unheld = oversized.filter(|record| !lanes.is_held(record.hash, &record.entry));
            let ids: Vec<_> = unheld.map(Record::id).collect();
            excess.extend(ids.into_iter().filter_map(|id| self.take(id, lanes)));
        }

        let mut next = 0;
        while self.is_crowded()
            && let Some((&filed, &hash)) = self.queue.range(next..).next()
        {
            next = filed + 1;
            let Some(record) = self.records.find_mut(hash, |record| record.filed == filed) else {
                continue;
            };
            if lanes.is_held(hash, &record.entry) {
                continue;
            }
            let used = lanes.last_used(hash, &record.entry);
            if used > filed {
                record.filed = used;
                self.queue.remove(&filed);
                self.queue.insert(used, hash);
            } else {
                excess.extend(self.take((filed, hash), lanes));
            }
        }
        excess
    }

    fn is_crowded(&self) -> bool {
        self.records.len() > self.max_entries || self.fitting_bytes > u128::from(self.max_bytes)
    }

    fn account_for(&mut self, bytes: u64) -> &mut u128 {
        if bytes > self.max_bytes {
            &mut self.oversized_bytes
        } else {
            &mut self.fitting_bytes
        }
    }
}

impl<K, V> Record<K, V> {
    /// Names this record for as long as the table stays locked.
    pub(super) fn id(&self) -> (u64, u64) {
        (self.filed, self.hash)
    }
}
