//! The map's operations.
//!
//! Keys and values must be dropped with no lock held. Locals drop in reverse order, so a variable
//! that may get the last reference to one is declared before the lock's guard.

use std::borrow::Borrow;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use hashbrown::HashTable;
use opdock_once::{catch_panic, fork};

use super::clock::Clock;
use super::entry::Entry;
use super::handle::{Handle, Trim};
use super::lanes::Lanes;
use super::sync::{self, Lock, RwLock, unpoisoned};
use super::table::Table;
use super::{Bounds, BuildError, Removal, Stats};

pub(super) struct State<K, V, E> {
    pub(super) generation: u64,
    pub(super) bounds: Bounds<V>,
    lanes: Lanes<K, V>,
    /// Ticks once for each hit and each successful build.
    clock: Clock,
    books: RwLock<Books<K, V, E>>,
}

struct Books<K, V, E> {
    table: Table<K, V>,
    /// The builds in progress, and whether each is still wanted. One that was removed stays here
    /// until it ends, so that no other build of its key starts.
    builds: HashTable<(Arc<Build<K, V, E>>, bool)>,
    /// Has the counters that only builds and trims change.
    stats: Stats,
}

struct Build<K, V, E> {
    hash: u64,
    key: Arc<K>,
    /// Held by the builder's thread until `outcome` is set.
    running: Lock,
    outcome: OnceLock<Outcome<V, E>>,
}

type Outcome<V, E> = Result<Handle<V>, BuildError<E>>;

impl<K, V, E> State<K, V, E> {
    pub(super) fn new(bounds: Bounds<V>) -> Self {
        let books = Books {
            table: Table::new(&bounds),
            builds: HashTable::new(),
            stats: Stats::default(),
        };
        let mut clock = Clock::default();
        Self {
            generation: fork::generation(),
            bounds,
            lanes: Lanes::new(&mut clock),
            clock,
            books: RwLock::new(books),
        }
    }

    fn tick(&self) -> u64 {
        self.lanes.enter(|lane| lane.ticker.tick())
    }

    pub(super) fn remove<Q: Eq + ?Sized>(&self, hash: u64, key: &Q, force: bool) -> Removal
    where
        K: Borrow<Q>,
    {
        let removed;
        let books = &mut *unpoisoned(self.books.write());
        let building = books
            .builds
            .find_mut(hash, |(it, _)| K::borrow(&it.key) == key);
        if building.is_some_and(|(_, wanted)| std::mem::take(wanted)) {
            return Removal::Removed;
        }
        let Some(entry) = books.table.find(hash, key) else {
            return Removal::Absent;
        };
        removed = books.table.take(entry.queued, force, &self.lanes);
        removed.as_ref().map_or(Removal::Held, |_| Removal::Removed)
    }

    pub(super) fn clear(&self) {
        let _removed;
        let books = &mut *unpoisoned(self.books.write());
        books
            .builds
            .iter_mut()
            .for_each(|(_, wanted)| *wanted = false);
        _removed = books.table.take_where(|_| true, true, &self.lanes);
    }

    /// The keys of the built entries, each with the time of its latest use.
    pub(super) fn keys(&self) -> Vec<(u64, Arc<K>)> {
        let timed = |entry: &Entry<K, V>| (entry.last_used(), Arc::clone(&entry.key));
        unpoisoned(self.books.read())
            .table
            .entries()
            .map(timed)
            .collect()
    }

    pub(super) fn stats(&self) -> Stats {
        let books = unpoisoned(self.books.read());
        Stats {
            entries: books.table.entries().len(),
            bytes: books.table.bytes(),
            hits: self.clock.ticks() - books.stats.builds,
            ..books.stats
        }
    }

    fn take_excess(&self, books: &mut Books<K, V, E>) -> Vec<Entry<K, V>> {
        let excess = books.table.take_excess(self.clock.now(), &self.lanes);
        books.stats.evictions += excess.len() as u64;
        excess
    }
}

impl<K, V, E> State<K, V, E>
where
    K: Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    E: Clone + Send + Sync + 'static,
{
    #[inline]
    pub(super) fn get<Q: Eq + ?Sized>(self: &Arc<Self>, hash: u64, key: &Q) -> Option<Handle<V>>
    where
        K: Borrow<Q>,
    {
        let hit = self.lanes.enter(|lane| lane.hit(hash, key));
        hit.or_else(|| self.get_from(&unpoisoned(self.books.read()).table, hash, key))
    }

    #[cold]
    fn get_from<Q>(self: &Arc<Self>, table: &Table<K, V>, hash: u64, key: &Q) -> Option<Handle<V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let entry = table.find(hash, key)?;
        Some(self.lend(entry, self.tick(), table.is_in_excess(entry)))
    }

    fn lend(self: &Arc<Self>, entry: &Entry<K, V>, now: u64, in_excess: bool) -> Handle<V> {
        let map = Arc::downgrade(self);
        self.lanes
            .enter(|lane| entry.lend(lane, now, in_excess, map))
    }

    #[cold]
    pub(super) fn build(
        self: &Arc<Self>,
        hash: u64,
        key: K,
        builder: impl FnOnce() -> Result<V, E>,
    ) -> Outcome<V, E> {
        let ours = Arc::new(Build {
            hash,
            key: Arc::new(key),
            running: Lock::default(),
            outcome: OnceLock::new(),
        });
        let running = ours
            .running
            .lock::<()>()
            .expect("no other thread knows it yet");
        loop {
            let mut books = unpoisoned(self.books.write());
            if let Some(handle) = self.get_from::<K>(&books.table, hash, &ours.key) {
                return Ok(handle);
            }
            let found = books.builds.find(hash, |(it, _)| it.key == ours.key);
            let Some((theirs, wanted)) = found.cloned() else {
                let build = (Arc::clone(&ours), true);
                books.builds.insert_unique(hash, build, |(it, _)| it.hash);
                break;
            };
            drop(books);
            drop(
                theirs
                    .running
                    .lock::<()>()
                    .map_err(|_| BuildError::Reentered)?,
            );
            // A build that was removed before this request may be of something out of date.
            if wanted && let Some(outcome) = theirs.outcome.get() {
                return outcome.clone().inspect(|_| _ = self.tick());
            }
        }

        let mut excess = Vec::new();
        let outcome = ours
            .outcome
            .get_or_init(|| self.run(&ours, builder, &mut excess));
        // The waiters go first, as releasing the excess may be slow.
        drop(running);
        outcome.clone()
    }

    /// Runs the builder, and files its value. The entries that make room for it go to `excess`.
    fn run(
        self: &Arc<Self>,
        build: &Arc<Build<K, V, E>>,
        builder: impl FnOnce() -> Result<V, E>,
        excess: &mut Vec<Entry<K, V>>,
    ) -> Outcome<V, E> {
        let start = Instant::now();
        let built = match catch_panic(|| builder().map(|it| (self.bounds.weigh(&it), it))) {
            Ok(built) => built.map_err(BuildError::Failed),
            Err(message) => Err(BuildError::Panicked(message)),
        };

        let books = &mut *unpoisoned(self.books.write());
        let found = books
            .builds
            .find_entry(build.hash, |(it, _)| Arc::ptr_eq(it, build));
        let wanted = found.is_ok_and(|found| matches!(found.remove(), ((_, true), _)));
        books.stats.build_time += start.elapsed();
        let (bytes, value) = built.inspect_err(|_| books.stats.failures += 1)?;
        books.stats.builds += 1;
        let now = self.tick();
        if !wanted {
            return Ok(Handle::new(sync::Arc::new(value), None));
        }
        let entry = Entry::new(build.hash, Arc::clone(&build.key), value, bytes, now);
        let handle = self.lend(&entry, now, false);
        books.table.insert(entry);
        *excess = self.take_excess(books);
        Ok(handle)
    }
}

impl<K: Send + Sync, V: Send + Sync, E: Send + Sync> Trim for State<K, V, E> {
    fn trim(&self) {
        // A forked child may have inherited the lock held, and never drops its parent's entries.
        if self.generation == fork::generation() {
            let _excess;
            let books = &mut *unpoisoned(self.books.write());
            _excess = self.take_excess(books);
        }
    }
}
