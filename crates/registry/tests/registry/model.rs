//! Registration against a simple model.

use std::collections::BTreeMap;

use opdock_registry::{Batch, DeviceKind, Registry};
use proptest::prelude::*;

use crate::seeded;

/// An op's number, a device's, and which of two incompatible signatures it has.
type Entry = (u8, usize, bool);
const DEVICES: [DeviceKind; 3] = [DeviceKind::CPU, DeviceKind::CUDA, DeviceKind::HIP];

#[derive(Debug, Clone)]
enum Step {
    Prepare(Vec<Entry>, bool),
    Commit(usize),
    Abandon(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let entry = (0u8..5, 0usize..3, prop::bool::weighted(0.2));
    prop_oneof![
        4 => (prop::collection::vec(entry, 0..4), prop::bool::weighted(0.3)).prop_map(|(entries, over)| Step::Prepare(entries, over)),
        3 => (0usize..4).prop_map(Step::Commit),
        1 => (0usize..4).prop_map(Step::Abandon),
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn registration_matches_a_map(steps in prop::collection::vec(step(), 0..30)) {
        let registry = Registry::new();
        let mut model: BTreeMap<(u8, usize), (bool, String)> = BTreeMap::new();
        let mut pending: Vec<(_, Vec<Entry>, String)> = Vec::new();
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Prepare(entries, overriding) => {
                    let mut batch = Batch::new(number.to_string());
                    for &(op, device, other) in &entries {
                        let signature = format!("t::op{op}({}) -> ()", if other { "x: f32[]" } else { "" });
                        batch.overriding(overriding).kernel(&signature, DEVICES[device], |_| Ok(())).unwrap();
                    }
                    let replaced = |op, device| overriding && entries.iter().any(|new| (new.0, new.1) == (op, device));
                    let staying = model.iter().filter(|&(&(op, device), _)| !replaced(op, device));
                    let mut taken: Vec<Entry> = staying.map(|(&(op, device), value)| (op, device, value.0)).collect();
                    taken.extend(pending.iter().flat_map(|(_, entries, _)| entries));
                    let allowed = entries.iter().all(|&new| {
                        let free = taken.iter().all(|old| old.0 != new.0 || old.1 != new.1 && old.2 == new.2);
                        taken.push(new);
                        free
                    });
                    let prepared = registry.prepare(batch);
                    prop_assert_eq!(prepared.is_ok(), allowed);
                    pending.extend(prepared.ok().map(|prepared| (prepared, entries, number.to_string())));
                }
                Step::Commit(index) if !pending.is_empty() => {
                    let (prepared, entries, owner) = pending.remove(index % pending.len());
                    prepared.commit();
                    model.extend(entries.into_iter().map(|(op, device, other)| ((op, device), (other, owner.clone()))));
                }
                Step::Abandon(index) if !pending.is_empty() => drop(pending.remove(index % pending.len())),
                _ => {}
            }
            let mut listed = Vec::new();
            for op in registry.ops() {
                prop_assert!(op.kernels().all(|kernel| kernel.signature().agrees_with(op.signature())));
                let by_name = registry.op(op.name()).unwrap();
                listed.extend(by_name.kernels().map(|kernel| (op.name().to_owned(), kernel.device(), kernel.owner().to_owned())));
            }
            let expected = model.iter().map(|(&(op, device), value)| (format!("t::op{op}"), DEVICES[device], value.1.clone()));
            prop_assert_eq!(listed, expected.collect::<Vec<_>>());
        }
    }
}
