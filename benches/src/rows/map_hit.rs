//! A hit in a bounded map with string keys. Each side returns a counted reference, which is read
//! and dropped, and each hashes with foldhash.

use std::hint::black_box;
use std::sync::Arc;

use opdock::graph::GraphMap;

use super::threads::together;
use crate::pair::{Pair, Side, time};

const CAPACITY: usize = 256;
const ENTRIES: usize = 16;

pub(super) fn pairs() -> Vec<Pair> {
    let mut pairs = Vec::new();
    for (threads, who) in [(1, "one thread"), (2, "two threads")] {
        for (keys, what) in [(1, "one key"), (ENTRIES, "16 keys in turn")] {
            let load = Load { threads, keys };
            for (peer, target) in [(moka(load), 0.3), (quick_cache(load), 1.0)] {
                let pair = Pair::new(format!("map hit, {who}, {what}"), opdock(load), [peer]);
                pairs.push(pair.at_most(target).paced(3, 400));
            }
        }
    }
    pairs
}

#[derive(Clone, Copy)]
struct Load {
    threads: usize,
    /// A power of two.
    keys: usize,
}

fn opdock(load: Load) -> Side {
    let map = GraphMap::<String, usize, ()>::bounded(CAPACITY);
    for (key, value) in entries() {
        map.get_or_build(&key, || Ok(value)).unwrap();
    }
    side("opdock", load, move |key| *map.get(key).unwrap())
}

fn moka(load: Load) -> Side {
    let builder = moka::sync::Cache::builder().max_capacity(CAPACITY as u64);
    let map = builder.build_with_hasher(foldhash::fast::RandomState::default());
    entries().for_each(|(key, value)| map.insert(key, Arc::new(value)));
    side("moka", load, move |key| *map.get(key).unwrap())
}

fn quick_cache(load: Load) -> Side {
    let map = quick_cache::sync::Cache::new(CAPACITY);
    entries().for_each(|(key, value)| map.insert(key, Arc::new(value)));
    side("quick_cache", load, move |key| *map.get(key).unwrap())
}

fn entries() -> impl Iterator<Item = (String, usize)> {
    (0..ENTRIES).map(|index| (format!("models/encoder-{index:02}"), index))
}

fn side(name: &str, load: Load, get: impl Fn(&str) -> usize + Sync + 'static) -> Side {
    Side::new(name, move |count| {
        together(load.threads, || {
            // Each thread's own, so that no key shares a cache line with a peer's reference count.
            let keys: Vec<_> = entries().map(|(key, _)| key).collect();
            let mut index = 0;
            time(count, || {
                index = (index + 1) & (load.keys - 1);
                assert_eq!(get(black_box(&keys[index])), index);
            })
        })
    })
}
