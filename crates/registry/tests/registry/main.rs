//! The registry, through its public API.

mod bools;
mod checks;
mod devices;
mod kernels;
mod model;
mod registration;

use opdock_registry::{Batch, DeviceKind, Error, Mismatch, Op, Registry};
use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;

/// An op on the CPU whose kernel does nothing.
fn idle(signature: &str) -> Op {
    let mut batch = Batch::new("test");
    batch
        .kernel(signature, DeviceKind::CPU, |_| Ok(()))
        .unwrap();
    only_op(Registry::new(), batch)
}

fn only_op(registry: Registry, batch: Batch) -> Op {
    registry.register(batch).unwrap();
    registry.ops().remove(0)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, kind: Mismatch, text: &str) {
    match result {
        Err(Error::Argument {
            mismatch, message, ..
        }) => assert_eq!((mismatch, &*message), (kind, text)),
        other => panic!("expected {kind:?}, got {other:?}"),
    }
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases,
        failure_persistence: None,
        ..Default::default()
    }
}
