//! Values at the edges of their types, and the nodes that guard against those beyond.

use opdock::Tensor;
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

use super::steps::{
    apply, assert_says, binary, cast, load, range, scalar, squared_in_a_branch, squared_in_a_loop,
    unary, vector,
};
use crate::backend_tests;

/// Compares as text, in which NaN equals itself.
#[track_caller]
fn assert_floats(found: Vec<f32>, expected: &[f32]) {
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
}

/// The value of an `f16`'s bits, with the first beyond the finite ones as 2^16.
fn half(bits: u16) -> f32 {
    let (exponent, fraction) = (u32::from(bits >> 10), f32::from(bits & 1023));
    match exponent {
        0 => fraction / 16_777_216.0,
        _ => (1024.0 + fraction) * (1u32 << exponent) as f32 / 33_554_432.0,
    }
}

backend_tests!(
    fn relu_and_clip_keep_nan() {
        let x = vector(&[f32::NAN, f32::NEG_INFINITY, -1.0, 2.0, 7.0]);
        let relu = unary("Relu", Type::F32, Type::F32, &[]);
        assert_floats(apply(&load(relu), &x), &[f32::NAN, 0.0, 0.0, 2.0, 7.0]);

        let clip = |inputs: &[&str]| {
            ModelBuilder::new()
                .input("x", Type::F32, &[-1])
                .floats("low", &[], &[0.5])
                .floats("high", &[], &[6.0])
                .node("Clip", inputs, &["y"], &[])
                .output("y", Type::F32)
        };
        let bounds = [("min", Attr::Float(0.5)), ("max", Attr::Float(6.0))];
        let old = unary("Clip", Type::F32, Type::F32, &bounds).opset(9);
        for (model, expected) in [
            (clip(&["x", "low", "high"]), [f32::NAN, 0.5, 0.5, 2.0, 6.0]),
            (old, [f32::NAN, 0.5, 0.5, 2.0, 6.0]),
            (clip(&["x", "low"]), [f32::NAN, 0.5, 0.5, 2.0, 7.0]),
            (
                clip(&["x", "", "high"]),
                [f32::NAN, f32::MIN, -1.0, 2.0, 6.0],
            ),
        ] {
            assert_floats(apply(&load(model), &x), &expected);
        }
    }

    fn a_cast_to_f16_rounds_to_the_nearest_and_a_tie_to_even() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[-1])
            .node("Cast", &["x"], &["half"], &cast(Type::F16))
            .node("Cast", &["half"], &["y"], &cast(Type::F32))
            .output("y", Type::F32);
        let model = load(model);

        let mut cases = vec![(1e9, f32::INFINITY), (f32::INFINITY, f32::INFINITY)];
        for bits in 0..0x7c00 {
            let (low, next) = (half(bits), half(bits + 1));
            let high = if bits == 0x7bff { f32::INFINITY } else { next };
            let (tie, even) = (low.midpoint(next), if bits % 2 == 0 { low } else { high });
            cases.extend([
                (low, low),
                (tie.next_down(), low),
                (tie, even),
                (tie.next_up(), high),
            ]);
        }
        for sign in [1.0f32, -1.0] {
            let x: Vec<_> = cases.iter().map(|(x, _)| sign * x).collect();
            for (y, (x, expected)) in apply::<f32>(&model, &vector(&x)).iter().zip(&cases) {
                assert_eq!(y.to_bits(), (sign * expected).to_bits(), "{}", sign * x);
            }
        }
        assert_floats(apply(&model, &vector(&[f32::NAN])), &[f32::NAN]);
    }

    fn integers_in_subgraphs_are_exact() {
        let x = vector(&[-3i64, 215]);
        assert_eq!(apply::<i64>(&load(squared_in_a_branch()), &x), [9, 46_225]);
        assert_eq!(
            apply::<i64>(&load(squared_in_a_loop()), &x),
            [81, 2_136_750_625]
        );
    }

    fn a_range_has_the_count_that_its_bounds_give() {
        fn run<T: opdock::tensor::Element>(element: Type, bounds: [T; 3]) -> Vec<T> {
            let [start, limit, step] = bounds.map(scalar);
            let inputs = [("start", &*start), ("limit", &*limit), ("step", &*step)];
            load(range(element)).run(&inputs).unwrap()["y"]
                .to_vec()
                .unwrap()
        }
        assert_eq!(run(Type::I64, [1i64, 8, 3]), [1, 4, 7]);
        assert_eq!(run(Type::I32, [5, -2, -3]), [5, 2, -1]);
        assert_eq!(run(Type::I64, [5i64, 1, 1]).len(), 0);
        assert_eq!(run(Type::F32, [1.0f32, 0.0, -0.25]), [1.0, 0.75, 0.5, 0.25]);
        assert_eq!(run(Type::F32, [1.0f32, 0.0, 1.0]).len(), 0);
        // Adding the step would never leave the start, or would drift.
        assert_eq!(run(Type::F32, [1e8f32, 1e8 + 16.0, 1.0]).len(), 16);
        assert_eq!(run(Type::F32, [0.0f32, 100.0, 0.001]).len(), 100_000);
    }

    fn whole_float_constants_are_not_folded_as_integers() {
        for (op, a, b, expected) in [
            ("Div", 7.0, 2.0, 3.5),
            ("Div", 41.0, 41.0, 1.0),
            ("Mul", 65_536.0, 65_536.0, 4_294_967_296.0),
            ("Add", 2e9, 2e9, 4e9),
            ("Sub", -2e9, 2e9, -4e9),
        ] {
            let model = ModelBuilder::new()
                .input("x", Type::F32, &[-1])
                .floats("a", &[], &[a])
                .floats("b", &[], &[b])
                .node(op, &["a", "b"], &["c"], &[])
                .node("Mul", &["x", "c"], &["y"], &[]);
            let model = load(model.output("y", Type::F32));
            assert_eq!(apply::<f32>(&model, &vector(&[1.0f32])), [expected]);
        }
    }

    fn a_choice_between_sizes_is_a_scalar() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[3])
            .ints("zero", &[], &[0])
            .node("Shape", &["x"], &["shape"], &[])
            .node("Gather", &["shape", "zero"], &["size"], &[])
            .node("Equal", &["size", "zero"], &["is_empty"], &[])
            .node("Where", &["is_empty", "zero", "size"], &["y"], &[]);
        let outputs = load(model.output("y", Type::I64))
            .run(&[("x", &vector(&[0.0f32; 3]))])
            .unwrap();
        assert_eq!(
            (outputs["y"].shape(), outputs["y"].to_vec::<i64>().unwrap()),
            (&[][..], vec![3])
        );
    }

    fn an_integer_division_that_would_trap_is_an_error() {
        for (op, expected) in [("Div", [-3, i32::MIN, -5]), ("Mod", [1, 0, 0])] {
            let model = load(binary(op, Type::I32));
            let run = |a: &[i32], b: &[i32]| model.run(&[("a", &vector(a)), ("b", &vector(b))]);
            let fine = run(&[-7, i32::MIN, 5], &[2, 1, -1]).unwrap();
            assert_eq!(fine["y"].to_vec::<i32>().unwrap(), expected);
            assert_eq!(run(&[], &[]).unwrap()["y"].shape(), [0]);

            assert_says(
                run(&[1, i32::MIN], &[1, -1]).unwrap_err(),
                "divides the smallest",
            );
            let by_zero = run(&[1, 2], &[1, 0]).unwrap_err().to_string();
            assert!(
                by_zero.contains("divides an integer by 0")
                    || by_zero.contains("Divisor contains zero"),
                "{by_zero}"
            );
        }
    }

    fn sizes_from_a_request_shape_a_result() {
        for (op, sizes, expected) in [
            ("Expand", &[2i64, 1, 1][..], &[2, 1, 3][..]),
            ("Expand", &[3], &[1, 3]),
            (
                "Expand",
                &[0, 1 << 20, 1 << 20, 1],
                &[0, 1 << 20, 1 << 20, 3],
            ),
            ("Tile", &[2, 2], &[2, 6]),
        ] {
            let model = ModelBuilder::new()
                .input("x", Type::F32, &[1, 3])
                .input("sizes", Type::I64, &[-1])
                .node(op, &["x", "sizes"], &["y"], &[]);
            let x = Tensor::new(vec![1.0f32, 2.0, 3.0], &[1, 3]).unwrap();
            let outputs = load(model.output("y", Type::F32))
                .run(&[("x", &x), ("sizes", &vector(sizes))])
                .unwrap();
            assert_eq!(outputs["y"].shape(), expected);
            let values = outputs["y"].to_vec::<f32>().unwrap();
            assert!(values.chunks(3).all(|row| row == [1.0, 2.0, 3.0]));
        }
    }
);
