//! A plugin that holds one of the host's ops, and lends it the memory for its outputs.
#![allow(unsafe_code, reason = "lends memory")]

use std::cell::RefCell;

use opdock::{DType, DeviceId, DeviceKind, Runtime, Tensor, TensorRef, View};
use opdock_plugin::schema::Value;
use opdock_plugin::{Arguments, Context, Deferred, HeldOp, HostOps, Result, StreamRef, Uninit, op};

#[op(
    "k::tile(x: i64[n], add?: i64[n], *, times: int, label: string) -> (y: i64[n * times], untouched: u8[n])"
)]
fn tile(
    x: &[i64],
    add: Option<&[i64]>,
    n: usize,
    _times: i64,
    label: &str,
    y: &mut [i64],
    _untouched: &mut [u8],
) {
    for (at, y) in y.iter_mut().enumerate() {
        *y = x[at % n] + add.map_or(0, |add| add[at % n]) + label.len() as i64;
    }
}

#[op("k::mixed(x: i64[n]) -> (some: i64[?], any: bool[], count?: i64[])")]
fn mixed(
    x: &[i64],
    some: Deferred<i64>,
    any: &mut [bool],
    count: Option<&mut [i64]>,
) -> Result<()> {
    some.allocate(&[1])?[0] = x[0];
    any[0] = x.iter().any(|&x| x != 0);
    count
        .into_iter()
        .for_each(|count| count[0] = x.len() as i64);
    Ok(())
}

fn read_factor(args: &Arguments<'_>) -> Result<i64> {
    Ok(args.input("w")?.as_slice::<i64>()?[0])
}

#[op("k::scale(const w: i64[m], x: i64[n]) -> (y: i64[n])", prepare = read_factor)]
fn scale(state: &i64, x: &[i64], m: usize, mut y: Uninit<i64>) {
    y.append(x.iter().map(|x| x * state + m as i64));
}

fn is_small(args: &Arguments<'_>) -> Result<()> {
    match args.input("x")?.len() {
        ..=2 => Ok(()),
        _ => Err("x is too long".into()),
    }
}

#[op("k::fussy(x: i64[n]) -> (y: i64[n])", check = is_small)]
fn fussy(x: &[i64], y: &mut [i64]) {
    y.copy_from_slice(x);
}

thread_local!(static BODY: RefCell<fn(HostOps<'_>)> = RefCell::new(|_| {}));

#[op("k::enter() -> ()")]
fn enter(context: &Context) {
    BODY.with_borrow(|body| body(context.ops()));
}

opdock_plugin::plugin! { name: "held", ops: [fussy, tile, mixed, scale, enter] }

fn in_a_plugin(body: fn(HostOps<'_>)) {
    let runtime = Runtime::new().unwrap();
    runtime.link(PLUGIN).unwrap();
    BODY.set(body);
    runtime.call("k::enter").unwrap().run().unwrap();
}

fn hold_tile(ops: HostOps<'_>) -> HeldOp<'_> {
    let attrs = [
        ("label", Value::String("abc".into())),
        ("times", Value::Int(2)),
    ];
    let op = ops.find("k::tile", DeviceKind::CPU).unwrap();
    op.hold(DeviceId::CPU, &attrs).unwrap()
}

/// Each output in order, with whether it was lent. Lent memory is dirty, and `offset` from aligned.
fn run(
    op: &HeldOp<'_>,
    inputs: &[Option<&TensorRef>],
    offset: usize,
) -> Result<Vec<(bool, Tensor)>> {
    let mut lent = Vec::new();
    let lend = |index, dtype: DType, shape: &[usize]| {
        let mut memory = Tensor::zeros(DType::U8, &[dtype.byte_len(shape)? + offset])?;
        memory.as_bytes_mut()?.fill(0xff);
        let data = memory.as_dlpack().data.wrapping_byte_add(offset);
        lent.push((index, memory, dtype, shape.to_vec()));
        Ok(data)
    };
    let input = |index: usize| Ok(inputs[index].map(TensorRef::raw_parts));
    // SAFETY: the inputs are borrowed, and each output's memory is new and large enough.
    let made = unsafe { op.run(StreamRef::null(DeviceId::CPU), inputs.len(), input, lend) }?;
    let mut all: Vec<_> = made
        .into_iter()
        .map(|(index, made)| (index, (false, made)))
        .collect();
    for (index, memory, dtype, shape) in lent {
        all.push((
            index,
            (true, Tensor::from_bytes(memory.as_bytes()?, dtype, &shape)?),
        ));
    }
    all.sort_by_key(|output| output.0);
    Ok(all.into_iter().map(|output| output.1).collect())
}

fn vector(values: impl IntoIterator<Item = i64>) -> Tensor {
    let values: Vec<_> = values.into_iter().collect();
    let shape = [values.len()];
    Tensor::new(values, &shape).unwrap()
}

#[test]
fn outputs_go_into_the_lent_memory_which_starts_zeroed() {
    in_a_plugin(|ops| {
        let op = hold_tile(ops);
        for (round, n) in (0..3).flat_map(|round| [2, 2, 0, 1, 3, 4, 5, 6].map(|n| (round, n))) {
            let (x, add) = (vector(round..round + n), vector((0..n).map(|_| 100)));
            for (add, added) in [(None, 3), (Some(&*add), 103)] {
                let outputs = run(&op, &[Some(&x), add], 0).unwrap();
                let [(true, y), (true, untouched)] = &outputs[..] else {
                    panic!("{outputs:?}");
                };
                let once: Vec<_> = (round + added..round + added + n).collect();
                assert_eq!(y.as_slice::<i64>().unwrap(), once.repeat(2));
                assert_eq!(untouched.as_slice::<u8>().unwrap(), vec![0; n as usize]);
            }
        }
    });
}

#[test]
fn an_output_that_the_kernel_shapes_is_returned_among_those_that_are_lent() {
    in_a_plugin(|ops| {
        let op = ops
            .find("k::mixed", DeviceKind::CPU)
            .unwrap()
            .with_outputs(3);
        let op = op.hold(DeviceId::CPU, &[]).unwrap();
        for first in [7, 8] {
            let outputs = run(&op, &[Some(&vector([first, 0]))], 0).unwrap();
            let [(false, some), (true, any), (true, count)] = &outputs[..] else {
                panic!("{outputs:?}");
            };
            assert_eq!(some.as_slice::<i64>().unwrap(), [first]);
            assert_eq!(any.as_slice::<bool>().unwrap(), [true]);
            assert_eq!(count.as_slice::<i64>().unwrap(), [2]);
        }
    });
}

#[test]
fn a_prepared_op_keeps_its_state_and_the_sizes_of_its_const_input() {
    in_a_plugin(|ops| {
        let (op, stream) = (
            ops.find("k::scale", DeviceKind::CPU),
            StreamRef::null(DeviceId::CPU),
        );
        let op = op
            .unwrap()
            .prepare(stream, &[Some(&vector([10, 0, 0]))], &[]);
        let op = op.and_then(|op| op.hold(DeviceId::CPU, &[])).unwrap();
        for first in 0..3 {
            let outputs = run(&op, &[Some(&vector([first, 5]))], 0).unwrap();
            assert_eq!(
                outputs[0].1.as_slice::<i64>().unwrap(),
                [first * 10 + 3, 53]
            );
        }
    });
}

#[test]
fn a_mistake_is_refused_also_after_calls_that_fitted() {
    in_a_plugin(|ops| {
        let (op, x, base) = (hold_tile(ops), vector([1, 2]), vector(0..4));
        let (floats, matrix) = (
            Tensor::zeros(DType::F64, &[2]).unwrap(),
            x.reshaped(&[2, 1]).unwrap(),
        );
        let misaligned =
            View::from_bytes(&base.as_bytes().unwrap()[1..17], DType::I64, &[2]).unwrap();
        let strided = View::strided(&base, 0, &[2], &[2]).unwrap();
        let cases: [(&[Option<&TensorRef>], usize, &str); 9] = [
            (&[Some(&x), Some(&base)], 0, "n = 2"),
            (&[Some(&x), Some(&floats)], 0, "f64"),
            (&[Some(&x), Some(&matrix)], 0, "[2, 1]"),
            (&[Some(&x), Some(&misaligned)], 0, "aligned"),
            (&[Some(&x), Some(&strided)], 0, "contiguous"),
            (&[None, Some(&x)], 0, " x "),
            (&[Some(&*x); 3], 0, "too many inputs"),
            (&[Some(&*x); 33], 0, "at most 32 inputs"),
            (&[Some(&*x); 2], 1, "not aligned"),
        ];
        for _ in 0..2 {
            for (inputs, offset, expected) in cases {
                let error = run(&op, inputs, offset).unwrap_err();
                assert!(error.message().contains(expected), "{expected}: {error}");
            }
            let (stream, input) = (StreamRef::null(DeviceId::CPU), |_| Ok(Some(x.raw_parts())));
            // SAFETY: the inputs are borrowed, and nothing is lent.
            let error =
                unsafe { op.run(stream, 2, input, |_, _, _| Err("the arena is full".into())) };
            assert!(error.unwrap_err().message().contains("the arena is full"));
            run(&op, &[Some(&x), Some(&x)], 0).unwrap();
        }
    });
}

#[test]
fn nothing_is_lent_ahead_of_a_kernels_own_check_but_an_empty_input_is_no_obstacle() {
    in_a_plugin(|ops| {
        let fussy = ops.find("k::fussy", DeviceKind::CPU).unwrap();
        let fussy = fussy.hold(DeviceId::CPU, &[]).unwrap();
        let outputs = run(&fussy, &[Some(&vector([4, 5]))], 0).unwrap();
        assert_eq!(
            (outputs[0].0, outputs[0].1.to_vec::<i64>().unwrap()),
            (false, vec![4, 5])
        );
        assert!(run(&fussy, &[Some(&vector([4, 5, 6]))], 0).is_err());

        let outputs = run(&hold_tile(ops), &[Some(&vector([])), None], 0).unwrap();
        assert!(
            outputs
                .iter()
                .all(|(is_lent, output)| *is_lent && output.is_empty())
        );
    });
}
