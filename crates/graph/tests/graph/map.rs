//! The map under threads, with plain closures.

use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, LazyLock, mpsc};
use std::thread;
use std::time::Duration;

use opdock_graph::{Bounds, BuildError, GraphMap, Handle, Removal};

type Map<V = u32> = GraphMap<String, V, String>;

#[test]
fn sixty_four_threads_cause_one_build() {
    let (map, start) = (Map::new(), Barrier::new(64));
    let handles: Vec<_> = thread::scope(|scope| {
        let ask = || {
            start.wait();
            map.get_or_build("m", || {
                thread::yield_now();
                Ok(7)
            })
        };
        let threads: Vec<_> = (0..64).map(|_| scope.spawn(ask)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap().unwrap())
            .collect()
    });
    assert!(
        handles
            .iter()
            .all(|handle| Handle::ptr_eq(handle, &handles[0]))
    );
    assert_eq!((map.stats().builds, map.stats().hits), (1, 63));
}

#[test]
fn different_keys_build_in_parallel_and_hits_do_not_wait() {
    let (map, meet) = (Map::new(), Barrier::new(9));
    map.get_or_build("ready", || Ok(1)).unwrap();
    thread::scope(|scope| {
        for key in 0..8 {
            let (map, meet) = (&map, &meet);
            scope.spawn(move || {
                map.get_or_build(&key.to_string(), || {
                    meet.wait();
                    meet.wait();
                    Ok(key)
                })
            });
        }
        meet.wait();
        let (ready, building) = (map.get("ready"), map.get("0"));
        meet.wait();
        assert!(ready.is_some() && building.is_none());
    });
    assert_eq!(map.len(), 9);
}

#[test]
fn a_failed_or_panicking_build_is_retried() {
    let map = Map::new();
    assert_eq!(
        map.get_or_build("m", || Err("no".into())).unwrap_err(),
        BuildError::Failed("no".into())
    );
    assert_eq!(
        map.get_or_build("m", || panic!("boom")).unwrap_err(),
        BuildError::Panicked("boom".into())
    );
    assert_eq!(*map.get_or_build("m", || Ok(1)).unwrap(), 1);
    assert_eq!((map.stats().failures, map.stats().builds), (2, 1));
    assert!(!map.stats().build_time.is_zero());
}

#[test]
fn failing_builders_of_one_key_never_overlap() {
    let (map, inside) = (<Map>::new(), AtomicUsize::new(0));
    let build = || {
        let others = inside.fetch_add(1, Ordering::SeqCst);
        thread::yield_now();
        inside.fetch_sub(1, Ordering::SeqCst);
        Err(others.to_string())
    };
    let ask = || {
        (0..200)
            .for_each(|_| assert_eq!(map.get_or_build("m", build).unwrap_err().to_string(), "0"))
    };
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(ask))));
}

#[test]
fn a_builder_may_use_other_keys_but_not_its_own() {
    let map = Map::new();
    let outer = map.get_or_build("outer", || {
        assert_eq!(
            map.get_or_build("outer", || Ok(0)).unwrap_err(),
            BuildError::Reentered
        );
        Ok(*map.get_or_build("inner", || Ok(1)).unwrap() + 1)
    });
    assert_eq!(*outer.unwrap(), 2);
}

#[test]
fn an_entry_removed_while_building_does_not_come_back() {
    let removals: [fn(&Map); 3] = [
        |map| assert_eq!(map.remove("m"), Removal::Removed),
        |map| assert!(map.evict("m")),
        Map::clear,
    ];
    for remove in removals {
        let (map, meet) = (Map::new(), Barrier::new(2));
        thread::scope(|scope| {
            let old = scope.spawn(|| {
                map.get_or_build("m", || {
                    meet.wait();
                    meet.wait();
                    Ok(1)
                })
            });
            meet.wait();
            remove(&map);
            meet.wait();
            assert_eq!(*old.join().unwrap().unwrap(), 1);
        });
        assert!(map.get("m").is_none());
    }
}

#[test]
fn remove_spares_an_entry_held_on_another_thread_and_evict_lets_the_holder_finish() {
    let (map, alive) = (Map::new(), Arc::new(()));
    map.get_or_build("m", || Ok(Arc::clone(&alive))).unwrap();
    let held = thread::scope(|scope| scope.spawn(|| map.get("m")).join().unwrap());
    assert_eq!(map.remove("m"), Removal::Held);
    assert!(map.evict("m") && map.get("m").is_none());
    assert_eq!(Arc::strong_count(&alive), 2);
    drop(held);
    assert_eq!(Arc::strong_count(&alive), 1);
    assert_eq!(map.remove("m"), Removal::Absent);
}

#[test]
fn values_are_dropped_with_no_lock_held() {
    static MAP: LazyLock<Map<UsesTheMap>> = LazyLock::new(|| Map::bounded(1));
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    struct UsesTheMap;
    impl Drop for UsesTheMap {
        fn drop(&mut self) {
            assert!(MAP.get("absent").is_none() && MAP.len() <= 1);
            DROPS.fetch_add(1, Ordering::SeqCst);
        }
    }
    let add = |key| MAP.get_or_build(key, || Ok(UsesTheMap)).unwrap();

    add("pushed out");
    add("removed");
    MAP.remove("removed");
    add("evicted");
    MAP.evict("evicted");
    drop((add("trimmed when released"), add("cleared")));
    MAP.clear();
    assert_eq!(DROPS.load(Ordering::SeqCst), 5);
}

#[test]
fn a_value_over_the_byte_limit_pushes_nothing_out_and_lasts_while_it_is_held() {
    let map = <Map>::with_bounds(Bounds::new().bytes(10, |&size| u64::from(size)));
    map.get_or_build("small", || Ok(4)).unwrap();
    let huge = map.get_or_build("huge", || Ok(11)).unwrap();
    assert_eq!(map.keys(), ["small", "huge"]);
    drop(huge);
    assert_eq!(map.keys(), ["small"]);
}

#[test]
fn a_handle_outlives_its_map() {
    let map = Map::bounded(0);
    let handle = map.get_or_build("m", || Ok(1)).unwrap();
    drop(map);
    assert_eq!(*handle, 1);
}

#[test]
fn the_map_works_after_any_number_of_panics_in_a_comparison_of_keys() {
    #[derive(Clone, Eq)]
    struct Key {
        panics: bool,
    }
    impl PartialEq for Key {
        fn eq(&self, other: &Self) -> bool {
            assert!(!self.panics && !other.panics);
            true
        }
    }
    impl Hash for Key {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }

    let (done, finished) = mpsc::channel();
    thread::spawn(move || {
        let map = GraphMap::<Key, u32, ()>::new();
        map.get_or_build(&Key { panics: false }, || Ok(7)).unwrap();
        // More than a map has lanes.
        for _ in 0..100 {
            assert_eq!(map.get(&Key { panics: false }).as_deref(), Some(&7));
            catch_unwind(AssertUnwindSafe(|| map.get(&Key { panics: true }))).unwrap_err();
        }
        done.send(map.stats().hits).unwrap();
    });
    assert_eq!(finished.recv_timeout(Duration::from_secs(60)), Ok(100));
}
