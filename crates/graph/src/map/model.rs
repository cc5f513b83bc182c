//! Every interleaving of small scenarios, explored by loom on the shipped code.

use std::sync::Arc;

use loom::sync::atomic::{AtomicBool, Ordering::SeqCst};
use loom::thread;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::lanes::LANE;
use super::{Bounds, GraphMap, Handle, Removal};

type Map = Arc<GraphMap<u8, u8, ()>>;

fn model(bounds: fn() -> Bounds<u8>, scenario: fn(Map)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3); // `LOOM_MAX_PREEMPTIONS` raises it.
    builder.check(move || scenario(Arc::new(GraphMap::with_bounds(bounds()))));
}

/// Starts `work` on a thread that is in `lane`. The main thread is in lane 0.
fn spawn<R: 'static>(
    map: &Map,
    lane: usize,
    work: impl FnOnce(&Map) -> R + 'static,
) -> thread::JoinHandle<R> {
    let map = Arc::clone(map);
    thread::spawn(move || {
        LANE.with(|own| own.set(lane));
        work(&map)
    })
}

fn build(map: &Map, key: u8) -> Handle<u8> {
    map.get_or_build(&key, || Ok(key)).unwrap()
}

#[test]
fn a_handle_dropped_while_a_build_overfills_the_map_still_trims_it() {
    model(
        || Bounds::new().entries(1),
        |map| {
            let first = build(&map, 1);
            let dropper = spawn(&map, 1, |_| drop(first));
            let _second = build(&map, 2);
            dropper.join().unwrap();
            assert_eq!(map.keys(), [2]);
        },
    );
}

#[test]
fn whichever_holder_is_last_trims_the_map() {
    let no_entries: fn() -> Bounds<u8> = || Bounds::new().entries(0);
    for bounds in [no_entries, || Bounds::new().bytes(1, |_| 2)] {
        model(bounds, |map| {
            let held = build(&map, 1);
            let reader = spawn(&map, 1, |map| (0..2).for_each(|_| drop(map.get(&1))));
            drop(held);
            reader.join().unwrap();
            assert_eq!((map.len(), map.stats().evictions), (0, 1));
        });
    }
}

#[test]
fn a_hit_that_races_with_a_trim_misses_or_keeps_the_entry() {
    model(
        || Bounds::new().entries(1),
        |map| {
            drop(build(&map, 1));
            let reader = spawn(&map, 0, |map| map.get(&1));
            let _second = build(&map, 2);
            let hit = reader.join().unwrap();
            assert_eq!(map.keys().contains(&1), hit.is_some());
            drop(hit);
            assert_eq!(map.keys(), [2]);
        },
    );
}

#[test]
fn a_hit_that_races_with_a_removal_misses_or_prevents_it() {
    model(Bounds::new, |map| {
        drop(build(&map, 1));
        let reader = spawn(&map, 0, |map| map.get(&1));
        let removal = map.remove(&1);
        let hit = reader.join().unwrap();
        assert_eq!(removal == Removal::Held, hit.is_some());
        assert_eq!(map.get(&1).is_some(), hit.is_some());
    });
}

#[test]
fn no_lane_keeps_an_evicted_entry() {
    model(Bounds::new, |map| {
        let _held = build(&map, 1);
        let reader = spawn(&map, 1, |map| map.get(&1));
        assert!(map.evict(&1));
        let _also_held = reader.join().unwrap();
        for lane in 0..2 {
            LANE.with(|own| own.set(lane));
            assert!(map.get(&1).is_none());
        }
    });
}

#[test]
fn racing_requests_share_one_build() {
    model(Bounds::new, |map| {
        let other = spawn(&map, 0, |map| build(map, 1));
        assert!(Handle::ptr_eq(&build(&map, 1), &other.join().unwrap()));
        assert_eq!((map.stats().builds, map.stats().hits), (1, 1));
    });
}

#[test]
fn an_eviction_neither_overlaps_two_builds_nor_serves_the_older_one_afterwards() {
    model(Bounds::new, |map| {
        let building = Arc::new(AtomicBool::new(false));
        let request = move |map: &Map, value| {
            let builder = || {
                assert!(!building.swap(true, SeqCst));
                building.store(false, SeqCst);
                Ok(value)
            };
            *map.get_or_build(&1, builder).unwrap()
        };
        let early = request.clone();
        let other = spawn(&map, 1, move |map| early(map, 10));
        let evicted = map.evict(&1);
        let late = request(&map, 20);
        other.join().unwrap();
        assert!(!evicted || late == 20);
        assert_eq!(map.get(&1).as_deref(), Some(&late));
    });
}

/// A lane, and keys that it asks for in turn, sometimes for longer than a lease of the clock.
fn burst() -> impl Strategy<Value = (usize, Vec<u8>, usize)> {
    let count = prop_oneof![4 => 1..5usize, 1 => 60..140usize];
    (0..2usize, prop::collection::vec(0..6u8, 1..4), count)
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_order_of_use_is_exact_across_lanes(bursts in prop::collection::vec(burst(), 1..20)) {
        const ROOM: usize = 4;
        let mut builder = loom::model::Builder::new();
        builder.max_branches = 50_000;
        builder.check(move || {
            let map = Map::new(GraphMap::bounded(ROOM));
            let mut order = Vec::new();
            for (lane, keys, count) in &bursts {
                LANE.with(|own| own.set(*lane));
                for &key in keys.iter().cycle().take(*count) {
                    drop(build(&map, key));
                    order.retain(|&other| other != key);
                    order.push(key);
                    order.drain(..order.len().saturating_sub(ROOM));
                }
                assert_eq!(map.keys(), order);
            }
        });
    }
}

/// What [`super::sync`] gives the map under test.
pub(super) mod stand_ins {
    use std::ops::Deref;

    use loom::sync::MutexGuard;
    pub(crate) use loom::sync::atomic::AtomicU64;
    use loom::sync::atomic::Ordering::SeqCst;
    pub(crate) use loom::sync::{Mutex, RwLock};
    pub(crate) use loom::{thread::yield_now, thread_local};

    /// crossbeam's, whose `take` acquires and whose `store` releases.
    pub(crate) struct AtomicCell<T>(Mutex<T>);

    impl<T: Default> AtomicCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(Mutex::new(value))
        }

        pub(crate) fn take(&self) -> T {
            std::mem::take(&mut self.0.lock().unwrap())
        }

        pub(crate) fn store(&self, value: T) {
            *self.0.lock().unwrap() = value;
        }
    }

    /// `opdock_once::Lock`, which that crate models. No scenario here has a wait cycle or a fork.
    #[derive(Default)]
    pub(crate) struct Lock(Mutex<()>);

    impl Lock {
        pub(crate) fn lock<E>(&self) -> Result<MutexGuard<'_, ()>, opdock_once::Error<E>> {
            Ok(self.0.lock().unwrap())
        }
    }

    /// Loom's `Arc` has no `Weak`. This is `std`'s, with a write to a loom atomic before each use of
    /// the strong count, so that loom tries those uses in every order.
    pub(crate) struct Arc<T>(Count, std::sync::Arc<T>);
    pub(crate) struct Weak<T>(std::sync::Arc<AtomicU64>, std::sync::Weak<T>);

    /// The first field of [`Arc`], so that its drop comes just before that of the real one.
    struct Count(std::sync::Arc<AtomicU64>);

    impl Count {
        fn touch(count: &std::sync::Arc<AtomicU64>) -> std::sync::Arc<AtomicU64> {
            // While a failed scenario unwinds, loom can no longer switch threads.
            if !std::thread::panicking() {
                count.fetch_add(1, SeqCst);
            }
            count.clone()
        }
    }

    impl Drop for Count {
        fn drop(&mut self) {
            Self::touch(&self.0);
        }
    }

    impl<T> Arc<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(Count(Default::default()), value.into())
        }

        pub(crate) fn ptr_eq(this: &Self, other: &Self) -> bool {
            std::sync::Arc::ptr_eq(&this.1, &other.1)
        }

        pub(crate) fn downgrade(this: &Self) -> Weak<T> {
            Weak(this.0.0.clone(), std::sync::Arc::downgrade(&this.1))
        }

        pub(crate) fn strong_count(this: &Self) -> usize {
            Count::touch(&this.0.0);
            std::sync::Arc::strong_count(&this.1)
        }

        pub(crate) fn into_inner(this: Self) -> Option<T> {
            drop(this.0);
            std::sync::Arc::into_inner(this.1)
        }
    }

    impl<T> Weak<T> {
        pub(crate) fn upgrade(&self) -> Option<Arc<T>> {
            let count = Count::touch(&self.0);
            self.1.upgrade().map(|inner| Arc(Count(count), inner))
        }
    }

    impl<T> Clone for Arc<T> {
        fn clone(&self) -> Self {
            Self(Count(Count::touch(&self.0.0)), self.1.clone())
        }
    }

    impl<T> Deref for Arc<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.1
        }
    }
}
