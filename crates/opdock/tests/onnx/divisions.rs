//! Integer divisions, which the backend computes itself unless ONNX Runtime may fold them.

use std::sync::atomic::Ordering::SeqCst;

use opdock::tensor::Element;
use opdock::{DType, Tensor};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

use super::signatures::{compile, refusal, scaled, with_scale};
use crate::every_backend::steps::{apply, assert_says, binary, load, scalar, vector};
use crate::{backend_tests, runtime};

/// A node's op and attributes, and what it computes.
type Operation = (
    &'static str,
    &'static [(&'static str, Attr<'static>)],
    fn(i128, i128) -> i128,
);

const OPERATIONS: [Operation; 3] = [
    ("Div", &[], |a, b| a / b),
    ("Mod", &[], |a, b| (a % b + b) % b),
    ("Mod", &[("fmod", Attr::Int(1))], |a, b| a % b),
];

/// The shapes of a dividend, a divisor and their result.
const SHAPES: [[&[usize]; 3]; 9] = [
    [&[], &[], &[]],
    [&[2, 3], &[], &[2, 3]],
    [&[1], &[2, 3], &[2, 3]],
    [&[2, 3], &[2, 3], &[2, 3]],
    [&[2, 3], &[3], &[2, 3]],
    [&[7, 1], &[1, 5], &[7, 5]],
    [&[4, 1], &[2, 1, 3], &[2, 4, 3]],
    [&[2, 1, 3, 1], &[1, 1, 1, 2], &[2, 1, 3, 2]],
    [&[0, 1], &[3], &[0, 3]],
];

/// Which element of a tensor of `shape` is broadcast to the element `at` of `result`.
fn source(mut at: usize, shape: &[usize], result: &[usize]) -> usize {
    let (mut index, mut stride) = (0, 1);
    for (size, whole) in shape.iter().rev().zip(result.iter().rev()) {
        index += at % whole % size * stride;
        (at, stride) = (at / whole, stride * size);
    }
    index
}

fn check<T: Element + Into<i128>>(element: Type, dividends: [T; 7], divisors: [T; 5]) {
    let tensor = |values: &[T], shape: &[usize]| {
        let values = values.iter().copied().cycle();
        Tensor::new(values.take(shape.iter().product()).collect(), shape).unwrap()
    };
    for ((op, attrs, compute), [left, right, result]) in OPERATIONS
        .into_iter()
        .flat_map(|operation| SHAPES.map(|shapes| (operation, shapes)))
    {
        let model = ModelBuilder::new()
            .input("a", element, &vec![-1; left.len()])
            .input("b", element, &vec![-1; right.len()])
            .node(op, &["a", "b"], &["y"], attrs);
        let (a, b) = (tensor(&dividends, left), tensor(&divisors, right));
        let outputs = load(model.output("y", element))
            .run(&[("a", &a), ("b", &b)])
            .unwrap();
        assert_eq!(outputs["y"].shape(), result);
        for (at, &found) in outputs["y"].as_slice::<T>().unwrap().iter().enumerate() {
            let a = dividends[source(at, left, result) % 7].into();
            let b = divisors[source(at, right, result) % 5].into();
            assert_eq!(found.into(), compute(a, b), "{op} {attrs:?} of {a} and {b}");
        }
    }
}

backend_tests!(
    fn every_operation_is_exact_and_broadcasts() {
        check(
            Type::I64,
            [7, -7, 0, i64::MAX, -i64::MAX, 1 << 60 | 1, -6],
            [3, -2, -1, i64::MIN, i64::MAX],
        );
        check(
            Type::I32,
            [7, -7, 0, i32::MAX, i32::MIN, 1, -6],
            [3, -2, 1, i32::MIN, i32::MAX],
        );
        check(
            Type::I16,
            [7, -7, 0, i16::MAX, i16::MIN, 1, -6],
            [3, -2, 1, i16::MIN, i16::MAX],
        );
        check(Type::U8, [7u8, 200, 0, 255, 128, 1, 6], [3, 2, 1, 128, 255]);
    }

    fn only_a_pair_that_meets_overflows_and_a_narrow_type_wraps() {
        let model = load(binary("Div", Type::I32));
        let run = |a: &[i32], b: &[i32]| model.run(&[("a", &vector(a)), ("b", &vector(b))]);
        let outputs = run(&[i32::MIN, 4], &[2, -1]).unwrap();
        assert_eq!(outputs["y"].to_vec::<i32>().unwrap(), [i32::MIN / 2, -4]);
        assert_says(
            run(&[4, i32::MIN], &[-1]).unwrap_err(),
            "divides the smallest i32 by -1",
        );

        let (a, b) = (vector(&[i16::MIN]), vector(&[-1i16]));
        let outputs = load(binary("Div", Type::I16))
            .run(&[("a", &a), ("b", &b)])
            .unwrap();
        assert_eq!(outputs["y"].to_vec::<i16>().unwrap(), [i16::MIN]);
    }

    fn shapes_that_do_not_broadcast_name_the_models_node() {
        let (a, b) = (vector(&[1i64, 2, 3]), vector(&[1i64, 2]));
        let error = load(binary("Div", Type::I64))
            .run(&[("a", &a), ("b", &b)])
            .unwrap_err();
        assert_says(
            &error,
            "the Div node that makes \"y\" cannot broadcast the shapes [3] and [2]",
        );
        assert!(!error.to_string().contains("opdock"), "{error}");
    }

    fn a_malformed_division_is_refused() {
        let inputs = |other| {
            ModelBuilder::new()
                .input("a", Type::I64, &[1])
                .input("b", other, &[1])
        };
        for model in [
            inputs(Type::I32).node("Div", &["a", "b"], &["y"], &[]),
            inputs(Type::I64).node("Div", &["a", "b", "b"], &["y"], &[]),
            inputs(Type::I64).node("Div", &["a", "b"], &["y"], &[("fmod", Attr::Int(1))]),
        ] {
            assert_says(refusal(&runtime(), model.output("y", Type::I64)), "Div");
        }
    }

    // A node is prepared at the load only if its `w` has been folded by then.
    fn the_engine_still_infers_and_folds_through_a_division() {
        let sizes = ModelBuilder::new()
            .input("a", Type::I64, &[6])
            .node("Shape", &["a"], &["six"], &[])
            .node("Shape", &["x"], &["one"], &[]);
        let by_size = sizes.clone().node("Div", &["six", "one"], &["w"], &[]);
        let by_data = sizes.clone().node("Div", &["a", "x"], &["q"], &[]);
        let by_scalar =
            sizes
                .node("Size", &["x"], &["n"], &[])
                .node("Mod", &["a", "n"], &["q"], &[]);
        let shape = |model: ModelBuilder| model.node("Shape", &["q"], &["w"], &[]);
        for model in [by_size, shape(by_data), shape(by_scalar)] {
            let (runtime, prepares) = with_scale();
            let model = compile(&runtime, scaled(model));
            assert_eq!(prepares.load(SeqCst), 1);
            let outputs = model.run(&[("a", &vector(&[1i64; 6])), ("x", &vector(&[2i64]))]);
            assert_eq!(outputs.unwrap()["y"].to_vec::<i64>().unwrap(), [12]);
        }
    }

    fn an_unknown_rank_or_size_is_not_taken_for_a_known_one() {
        let model = ModelBuilder::new()
            .input("x", Type::I64, &[-1])
            .ints("ones", &[6], &[1; 6])
            .ints("minus", &[1], &[-1])
            .node("Reshape", &["ones", "x"], &["any"], &[])
            .node("Div", &["any", "minus"], &["q"], &[])
            .node("Shape", &["q"], &["y"], &[]);
        let model = load(model.output("y", Type::I64));
        assert_eq!(apply::<i64>(&model, &vector(&[2i64, 3])), [2, 3]);

        // No two of these results may share a buffer.
        let model = ModelBuilder::new()
            .input("a", Type::I64, &[1, -1])
            .input("b", Type::I64, &[1, -1])
            .input("by", Type::I64, &[])
            .node("Div", &["a", "by"], &["p"], &[])
            .node("ReduceSum", &["p"], &["sum"], &[])
            .node("Div", &["b", "sum"], &["q"], &[])
            .node("Neg", &["q"], &["y"], &[]);
        let (a, b) = (
            Tensor::new(vec![4i64], &[1, 1]),
            Tensor::new(vec![8i64; 64], &[1, 64]),
        );
        let outputs = load(model.untyped_output("y"))
            .run(&[
                ("a", &a.unwrap()),
                ("b", &b.unwrap()),
                ("by", &scalar(2i64)),
            ])
            .unwrap();
        assert_eq!(outputs["y"].to_vec::<i64>().unwrap(), [-4; 64]);
    }

    fn a_division_of_sizes_is_guarded_too() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[-1])
            .ints("twelve", &[1], &[12])
            .node("Shape", &["x"], &["size"], &[])
            .node("Div", &["twelve", "size"], &["y"], &[]);
        let model = load(model.output("y", Type::I64));
        let x = |size| Tensor::zeros(DType::F32, &[size]).unwrap();
        assert_eq!(apply::<i64>(&model, &x(4)), [3]);
        assert_says(
            model.run(&[("x", &x(0))]).unwrap_err(),
            "the Div node that makes \"y\" divides an integer by 0",
        );
    }
);
