//! The map against a list that is searched from end to end.

use std::sync::Arc;

use opdock_graph::{Bounds, GraphMap, Removal};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[derive(Debug, Clone)]
enum Step {
    Build {
        key: u8,
        bytes: Option<u64>,
        hold: bool,
    },
    Get {
        key: u8,
        hold: bool,
    },
    Release(usize),
    Remove(u8),
    Evict(u8),
    Clear,
}

fn step() -> impl Strategy<Value = Step> {
    let key = || 0..7u8;
    prop_oneof![
        12 => (key(), prop::option::weighted(0.9, 0..14u64), any::<bool>())
            .prop_map(|(key, bytes, hold)| Step::Build { key, bytes, hold }),
        6 => (key(), any::<bool>()).prop_map(|(key, hold)| Step::Get { key, hold }),
        8 => any::<usize>().prop_map(Step::Release),
        2 => key().prop_map(Step::Remove),
        2 => key().prop_map(Step::Evict),
        1 => Just(Step::Clear),
    ]
}

#[derive(Debug, Clone, Copy)]
struct Item {
    key: u8,
    id: usize,
    bytes: u64,
}

#[derive(Default)]
struct Model {
    max_entries: usize,
    max_bytes: u64,
    /// Least recently used first.
    items: Vec<Item>,
    held: Vec<usize>,
    hits: u64,
    builds: u64,
    failures: u64,
    evictions: u64,
}

impl Model {
    fn hit(&mut self, key: u8) -> Option<usize> {
        let item = self
            .items
            .remove(self.items.iter().position(|item| item.key == key)?);
        self.items.push(item);
        self.hits += 1;
        Some(item.id)
    }

    fn trim(&mut self) {
        loop {
            let fitting = self
                .items
                .iter()
                .map(|item| item.bytes)
                .filter(|&bytes| bytes <= self.max_bytes);
            let crowded =
                self.items.len() > self.max_entries || fitting.sum::<u64>() > self.max_bytes;
            let unheld = |item: &Item| !self.held.contains(&item.id);
            let oversized = self
                .items
                .iter()
                .position(|item| unheld(item) && item.bytes > self.max_bytes);
            let Some(victim) =
                oversized.or(self.items.iter().position(|item| unheld(item) && crowded))
            else {
                return;
            };
            self.items.remove(victim);
            self.evictions += 1;
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_map_agrees_with_a_simple_model(
        max_entries in 0..6usize,
        max_bytes in 0..40u64,
        steps in prop::collection::vec(step(), 0..80),
    ) {
        let bounds = Bounds::new().entries(max_entries).bytes(max_bytes, |value: &(Item, Arc<()>)| value.0.bytes);
        let map = GraphMap::<u8, _, ()>::with_bounds(bounds);
        let mut model = Model { max_entries, max_bytes, ..Model::default() };
        let (alive, mut handles) = (Arc::new(()), Vec::new());

        for (id, step) in steps.into_iter().enumerate() {
            let (got, expected, hold) = match step {
                Step::Build { key, bytes, hold } => {
                    let item = bytes.map(|bytes| Item { key, id, bytes });
                    let got = map.get_or_build(&key, || item.map(|item| (item, Arc::clone(&alive))).ok_or(()));
                    let expected = model.hit(key).or_else(|| {
                        *(if item.is_some() { &mut model.builds } else { &mut model.failures }) += 1;
                        model.items.push(item?);
                        Some(id)
                    });
                    (got.ok(), expected, hold)
                }
                Step::Get { key, hold } => (map.get(&key), model.hit(key), hold),
                Step::Release(_) if handles.is_empty() => continue,
                Step::Release(index) => {
                    let index = index % handles.len();
                    (Some(handles.remove(index)), Some(model.held.remove(index)), false)
                }
                Step::Remove(key) => {
                    let expected = match model.items.iter().find(|item| item.key == key) {
                        None => Removal::Absent,
                        Some(item) if model.held.contains(&item.id) => Removal::Held,
                        Some(_) => Removal::Removed,
                    };
                    prop_assert_eq!(map.remove(&key), expected);
                    model.items.retain(|item| item.key != key || expected == Removal::Held);
                    (None, None, false)
                }
                Step::Evict(key) => {
                    prop_assert_eq!(map.evict(&key), model.items.iter().any(|item| item.key == key));
                    model.items.retain(|item| item.key != key);
                    (None, None, false)
                }
                Step::Clear => {
                    map.clear();
                    model.items.clear();
                    (None, None, false)
                }
            };
            prop_assert_eq!(got.as_ref().map(|handle| handle.0.id), expected);
            model.held.extend(expected);
            handles.extend(got);
            model.trim();
            if expected.is_some() && !hold {
                model.held.pop();
                handles.pop();
                model.trim();
            }

            prop_assert_eq!(map.keys(), model.items.iter().map(|item| item.key).collect::<Vec<_>>());
            let stats = map.stats();
            prop_assert_eq!(stats.bytes, model.items.iter().map(|item| item.bytes).sum::<u64>());
            prop_assert_eq!(
                (stats.hits, stats.builds, stats.failures, stats.evictions),
                (model.hits, model.builds, model.failures, model.evictions)
            );
            let live: std::collections::HashSet<_> = model.items.iter().map(|item| item.id).chain(model.held.clone()).collect();
            prop_assert_eq!(Arc::strong_count(&alive) - 1, live.len());
        }
    }
}
