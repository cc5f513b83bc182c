//! `parallel_for`, on pools that do and do not help.

use std::sync::{Arc, Mutex};

use opdock_registry::{Pool, Registry};

/// A pool of four, which runs the work only if it is `true`.
struct Scoped(bool);

impl Pool for Scoped {
    fn threads(&self) -> usize {
        4
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        assert!((1..4).contains(&helpers));
        if self.0 {
            std::thread::scope(|scope| (0..=helpers).for_each(|_| _ = scope.spawn(work)));
        }
    }
}

#[test]
fn the_ranges_cover_every_item_once_whatever_the_pool_does() {
    for pool in [None, Some(Scoped(true)), Some(Scoped(false))] {
        let registry = Registry::new();
        assert!(pool.is_none_or(|pool| registry.set_pool(Arc::new(pool))));
        for (count, grain) in [
            (0, 0),
            (1, 0),
            (17, 1),
            (100, 30),
            (5, usize::MAX),
            (usize::MAX, 1),
        ] {
            let ranges = Mutex::new(Vec::new());
            registry.parallel_for(count, grain, |range| ranges.lock().unwrap().push(range));
            let mut ranges = ranges.into_inner().unwrap();
            ranges.sort_by_key(|range| range.start);
            let end = ranges.iter().fold(0, |end, range| {
                assert!(range.start == end && (range.len() >= grain.max(1) || range.end == count));
                range.end
            });
            assert_eq!(end, count);
        }
    }
}

#[test]
fn a_registry_keeps_its_first_pool() {
    let registry = Registry::new();
    assert_eq!(registry.threads(), 1);
    assert!(registry.set_pool(Arc::new(Scoped(true))));
    assert!(!registry.set_pool(Arc::new(Scoped(false))));
    assert_eq!(registry.threads(), 4);
}
