//! Eight threads that each build a different graph, which takes 100 ms of waiting.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use opdock::graph::GraphMap;

use crate::pair::{Pair, Side, time};

pub(super) fn pairs() -> Vec<Pair> {
    let ours = Side::new("opdock", |count| {
        time(count, || {
            let map = GraphMap::<u32, u32, ()>::bounded(64);
            each_key(|key| *map.get_or_build(&key, || Ok(build(key))).unwrap());
        })
    });
    let theirs = Side::new("one lock around the map", |count| {
        time(count, || {
            let map = Mutex::new(HashMap::new());
            each_key(|key| {
                let mut map = map.lock().unwrap();
                **map.entry(key).or_insert_with(|| Arc::new(build(key)))
            });
        })
    });
    let pair = Pair::new("eight builds of 100 ms", ours, [theirs]);
    vec![pair.at_most(0.15).paced(0, 0)]
}

fn build(key: u32) -> u32 {
    thread::sleep(Duration::from_millis(100));
    key
}

fn each_key(get: impl Fn(u32) -> u32 + Sync + Copy + Send) {
    thread::scope(|scope| {
        for key in 0..8 {
            scope.spawn(move || assert_eq!(get(key), key));
        }
    });
}
