//! The map's operations. Whatever may be a last reference is declared before the guards that it
//! must outlive, so that keys and values are dropped with no lock held.

use std::borrow::Borrow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use opdock_once::{Once, catch_panic, fork};

use super::clock::Clock;
use super::handle::{Entry, Handle, Trim};
use super::lanes::Lanes;
use super::table::{Record, Table};
use super::{Bounds, BuildError, Removal, Stats};

pub(super) struct State<K, V, E> {
    pub(super) generation: u64,
    pub(super) bounds: Bounds<V>,
    lanes: Lanes<K, V>,
    overfull: Arc<CachePadded<AtomicBool>>,
    clock: Clock,
    books: CachePadded<Mutex<Books<K, V, E>>>,
}

struct Books<K, V, E> {
    table: Table<K, V>,
    builds: HashTable<Arc<Build<K, V, E>>>,
    /// Its hits are those on builds in progress; the lanes count the rest.
    stats: Stats,
}

/// One attempt at a key, which is in `Books::builds` until it ends or is removed.
struct Build<K, V, E> {
    hash: u64,
    key: Arc<K>,
    /// Fails with `None` if the attempt was over before its runner arrived.
    outcome: Once<Handle<V>, Option<BuildError<E>>>,
}

impl<K, V, E> State<K, V, E> {
    pub(super) fn new(bounds: Bounds<V>) -> Self {
        let books = Books {
            table: Table::new(&bounds),
            builds: HashTable::new(),
            stats: Stats::default(),
        };
        Self {
            generation: fork::generation(),
            bounds,
            lanes: Lanes::new(),
            overfull: Arc::default(),
            clock: Clock::default(),
            books: CachePadded::new(Mutex::new(books)),
        }
    }

    fn books(&self) -> MutexGuard<'_, Books<K, V, E>> {
        // Only a key's `Eq` can panic under the lock, and never in the middle of a change.
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn get<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Handle<V>>
    where
        K: Borrow<Q>,
    {
        let hit = self.lanes.enter().hit(hash, key, &self.clock);
        hit.or_else(|| self.get_from_table(hash, key))
    }

    #[cold]
    fn get_from_table<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<Handle<V>>
    where
        K: Borrow<Q>,
    {
        self.books()
            .table
            .find(hash, key)
            .map(|record| self.hit(record))
    }

    fn hit(&self, record: &Record<K, V>) -> Handle<V> {
        self.lanes.enter().learn(record, &self.clock)
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&self, hash: u64, key: &Q, even_if_held: bool) -> Removal
    where
        K: Borrow<Q>,
    {
        let (_build, _record);
        let mut books = self.books();
        if let Ok(build) = books
            .builds
            .find_entry(hash, |build| K::borrow(&build.key) == key)
        {
            _build = build.remove().0;
            return Removal::Removed;
        }
        let Some(record) = books.table.find(hash, key) else {
            return Removal::Absent;
        };
        let mut lanes = self.lanes.stop();
        if !even_if_held && lanes.is_held(hash, &record.entry) {
            return Removal::Held;
        }
        let id = record.id();
        _record = books.table.take(id, &mut lanes);
        self.overfull
            .store(books.table.is_overfull(), Ordering::Relaxed);
        Removal::Removed
    }

    pub(super) fn clear(&self) {
        let (_builds, _records): (_, Vec<_>);
        let mut books = self.books();
        let mut lanes = self.lanes.stop();
        let ids: Vec<_> = books.table.records().map(Record::id).collect();
        _records = ids
            .into_iter()
            .filter_map(|id| books.table.take(id, &mut lanes))
            .collect();
        _builds = std::mem::take(&mut books.builds);
        self.overfull.store(false, Ordering::Relaxed);
    }

    pub(super) fn keys(&self) -> Vec<Arc<K>> {
        let mut keys: Vec<_> = {
            let books = self.books();
            let lanes = self.lanes.stop();
            let used = |record: &Record<K, V>| {
                (
                    lanes.last_used(record.hash, &record.entry),
                    Arc::clone(&record.key),
                )
            };
            books.table.records().map(used).collect()
        };
        keys.sort_unstable_by_key(|&(used, _)| used);
        keys.into_iter().map(|(_, key)| key).collect()
    }

    pub(super) fn stats(&self) -> Stats {
        let books = self.books();
        Stats {
            entries: books.table.records().len(),
            bytes: books.table.bytes(),
            hits: books.stats.hits + self.lanes.stop().hits(),
            ..books.stats
        }
    }
}

impl<K, V, E> State<K, V, E>
where
    K: Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    #[cold]
    pub(super) fn build(
        self: &Arc<Self>,
        hash: u64,
        key: Arc<K>,
        builder: impl FnOnce() -> Result<V, E>,
    ) -> Result<Handle<V>, BuildError<E>> {
        let mut builder = Some(builder);
        loop {
            let build = {
                let mut books = self.books();
                if let Some(record) = books.table.find::<K>(hash, &key) {
                    return Ok(self.hit(record));
                }
                let new = || {
                    Arc::new(Build {
                        hash,
                        key: Arc::clone(&key),
                        outcome: Once::new(),
                    })
                };
                let build = books
                    .builds
                    .entry(hash, |build| build.key == key, |build| build.hash);
                Arc::clone(build.or_insert_with(new).get())
            };
            let outcome = build.outcome.get_or_try_init(|| {
                let current = self
                    .books()
                    .builds
                    .find(hash, |other| Arc::ptr_eq(other, &build))
                    .is_some();
                let builder = builder.take_if(|_| current).ok_or(None)?;
                self.run(&build, builder).map_err(Some)
            });
            return match outcome {
                Ok(handle) => {
                    match builder {
                        Some(_) => self.books().stats.hits += 1,
                        None => self.trim(),
                    }
                    Ok(handle.clone())
                }
                Err(opdock_once::Error::Failed(None)) => continue,
                Err(opdock_once::Error::Failed(Some(error))) => Err(error),
                Err(opdock_once::Error::Reentered) => Err(BuildError::Reentered),
                // `run` catches panics, and a forked child has its own builds.
                Err(_) => Err(BuildError::Panicked("its build was interrupted".to_owned())),
            };
        }
    }

    fn run(
        self: &Arc<Self>,
        build: &Arc<Build<K, V, E>>,
        builder: impl FnOnce() -> Result<V, E>,
    ) -> Result<Handle<V>, BuildError<E>> {
        let start = Instant::now();
        let built = match catch_panic(|| builder().map(|value| (self.bounds.weigh(&value), value)))
        {
            Ok(built) => built.map_err(BuildError::Failed),
            Err(message) => Err(BuildError::Panicked(message)),
        };

        let mut books = self.books();
        let wanted = books
            .builds
            .find_entry(build.hash, |other| Arc::ptr_eq(other, build));
        let wanted = wanted.map(|entry| entry.remove()).is_ok();
        books.stats.build_time += start.elapsed();
        let (bytes, value) = built.inspect_err(|_| books.stats.failures += 1)?;
        books.stats.builds += 1;
        let entry = Arc::new(Entry {
            value,
            last_used: AtomicU64::new(self.clock.tick()),
            overfull: Arc::clone(&self.overfull),
            map: Arc::<Self>::downgrade(self),
        });
        if wanted {
            books.table.insert(
                build.hash,
                Arc::clone(&build.key),
                Arc::clone(&entry),
                bytes,
            );
        }
        Ok(Handle::new(Arc::new(CachePadded::new(entry))))
    }
}

impl<K: Send + Sync, V: Send + Sync, E: Send + Sync> Trim for State<K, V, E> {
    fn trim(&self) {
        if self.generation != fork::generation() {
            return;
        }
        let _excess;
        let mut books = self.books();
        if books.table.is_overfull() {
            // Raised before looking for holders, so that one who leaves meanwhile comes back here.
            self.overfull.store(true, Ordering::SeqCst);
            _excess = books.table.take_excess(&mut self.lanes.stop());
            books.stats.evictions += _excess.len() as u64;
            self.overfull
                .store(books.table.is_overfull(), Ordering::Relaxed);
        }
    }
}
