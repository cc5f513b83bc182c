//! Lists, optional outputs and attributes, chosen types, scratch, host tensors and later versions.

use std::sync::Arc;

use opdock_registry::{Batch, DType, DeviceId, DeviceKind, Error, Mismatch, Registry, Tensor};

use crate::devices::{Gpus, typed_on};
use crate::{assert_refused, idle, only_op, op_with, zeros};

fn shapes(tensors: &[Tensor]) -> Vec<&[usize]> {
    tensors.iter().map(|tensor| tensor.shape()).collect()
}

#[test]
fn the_tensors_of_a_list_share_its_letters() {
    let op = op_with(
        "t::f(xs: [f32[_, d]; n]) -> (ys: [f32[d]; n + 1])",
        |args| {
            let rows = args
                .input_list("xs")?
                .iter()
                .map(|x| x.shape()[0])
                .sum::<usize>();
            for y in args.output_list("ys")? {
                y.into_slice::<f32>()?.fill(rows as f32);
            }
            Ok(())
        },
    );
    let [a, b, wide] = [&[1, 2], &[4, 2], &[1, 3]].map(|shape| zeros(shape));
    let ys = op.call().input_list([&*a, &*b]).run().unwrap();
    assert_eq!(shapes(&ys), [[2]; 3]);
    assert_eq!(ys[2].as_slice::<f32>().unwrap(), [5.0; 2]);

    assert_refused(
        op.call().input_list([&*a, &*wide]).run(),
        Mismatch::Shape,
        "xs[1] has size 3 in dimension 1, but d = 2 (from xs[0], dimension 1)",
    );
    assert_refused(
        op.call().input(&a).run(),
        Mismatch::Type,
        "xs is a list, but one tensor was given",
    );
    assert_refused(
        op.call().input_list([]).run(),
        Mismatch::Missing,
        "input xs is missing, or is an empty list",
    );
}

#[test]
fn a_list_that_would_exhaust_memory_is_refused_at_once() {
    let op = idle("t::f(*, n: int) -> (ys: [f32[]; n])");
    assert_refused(
        op.call().attr("n", 1i64 << 40).run(),
        Mismatch::Shape,
        "output ys would be a list of 1099511627776, but the limit is 1048576",
    );
}

#[test]
fn an_optional_output_is_made_only_if_it_is_wanted_or_supplied() {
    let op = op_with("t::f(x: f32[n]) -> (y: f32[n], count?: f32[])", |args| {
        let has_count = args.has("count");
        args.output("y")?.into_slice::<f32>()?[0] = has_count.into();
        Ok(())
    });
    let x = zeros(&[2]);
    let seen = |made: Vec<Tensor>| (made.len(), made[0].as_slice::<f32>().unwrap()[0]);
    assert_eq!(seen(op.call().input(&x).run().unwrap()), (1, 0.0));
    assert_eq!(
        seen(op.call().input(&x).want("count").run().unwrap()),
        (2, 1.0)
    );
    let mut count = zeros(&[]);
    let made = op.call().input(&x).skip_output().output(&mut count).run();
    assert_eq!(seen(made.unwrap()), (1, 1.0));
    assert_refused(
        op.call().input(&x).want("cuont").run(),
        Mismatch::Count,
        "it has no output cuont; its outputs are (y, count)",
    );
}

#[test]
fn an_op_can_have_the_most_attributes_that_a_signature_allows_in_any_order() {
    let names: Vec<_> = (0..64)
        .map(|index| format!("a_long_attribute_{index}"))
        .collect();
    let declared: Vec<_> = names.iter().map(|name| format!("{name}?: int")).collect();
    let signature = format!("t::f(*, {}) -> (y: i64[64])", declared.join(", "));
    let op = op_with(&signature, |args| {
        let y = args.output("y")?.into_slice::<i64>()?;
        for (y, attr) in y.iter_mut().zip(args.signature().attrs()) {
            *y = args.attr::<Option<i64>>(attr.name())?.unwrap_or(-1);
        }
        Ok(())
    });
    let mut call = op.call();
    for index in (1..64).rev() {
        call.attr(&names[index], index as i64);
    }
    let expected: Vec<i64> = [-1].into_iter().chain(1..64).collect();
    assert_eq!(call.run_one().unwrap().as_slice::<i64>().unwrap(), expected);
}

#[test]
fn the_caller_picks_a_type_by_name_or_by_supplying_the_output() {
    let op = idle("t::f<O: f16 | f32>(x: f32[n], *, dtype: O = f16) -> (y: O[n])");
    let (x, mut y) = (zeros(&[2]), zeros(&[2]));
    assert_eq!(op.call().input(&x).run_one().unwrap().dtype(), DType::F16);
    let chosen = op.call().input(&x).attr("dtype", "f32").run_one();
    assert_eq!(chosen.unwrap().dtype(), DType::F32);
    op.call().input(&x).output(&mut y).run().unwrap();
    assert_refused(
        op.call().input(&x).attr("dtype", "i8").run(),
        Mismatch::Type,
        "attribute dtype is \"i8\", but must be f16 or f32",
    );
    assert_refused(
        op.call()
            .input(&x)
            .attr("dtype", "f16")
            .output(&mut y)
            .run(),
        Mismatch::Type,
        "attribute dtype is f16, but O = f32 (from y)",
    );
}

#[test]
fn scratch_is_allocated_or_supplied_and_never_returned() {
    let op = op_with(
        "t::f(x: f32[n]) -> (y: f32[n], scratch t: f32[2 * n])",
        |args| {
            args.output("t")?.into_slice::<f32>()?.fill(7.0);
            Ok(())
        },
    );
    let (x, mut t) = (zeros(&[2]), zeros(&[4]));
    assert_eq!(shapes(&op.call().input(&x).run().unwrap()), [[2]]);
    let planned = op.call().input(&x).shapes().unwrap();
    assert_eq!(planned, [Some(vec![2]), Some(vec![4])]);
    op.call().input(&x).scratch(&mut t).run_one().unwrap();
    assert_eq!(t.as_slice::<f32>().unwrap(), [7.0; 4]);
}

#[test]
fn an_output_that_the_kernel_sizes_can_be_supplied() {
    let op = op_with("t::f(*, n: int) -> (y: f32[?])", |args| {
        let n = args.attr::<i64>("n")? as usize;
        args.allocate("y", &[n])?.into_slice::<f32>()?.fill(1.0);
        Ok(())
    });
    let mut y = zeros(&[3]);
    assert_eq!(
        op.call().attr("n", 2).output(&mut y).run_into().unwrap(),
        [[2]]
    );
    assert_eq!(y.as_slice::<f32>().unwrap(), [1.0, 1.0, 0.0]);
    op.call().attr("n", 3).output(&mut y).run().unwrap();
    assert_refused(
        op.call().attr("n", 2).output(&mut y).run(),
        Mismatch::Shape,
        "y has shape [3], but the kernel needs [2]; `run_into` takes a buffer that is larger than needed",
    );
    assert_refused(
        op.call().attr("n", 4).output(&mut y).run_into(),
        Mismatch::Shape,
        "y has shape [3], but the kernel needs [4]",
    );
}

#[test]
fn a_host_tensor_stays_on_the_cpu_in_a_call_on_a_gpu() {
    let mut batch = Batch::new("test");
    let signature = "t::f(host lens: f32[n], x: f32[n]) -> (y: f32[n], host total: f32[])";
    batch
        .kernel(signature, DeviceKind::CUDA, |_| Ok(()))
        .unwrap();
    let op = only_op(Registry::with_allocator(Arc::new(Gpus)), batch);
    let gpu = DeviceId::new(DeviceKind::CUDA, 1);
    let (lens, x) = (zeros(&[2]), typed_on(gpu, DType::F32, &[2]));
    let made = op.call().input(&lens).input(&x).run().unwrap();
    assert_eq!([made[0].device(), made[1].device()], [gpu, DeviceId::CPU]);
    assert_refused(
        op.call().input(&x).input(&x).run(),
        Mismatch::Device,
        "lens is on cuda:1, but it is a `host` tensor, and must be on the CPU",
    );
}

#[test]
fn a_later_version_may_only_append_what_callers_can_leave_out() {
    let beside_the_first = |later: &str| {
        let mut batch = Batch::new("test");
        batch.kernel("t::f(x: f32[n]) -> (y: f32[n])", DeviceKind::CUDA, |_| {
            Ok(())
        })?;
        batch.kernel(later, DeviceKind::CPU, |_| Ok(()))?;
        let registry = Registry::new();
        registry.register(batch)?;
        registry.call("t::f")?.input(&zeros(&[2])).run_one()
    };
    beside_the_first("t::f(x: f32[n], b?: f32[n], *, k: int = 1) -> (y: f32[n], z?: f32[])")
        .unwrap();
    for later in [
        "t::f(x: f32[n], b: f32[n]) -> (y: f32[n])",
        "t::f(x: f32[n], *, k: int) -> (y: f32[n])",
        "t::f(x: f32[n]) -> (y: f32[n], z: f32[])",
    ] {
        let result = beside_the_first(later);
        assert!(
            matches!(result, Err(Error::SignatureConflict { .. })),
            "{later}"
        );
    }
}

#[test]
fn an_earlier_kernel_serves_a_later_caller_that_uses_nothing_new() {
    let mut batch = Batch::new("test");
    let later = "t::f(x: f32[n], b?: f32[n], *, j: int, cap?: float, k: float = 1) -> (y: f32[n], z?: f32[])";
    batch.kernel(later, DeviceKind::CUDA, |_| Ok(())).unwrap();
    let earlier = "t::f(x: f32[n], *, j: int) -> (y: f32[n])";
    batch.kernel(earlier, DeviceKind::CPU, |_| Ok(())).unwrap();
    let (op, x) = (only_op(Registry::new(), batch), zeros(&[2]));
    let run = |b, k: i64| {
        let mut call = op.call();
        call.input(&x).optional_input(b).attr("j", 5).attr("k", k);
        call.skip_output().skip_output().run_one()
    };
    run(None, 1).unwrap();
    assert_refused(
        run(None, 2),
        Mismatch::UnknownAttr,
        "its kernel for cpu is of an earlier version, which has no attribute k",
    );
    assert_refused(
        run(Some(&x), 1),
        Mismatch::Count,
        "too many inputs: 2 given, but it has 1 (x)",
    );
}
