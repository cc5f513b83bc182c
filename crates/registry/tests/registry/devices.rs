//! Calls on devices other than the CPU.
#![allow(unsafe_code, reason = "makes tensors that claim to be on a device")]

use std::any::Any;
use std::cell::Cell;
use std::sync::Arc;

use opdock_registry::tensor::{RawParts, TensorRef};
use opdock_registry::{
    Allocator, Args, Batch, BoxError, DType, DeviceId, DeviceKind, Kernel, Mismatch, Op, Registry,
    StreamRef, Tensor,
};

use crate::{assert_refused, only_op};

const GPU: DeviceId = DeviceId::new(DeviceKind::CUDA, 1);

fn on(device: DeviceId, shape: &[usize]) -> Tensor {
    typed_on(device, DType::F32, shape)
}

pub(crate) fn typed_on(device: DeviceId, dtype: DType, shape: &[usize]) -> Tensor {
    let mut memory = vec![0u64; shape.iter().product()];
    // SAFETY: the owner holds the elements, and no kernel here touches them.
    unsafe {
        Tensor::from_raw(
            RawParts::new(memory.as_mut_ptr().cast(), dtype, device, shape),
            memory,
        )
    }
    .unwrap()
}

thread_local!(static CURRENT: Cell<Option<DeviceId>> = const { Cell::new(None) });

const DEFAULT_STREAM: usize = 7;

/// Ordinal 2 is broken, ordinal 3 returns tensors that are too small, and 4 cannot be made current.
pub(crate) struct Gpus;

impl Allocator for Gpus {
    fn prepare(&self, device: DeviceId) -> Result<StreamRef<'_>, BoxError> {
        if device.ordinal() == 2 {
            Err("it fell off the bus".into())
        } else {
            // SAFETY: no kernel here uses its stream.
            Ok(unsafe { StreamRef::from_raw(device, DEFAULT_STREAM as _) })
        }
    }

    fn run_on(
        &self,
        stream: StreamRef<'_>,
        _: &mut dyn Iterator<Item = &TensorRef>,
        work: &mut dyn FnMut(),
    ) -> Result<(), BoxError> {
        if stream.device().ordinal() == 4 {
            return Err("it is busy".into());
        }
        let before = CURRENT.replace(Some(stream.device()));
        work();
        CURRENT.set(before);
        Ok(())
    }

    fn allocate(
        &self,
        device: DeviceId,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor, BoxError> {
        Ok(typed_on(
            device,
            dtype,
            if device.ordinal() == 3 { &[1] } else { shape },
        ))
    }
}

fn op() -> Op {
    let mut batch = Batch::new("test");
    let signature = |types| format!("t::f<T: {types}>(a: T[n], b: T[n]) -> (y: T[n])");
    batch
        .kernel(&signature("f32"), DeviceKind::CUDA, |_| Ok(()))
        .unwrap();
    batch
        .kernel(&signature("f32 | f64"), DeviceKind::CPU, |_| {
            Err("ran on the CPU".into())
        })
        .unwrap();
    only_op(Registry::with_allocator(Arc::new(Gpus)), batch)
}

#[test]
fn a_call_runs_and_allocates_where_its_tensors_are() {
    let x = on(GPU, &[4]);
    assert_eq!(
        op().call().input(&x).input(&x).run_one().unwrap().device(),
        GPU
    );
}

#[test]
fn tensors_streams_and_the_named_device_must_agree() {
    let (op, x, host) = (op(), on(GPU, &[4]), on(DeviceId::CPU, &[4]));
    assert_refused(
        op.call().input(&x).input(&host).run(),
        Mismatch::Device,
        "b is on cpu, but the call runs on cuda:1",
    );
    let result = op
        .call()
        .input(&host)
        .input(&x)
        .output(&mut on(DeviceId::CPU, &[4]))
        .run();
    assert_refused(
        result,
        Mismatch::Device,
        "b is on cuda:1, but the call runs on cpu",
    );
    let result = op
        .call()
        .device(GPU)
        .input(&host)
        .input(&host)
        .output(&mut on(DeviceId::CPU, &[4]))
        .run();
    assert_refused(
        result,
        Mismatch::Device,
        "a is on cpu, but the call runs on cuda:1",
    );
    let result = op
        .call()
        .input(&x)
        .input(&x)
        .stream(StreamRef::null(DeviceKind::CUDA.into()))
        .run();
    assert_refused(
        result,
        Mismatch::Device,
        "the stream is on cuda:0, but the call runs on cuda:1",
    );
}

#[test]
fn a_gpu_kernel_never_gets_tensors_of_the_cpu_or_of_another_gpu() {
    let mut batch = Batch::new("test");
    let signature = "t::f(a: f32[n]) -> (y: f32[n])";
    batch
        .kernel(signature, DeviceKind::CUDA, |_| Ok(()))
        .unwrap();
    let op = only_op(Registry::new(), batch);
    let run = |x, y| op.call().input(&on(x, &[4])).output(&mut on(y, &[4])).run();
    assert!(run(GPU, GPU).unwrap().is_empty());
    let error = run(DeviceId::CPU, DeviceId::CPU).unwrap_err().to_string();
    assert_eq!(error, "t::f has no kernel for cpu; it has kernels for cuda");
    for other in [DeviceId::CPU, DeviceKind::CUDA.into()] {
        let message = format!("y is on {other}, but the call runs on cuda:1");
        assert_refused(run(GPU, other), Mismatch::Device, &message);
    }
}

#[test]
fn nothing_falls_back_and_the_error_lists_the_kernels() {
    let x = on(DeviceKind::HIP.into(), &[4]);
    let error = op().call().input(&x).input(&x).run().unwrap_err();
    assert_eq!(
        error.to_string(),
        "t::f has no kernel for hip; it has kernels for cpu, cuda"
    );
}

#[test]
fn kernels_of_one_op_may_accept_different_types() {
    let op = op();
    let accepting: Vec<_> = op
        .kernels()
        .filter(|kernel| kernel.accepts(&[Some(DType::F64)]))
        .map(|kernel| kernel.device())
        .collect();
    assert_eq!(accepting, [DeviceKind::CPU]);
}

#[test]
fn an_unusable_device_and_a_wrong_allocation_stop_the_call() {
    let error = |ordinal| {
        let x = on(DeviceId::new(DeviceKind::CUDA, ordinal), &[4]);
        op().call()
            .input(&x)
            .input(&x)
            .run()
            .unwrap_err()
            .to_string()
    };
    assert_eq!(error(2), "cannot run t::f on cuda:2: it fell off the bus");
    assert_eq!(error(4), "cannot run t::f on cuda:4: it is busy");
    assert!(
        error(3).contains("the allocator gave Tensor(f32[1] on cuda:3)"),
        "{}",
        error(3)
    );
}

#[test]
fn every_function_of_a_kernel_runs_with_its_device_current_and_a_real_stream() {
    thread_local!(static SEEN: Cell<usize> = const { Cell::new(0) });
    fn see(args: Option<&Args<'_>>) {
        assert_eq!(CURRENT.get(), Some(GPU));
        assert!(args.is_none_or(|args| args.stream().as_raw().addr() == DEFAULT_STREAM));
        SEEN.set(SEEN.get() + 1);
    }
    struct State;
    impl Drop for State {
        fn drop(&mut self) {
            see(None);
        }
    }
    struct Staged;
    impl Kernel for Staged {
        fn prepare_state(
            &self,
            args: &Args<'_>,
        ) -> Result<Option<Box<dyn Any + Send + Sync>>, BoxError> {
            see(Some(args));
            Ok(Some(Box::new(State)))
        }
        fn check_args(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
            see(Some(args));
            Ok(())
        }
        fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
            see(Some(args));
            Ok(())
        }
    }
    let mut batch = Batch::new("test");
    let signature = "t::f(const w: f32[n], x: f32[n]) -> (y: f32[n])".parse();
    batch.add(signature.unwrap(), DeviceKind::CUDA, Staged);
    let op = only_op(Registry::with_allocator(Arc::new(Gpus)), batch);
    let (x, mut y) = (on(GPU, &[4]), on(GPU, &[4]));

    let null = StreamRef::null(GPU);
    op.call().input(&x).input(&x).stream(null).run().unwrap();
    assert_eq!(SEEN.take(), 4);
    let prepared = op.call().input(&x).prepare().unwrap();
    let mut bound = prepared.call().input(&x).output(&mut y).bind().unwrap();
    bound.run().unwrap();
    drop(bound);
    drop(prepared);
    assert_eq!((SEEN.take(), CURRENT.get()), (4, None));
}
