//! Batches, conflicts, and what readers see meanwhile.

use std::sync::Barrier;
use std::thread;

use opdock_registry::{Batch, DeviceKind, Registry};

fn batch(
    owner: &str,
    device: DeviceKind,
    signatures: impl IntoIterator<Item = impl AsRef<str>>,
) -> Batch {
    let mut batch = Batch::new(owner);
    for signature in signatures {
        let owner = owner.to_owned();
        batch
            .kernel(signature.as_ref(), device, move |_| {
                Err(owner.as_str().into())
            })
            .unwrap();
    }
    batch
}

#[test]
fn a_conflict_names_both_owners_and_registers_nothing() {
    let registry = Registry::new();
    registry
        .register(batch("first", DeviceKind::CPU, ["t::b() -> ()"]))
        .unwrap();
    let error = registry
        .register(batch(
            "second",
            DeviceKind::CPU,
            ["t::a() -> ()", "t::b() -> ()"],
        ))
        .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("second provides t::b for cpu, but first already does"),
        "{error}"
    );
    let error = registry
        .register(batch("third", DeviceKind::HIP, ["t::b(x: f32[n]) -> ()"]))
        .unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("third and first disagree about t::b"),
        "{error}"
    );
    assert_eq!(registry.ops().len(), 1);
}

#[test]
fn overriding_is_explicit_and_leaves_held_handles_alone() {
    let registry = Registry::new();
    registry
        .register(batch("old", DeviceKind::CPU, ["t::a() -> ()"]))
        .unwrap();
    let held = registry.op("t::a").unwrap();
    let mut newer = batch("new", DeviceKind::CPU, ["t::a() -> ()"]);
    newer.overriding(true);
    registry.register(newer).unwrap();
    assert_eq!(
        registry
            .call("t::a")
            .unwrap()
            .run()
            .unwrap_err()
            .to_string(),
        "t::a failed: new"
    );
    drop(registry);
    assert_eq!(
        held.call().run().unwrap_err().to_string(),
        "t::a failed: old"
    );
}

#[test]
fn an_override_may_change_a_signature_only_if_it_replaces_every_kernel_of_the_op() {
    let registry = Registry::new();
    for device in [DeviceKind::CPU, DeviceKind::HIP] {
        registry
            .register(batch("old", device, ["t::b() -> ()"]))
            .unwrap();
    }
    let changed = "t::b(x: f32[n]) -> ()";
    let overriding = |on_hip: &str| {
        let mut batch = batch("new", DeviceKind::CPU, [changed]);
        batch.kernel(on_hip, DeviceKind::HIP, |_| Ok(())).unwrap();
        batch.overriding(true);
        registry.register(batch)
    };
    assert!(overriding("t::a() -> ()").is_err());
    assert!(overriding("t::c() -> ()").is_err());
    overriding(changed).unwrap();
}

#[test]
fn an_unknown_op_suggests_near_names_and_names_skipped_sources() {
    let registry = Registry::new();
    registry
        .register(batch(
            "a",
            DeviceKind::CPU,
            ["base::softmax() -> ()", "base::add() -> ()"],
        ))
        .unwrap();
    for name in ["base::sofmax", "softmax", "Base::Softmax"] {
        assert_eq!(
            registry.op(name).unwrap_err().to_string(),
            format!("unknown op {name}\nhelp: did you mean base::softmax?")
        );
    }
    registry.set_skipped("libx.so", Some("it is empty"));
    let expected = "unknown op x::y\n  it may be in libx.so, which was skipped: it is empty";
    assert_eq!(registry.op("x::y").unwrap_err().to_string(), expected);
    registry.set_skipped("libx.so", None);
    assert_eq!(
        registry.op("x::y").unwrap_err().to_string(),
        "unknown op x::y"
    );
}

#[test]
fn readers_see_all_of_a_batch_or_none_while_the_table_grows() {
    const BATCHES: usize = 60;
    const SIZE: usize = 20;
    let (registry, start) = (Registry::new(), Barrier::new(3));
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            start.wait();
            for index in 0..BATCHES {
                let signatures = (0..SIZE).map(|op| format!("b{index}::op{op:02}() -> ()"));
                registry
                    .register(batch("writer", DeviceKind::CPU, signatures))
                    .unwrap();
            }
        });
        scope.spawn(|| {
            start.wait();
            for index in 0..BATCHES {
                while registry.op(&format!("b{index}::op00")).is_err() {}
                registry.op(&format!("b{index}::op{}", SIZE - 1)).unwrap();
            }
        });
        start.wait();
        while !writer.is_finished() {
            assert_eq!(registry.ops().len() % SIZE, 0);
        }
    });
    assert_eq!(registry.ops().len(), BATCHES * SIZE);
}

#[test]
fn of_threads_that_race_for_a_name_exactly_one_wins() {
    let (registry, start) = (Registry::new(), Barrier::new(16));
    let race = |index: usize| {
        let batch = batch(
            &index.to_string(),
            DeviceKind::CPU,
            [
                format!("own::op{index}() -> ()"),
                "t::shared() -> ()".to_owned(),
            ],
        );
        start.wait();
        registry.register(batch).is_ok()
    };
    let wins = thread::scope(|scope| {
        let threads: Vec<_> = (0..16)
            .map(|index| scope.spawn(move || race(index)))
            .collect();
        threads
            .into_iter()
            .filter_map(|thread| thread.join().unwrap().then_some(()))
            .count()
    });
    assert_eq!((wins, registry.ops().len()), (1, 2));
}

#[test]
fn ops_with_the_same_arguments_keep_their_own_names_and_defaults() {
    let mut batch = Batch::new("test");
    for (name, k) in [("a", 1), ("b", 1), ("c", 2)] {
        let signature = format!("t::{name}(x: f32[k], *, k: int = {k}) -> (y: f32[k - 2])");
        batch
            .kernel(&signature, DeviceKind::CPU, |_| Ok(()))
            .unwrap();
    }
    let registry = Registry::new();
    registry.register(batch).unwrap();
    let call = |name, len| {
        registry
            .call(name)
            .unwrap()
            .input(&crate::zeros(&[len]))
            .run()
    };
    call("t::c", 2).unwrap();
    for (name, len) in [("t::a", 2), ("t::b", 2), ("t::b", 1)] {
        let error = call(name, len).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("cannot call {name}:")),
            "{error}"
        );
    }
}
