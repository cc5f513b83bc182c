//! Calls of ops with real signatures by a held handle, against TVM FFI making the same checks by hand.

use std::hint::black_box;

use anyhow::Result;
use opdock::tensor::{Element, RawParts};
use opdock::{DType, DeviceId, Op, Tensor, View, ViewMut};

use crate::cxx::TvmFfi;
use crate::libraries::runtime_with;
use crate::pair::{Pair, Side, time};

/// Calls an op a number of times. Returns the seconds, and the first element of the output.
type Repeat = fn(&Op, u64) -> (f64, f32);

pub(super) fn pairs() -> Result<Vec<Pair>> {
    let (tvm, runtime) = (TvmFfi::with(&[])?, runtime_with("bench_plugin")?);
    let rows: [(_, _, Repeat, _, _); _] = [
        ("norm-like", "norm", norm, "peer_norm", Some(1.0)),
        (
            "attention-like",
            "attention",
            attention,
            "peer_attention",
            Some(1.0),
        ),
        ("with arithmetic", "gated", gated, "peer_gated", Some(1.0)),
        (
            "tensors described anew",
            "norm",
            described,
            "peer_norm_described",
            Some(1.5),
        ),
        (
            "output allocated",
            "norm",
            allocated,
            "peer_norm_allocated",
            Some(1.5),
        ),
        (
            "tensors from raw pointers",
            "norm",
            from_raw,
            "peer_norm",
            None,
        ),
    ];
    let pair = |(work, op, repeat, peer, target): (&str, &str, Repeat, &str, Option<f64>)| {
        let op = runtime.op(&format!("bench::{op}"))?;
        let ours = Side::new("opdock", move |count| {
            let (seconds, first) = repeat(&op, count);
            assert_eq!(first, 2.0);
            seconds
        });
        Ok(Pair::new(work, ours, tvm.held(peer)?).at_most(target))
    };
    rows.into_iter().map(pair).collect()
}

fn ones<T: Element + From<i8>>(shape: &[usize]) -> Tensor {
    Tensor::new(vec![T::from(1); shape.iter().product()], shape).unwrap()
}

fn first(tensor: &Tensor) -> f32 {
    tensor.as_slice().unwrap()[0]
}

fn norm_tensors() -> [Tensor; 4] {
    [&[2, 3, 8][..], &[8], &[8], &[2, 3, 8]].map(ones::<f32>)
}

fn norm(op: &Op, count: u64) -> (f64, f32) {
    repeat_norm(op, count, norm_tensors())
}

/// As a framework's memory is, which opdock must check for overlap. Other tensors cannot overlap.
fn from_raw(op: &Op, count: u64) -> (f64, f32) {
    let tensors = norm_tensors().map(|owner| {
        let (data, shape) = (owner.raw_parts().data, owner.shape().to_vec());
        // SAFETY: `owner` has this memory, and is only dropped.
        unsafe {
            Tensor::from_raw(
                RawParts::new(data, DType::F32, DeviceId::CPU, &shape),
                owner,
            )
        }
        .unwrap()
    });
    repeat_norm(op, count, tensors)
}

#[inline(never)]
fn repeat_norm(op: &Op, count: u64, [x, weight, bias, mut y]: [Tensor; 4]) -> (f64, f32) {
    let seconds = time(count, || {
        let (op, x, weight, bias, eps, y) = black_box((op, &x, &weight, &bias, 0.0, &mut y));
        let mut call = op.call();
        call.input(x).input(weight).input(bias);
        call.attr("eps", eps).output(y).run().unwrap();
    });
    (seconds, first(&y))
}

fn described(op: &Op, count: u64) -> (f64, f32) {
    let (x, mut y) = (([1.0f32; 48], [2, 3, 8]), ([1.0f32; 48], [2, 3, 8]));
    let (weight, bias) = (([1.0f32; 8], [8]), ([1.0f32; 8], [8]));
    let seconds = time(count, || {
        let (op, x, weight, bias, eps, y) = black_box((
            op,
            (&x.0[..], &x.1),
            (&weight.0[..], &weight.1),
            (&bias.0[..], &bias.1),
            0.0,
            (&mut y.0[..], &y.1),
        ));
        let x = View::new(x.0, x.1).unwrap();
        let weight = View::new(weight.0, weight.1).unwrap();
        let bias = View::new(bias.0, bias.1).unwrap();
        let mut y = ViewMut::new(y.0, y.1).unwrap();
        let mut call = op.call();
        call.input(&x).input(&weight).input(&bias);
        call.attr("eps", eps).output(&mut y).run().unwrap();
    });
    (seconds, y.0[0])
}

fn allocated(op: &Op, count: u64) -> (f64, f32) {
    let ([x, weight, bias, _], mut result) = (norm_tensors(), 0.0);
    let seconds = time(count, || {
        let (op, x, weight, bias, eps) = black_box((op, &x, &weight, &bias, 0.0));
        let mut call = op.call();
        call.input(x).input(weight).input(bias);
        result = first(&call.attr("eps", eps).run_one().unwrap());
    });
    (seconds, result)
}

fn attention(op: &Op, count: u64) -> (f64, f32) {
    let [q, k, v, slopes, mut out, mut lse] = [
        &[3, 4, 8][..],
        &[5, 2, 8],
        &[5, 2, 8],
        &[4],
        &[3, 4, 8],
        &[4, 3],
    ]
    .map(ones::<f32>);
    let [q_lens, k_lens] = [&[2][..]; 2].map(ones::<i32>);
    let seconds = time(count, || {
        let inputs = [&q, &k, &v, &q_lens, &k_lens, &slopes];
        let (op, [q, k, v, q_lens, k_lens, slopes], scale, causal, out, lse) =
            black_box((op, inputs, 1.0, true, &mut out, &mut lse));
        let mut call = op.call();
        call.input(q).input(k).input(v);
        call.input(q_lens).input(k_lens).input(slopes);
        call.attr("scale", scale).attr("causal", causal);
        call.output(out).output(lse).run().unwrap();
    });
    (seconds, first(&out))
}

fn gated(op: &Op, count: u64) -> (f64, f32) {
    let [x, scales, mut y] = [&[2, 3, 16][..], &[3], &[2, 3, 8]].map(ones::<f32>);
    let seconds = time(count, || {
        let (op, x, scales, group, y) = black_box((op, &x, &scales, 3, &mut y));
        let mut call = op.call();
        call.input(x).input(scales);
        call.attr("group", group).output(y).run().unwrap();
    });
    (seconds, first(&y))
}
