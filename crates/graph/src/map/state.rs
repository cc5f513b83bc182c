//! The map's operations.
//!
//! Keys and values are dropped only after the books are unlocked, as their drops may use the map.

use std::borrow::Borrow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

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
    /// The builds in progress. One that was removed stays here until it ends, so that no other
    /// build of its key starts.
    builds: Vec<Arc<Build<K, V, E>>>,
    /// Has the counters that only builds and trims change.
    stats: Stats,
}

struct Build<K, V, E> {
    hash: u64,
    key: Arc<K>,
    /// Cleared by a removal. It is only read and written with the books locked.
    wanted: AtomicBool,
    /// Held by the builder's thread until `outcome` is set.
    running: Lock,
    outcome: OnceLock<Outcome<V, E>>,
}

type Outcome<V, E> = Result<Handle<V>, BuildError<E>>;

impl<K, V, E> Books<K, V, E> {
    fn build_of<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<&Arc<Build<K, V, E>>>
    where
        K: Borrow<Q>,
    {
        let mut builds = self.builds.iter();
        builds.find(|build| build.hash == hash && K::borrow(&build.key) == key)
    }
}

impl<K, V, E> State<K, V, E> {
    pub(super) fn new(bounds: Bounds<V>) -> Self {
        let books = Books {
            table: Table::new(&bounds),
            builds: Vec::new(),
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
        let mut books = unpoisoned(self.books.write());
        let build = books.build_of(hash, key);
        if build.is_some_and(|build| build.wanted.swap(false, Relaxed)) {
            return Removal::Removed;
        }
        let Some(entry) = books.table.find(hash, key) else {
            return Removal::Absent;
        };
        let queued = entry.queued;
        let removed = books.table.take(queued, force, &self.lanes);
        drop(books);
        removed.map_or(Removal::Held, |_| Removal::Removed)
    }

    pub(super) fn clear(&self) {
        let mut books = unpoisoned(self.books.write());
        for build in &books.builds {
            build.wanted.store(false, Relaxed);
        }
        let _removed = books.table.take_where(|_| true, true, &self.lanes);
        drop(books);
    }

    /// The keys of the built entries, each with the time of its latest use.
    pub(super) fn keys(&self) -> Vec<(u64, Arc<K>)> {
        let timed = |entry: &Entry<K, V>| (entry.last_used(), Arc::clone(&entry.key));
        let books = unpoisoned(self.books.read());
        books.table.entries().map(timed).collect()
    }

    pub(super) fn contains<Q>(&self, hash: u64, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let books = unpoisoned(self.books.read());
        books.table.find(hash, key).is_some()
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
            wanted: AtomicBool::new(true),
            running: Lock::default(),
            outcome: OnceLock::new(),
        });
        let reentered = |_: opdock_once::Error<()>| BuildError::Reentered;
        let running = ours.running.lock().map_err(reentered)?;
        loop {
            let mut books = unpoisoned(self.books.write());
            if let Some(handle) = self.get_from::<K>(&books.table, hash, &ours.key) {
                return Ok(handle);
            }
            let Some(theirs) = books.build_of::<K>(hash, &ours.key).cloned() else {
                books.builds.push(Arc::clone(&ours));
                break;
            };
            // A build that was removed before this request may be of something out of date.
            let is_current = theirs.wanted.load(Relaxed);
            drop(books);
            drop(theirs.running.lock().map_err(reentered)?);
            if is_current && let Some(outcome) = theirs.outcome.get() {
                return outcome.clone().inspect(|_| _ = self.tick());
            }
        }

        let (outcome, _excess) = self.run(&ours, builder);
        let outcome = ours.outcome.get_or_init(|| outcome);
        // The waiters go first, as dropping the excess may be slow.
        drop(running);
        outcome.clone()
    }

    pub(super) fn replace(self: &Arc<Self>, hash: u64, key: K, value: V) -> Handle<V> {
        let (bytes, key) = (self.bounds.weigh(&value), Arc::new(key));
        let mut books = unpoisoned(self.books.write());
        if let Some(build) = books.build_of::<K>(hash, &key) {
            build.wanted.store(false, Relaxed);
        }
        let queued = books.table.find::<K>(hash, &key).map(|old| old.queued);
        let _old = queued.and_then(|queued| books.table.take(queued, true, &self.lanes));
        books.stats.builds += 1;
        let handle = self.insert(&mut books, Entry::new(hash, key, value, bytes, self.tick()));
        let _excess = self.take_excess(&mut books);
        drop(books);
        handle
    }

    fn insert(self: &Arc<Self>, books: &mut Books<K, V, E>, entry: Entry<K, V>) -> Handle<V> {
        let handle = self.lend(&entry, entry.queued, false);
        books.table.insert(entry);
        handle
    }

    /// Runs the builder and stores its value. Also returns the entries that made room for it.
    fn run(
        self: &Arc<Self>,
        build: &Arc<Build<K, V, E>>,
        builder: impl FnOnce() -> Result<V, E>,
    ) -> (Outcome<V, E>, Vec<Entry<K, V>>) {
        let start = Instant::now();
        let built = match catch_panic(|| builder().map(|it| (self.bounds.weigh(&it), it))) {
            Ok(built) => built.map_err(BuildError::Failed),
            Err(message) => Err(BuildError::Panicked(message)),
        };

        // If the builder forked, this child may have inherited the lock held, and has a new map.
        if self.generation != fork::generation() {
            let unkept = |(_, value)| Handle::new(sync::Arc::new(value), None);
            return (built.map(unkept), Vec::new());
        }
        let books = &mut *unpoisoned(self.books.write());
        books.builds.retain(|other| !Arc::ptr_eq(other, build));
        books.stats.build_time += start.elapsed();
        books.stats.failures += u64::from(built.is_err());
        let outcome = built.map(|(bytes, value)| {
            books.stats.builds += 1;
            let now = self.tick();
            if !build.wanted.load(Relaxed) {
                return Handle::new(sync::Arc::new(value), None);
            }
            let key = Arc::clone(&build.key);
            self.insert(books, Entry::new(build.hash, key, value, bytes, now))
        });
        (outcome, self.take_excess(books))
    }
}

impl<K: Send + Sync, V: Send + Sync, E: Send + Sync> Trim for State<K, V, E> {
    fn trim(&self) {
        // A forked child may have inherited the lock held, and never drops its parent's entries.
        if self.generation == fork::generation() {
            let mut books = unpoisoned(self.books.write());
            let _excess = self.take_excess(&mut books);
            drop(books);
        }
    }
}
