//! The registry, through its public API.

mod arithmetic;
mod bools;
mod checks;
mod devices;
mod forms;
mod kernels;
mod model;
mod plain_check;
mod pool;
mod prepared;
mod registration;

use opdock_registry::{
    Args, Batch, BoxError, DType, DeviceKind, Error, Mismatch, Op, Registry, Tensor,
};
use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;

/// An op on the CPU whose kernel does nothing.
fn idle(signature: &str) -> Op {
    op_with(signature, |_| Ok(()))
}

/// An op on the CPU with this kernel.
fn op_with(
    signature: &str,
    run: impl Fn(&mut Args<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Op {
    let mut batch = Batch::new("test");
    batch.kernel(signature, DeviceKind::CPU, run).unwrap();
    only_op(Registry::new(), batch)
}

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(DType::F32, shape).unwrap()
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
