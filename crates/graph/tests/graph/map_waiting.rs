//! Who waits for whom in the map. A key's `Eq` tells when a request is inside it, or keeps it there.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use opdock_graph::{BuildError, GraphMap, Removal};

type Map = GraphMap<Key, u32, ()>;

/// All keys are equal. One with a hook calls it whenever it is compared.
#[derive(Clone)]
struct Key(Option<Arc<dyn Fn() + Send + Sync>>);

const KEY: Key = Key(None);

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().chain(&other.0).for_each(|hook| hook());
        true
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

const REMOVALS: [fn(&Map); 3] = [
    |map| assert_eq!(map.remove(&KEY), Removal::Removed),
    |map| assert!(map.evict(&KEY)),
    Map::clear,
];

/// Whether `work` finishes while another thread is stopped in the middle of a hit. If it does not,
/// it needs to exclude every hit, and so every hit would wait for it.
fn finishes_during_a_hit(map: &Map, work: impl FnOnce() + Send) -> bool {
    let meet = Arc::new(Barrier::new(2));
    let inside = Arc::clone(&meet);
    let pausing = Key(Some(Arc::new(move || {
        inside.wait();
        inside.wait();
    })));
    let (done, finished) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            map.get(&KEY).unwrap();
            map.get(&pausing).unwrap();
        });
        meet.wait();
        scope.spawn(move || {
            work();
            done.send(()).unwrap();
        });
        let outcome = finished.recv_timeout(Duration::from_secs(20));
        meet.wait();
        outcome.is_ok()
    })
}

#[test]
fn hits_do_not_wait_for_each_other_while_held_entries_keep_the_map_over_its_bound() {
    let map = Map::bounded(0);
    let held = map.get_or_build(&KEY, || Ok(1)).unwrap();
    let hits = || (0..3).for_each(|_| assert_eq!(map.get(&KEY).as_deref(), Some(&1)));
    assert!(finishes_during_a_hit(&map, hits));
    drop(held);
    assert!(map.is_empty());
}

#[test]
fn listing_keys_and_counting_do_not_stop_hits() {
    let map = Map::new();
    map.get_or_build(&KEY, || Ok(1)).unwrap();
    let look = || assert_eq!((map.keys().len(), map.stats().entries), (1, 1));
    assert!(finishes_during_a_hit(&map, look));
}

#[test]
fn a_request_after_a_removal_waits_for_the_removed_build_and_then_builds_afresh() {
    for remove in REMOVALS {
        let (map, meet) = (Map::new(), Barrier::new(2));
        let (tell, events) = mpsc::channel();
        let compared = tell.clone();
        let announcing = Key(Some(Arc::new(move || compared.send("arrived").unwrap())));
        thread::scope(|scope| {
            let old = scope.spawn(|| {
                map.get_or_build(&KEY, || {
                    meet.wait();
                    meet.wait();
                    tell.send("old build ends").unwrap();
                    Ok(1)
                })
            });
            meet.wait();
            remove(&map);
            let new = scope.spawn(|| {
                map.get_or_build(&announcing, || {
                    tell.send("new build starts").unwrap();
                    Ok(2)
                })
            });
            let first = events.recv().unwrap();
            meet.wait();
            assert_eq!(*old.join().unwrap().unwrap(), 1);
            assert_eq!(*new.join().unwrap().unwrap(), 2);
            let mut order: Vec<_> = [first].into_iter().chain(events.try_iter()).collect();
            order.retain(|&event| event != "arrived");
            assert_eq!(order, ["old build ends", "new build starts"]);
        });
        assert_eq!(map.get(&KEY).as_deref(), Some(&2));
    }
}

#[test]
fn a_builder_that_removes_its_own_key_still_cannot_build_it() {
    for remove in REMOVALS {
        let map = Map::new();
        let outer = map.get_or_build(&KEY, || {
            remove(&map);
            assert_eq!(map.remove(&KEY), Removal::Absent);
            let inner = map.get_or_build(&KEY, || Ok(2));
            assert_eq!(inner.unwrap_err(), BuildError::Reentered);
            Ok(1)
        });
        assert_eq!(*outer.unwrap(), 1);
        assert!(map.is_empty());
    }
}

#[test]
fn builders_that_need_each_other_do_not_deadlock() {
    let (map, meet) = (GraphMap::<u8, bool, ()>::new(), Barrier::new(2));
    let needs_the_other = |key: u8| {
        let build = || {
            meet.wait();
            let other = map.get_or_build(&(1 - key), || Err(()));
            Ok(matches!(other, Err(BuildError::Reentered)))
        };
        *map.get_or_build(&key, build).unwrap()
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| needs_the_other(1));
        assert_ne!(needs_the_other(0), other.join().unwrap());
    });
}
