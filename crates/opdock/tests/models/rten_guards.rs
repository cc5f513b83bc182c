//! A run that rten would get wrong, or not survive, is an error that names its node.

use opdock::{DType, Tensor};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

use crate::every_backend::steps::{
    apply, assert_says, cast, in_a_branch, in_a_loop, load, range, scalar, spec,
    squared_in_a_branch, squared_in_a_loop, unary, vector,
};
use crate::runtime;

const MAX: i64 = i32::MAX as i64;

/// `model` gives `expected` for `fits`, and for `overflows` an error that names an `op` node.
#[track_caller]
fn assert_guarded(
    op: &str,
    model: ModelBuilder,
    fits: &[i64],
    expected: &[i64],
    overflows: &[i64],
) {
    let model = load(model);
    assert_eq!(apply::<i64>(&model, &vector(fits)), expected);
    let error = model.run(&[("x", &vector(overflows))]).unwrap_err();
    assert_says(&error, &format!("the {op} node that makes"));
    assert_says(&error, "has a result that does not fit the 32 bits");
}

fn from_integers() -> ModelBuilder {
    ModelBuilder::new()
        .input("x", Type::I64, &[-1])
        .output("y", Type::I64)
}

#[test]
fn a_sum_of_several_inputs_does_not_wrap() {
    let model = from_integers().node("Sum", &["x", "x", "x"], &["y"], &[]);
    assert_guarded("Sum", model, &[MAX / 3], &[MAX - 1], &[MAX / 3 + 1]);
}

#[test]
fn a_scatter_that_reduces_does_not_wrap() {
    for (op, shape) in [("ScatterElements", &[2][..]), ("ScatterND", &[2, 1])] {
        for (reduction, fits, expected, overflows) in [
            ("add", [MAX - 3, 1], MAX, [MAX - 2, 1]),
            ("mul", [1 << 14, 1 << 15], 1 << 30, [1 << 15, 1 << 15]),
        ] {
            let model = from_integers()
                .ints("data", &[2], &[2, 7])
                .ints("at", shape, &[0, 0])
                .node(
                    op,
                    &["data", "at", "x"],
                    &["y"],
                    &[("reduction", Attr::Text(reduction))],
                );
            assert_guarded(op, model, &fits, &[expected, 7], &overflows);
        }
    }
}

#[test]
fn a_result_in_a_subgraph_does_not_wrap() {
    assert_guarded(
        "Mul",
        squared_in_a_branch(),
        &[46_340],
        &[2_147_395_600],
        &[46_341],
    );
    assert_guarded("Mul", squared_in_a_loop(), &[215], &[2_136_750_625], &[216]);
}

#[test]
fn arithmetic_on_sizes_does_not_wrap_in_any_graph() {
    let scaled = |model: ModelBuilder, from, to| {
        model
            .ints("large", &[1], &[1 << 30])
            .node("Shape", &[from], &["shape"], &[])
            .node("Mul", &["shape", "large"], &[to], &[])
    };
    for model in [
        scaled(from_integers(), "x", "y"),
        in_a_branch(scaled(ModelBuilder::new(), "x", "result")),
        in_a_loop(scaled(ModelBuilder::new(), "before", "after")),
    ] {
        assert_guarded("Mul", model, &[0], &[1 << 30], &[0, 0]);
    }
}

#[test]
fn arithmetic_on_constants_that_would_wrap_is_refused_at_the_load() {
    let model = from_integers()
        .ints("w", &[2], &[1 << 20, 1 << 20])
        .node("ReduceProd", &["w"], &["product"], &[])
        .node("Max", &["x", "product"], &["y"], &[]);
    let error = runtime().load_model_with(&spec(model.build())).unwrap_err();
    assert_says(
        error,
        "the ReduceProd node that makes \"product\" has a result that does not fit",
    );
}

#[test]
fn the_extreme_of_no_elements_is_not_that_of_i32() {
    for (op, expected) in [("ReduceMax", MAX), ("ReduceMin", -MAX - 1)] {
        let model = unary(op, Type::I64, Type::I64, &[]);
        assert_guarded(op, model, &[MAX, -MAX - 1], &[expected], &[]);
    }
}

#[test]
fn an_integer_to_the_power_of_a_float_is_exact_or_an_error() {
    let model = from_integers().floats("w", &[], &[2.0]);
    let model = load(model.node("Pow", &["x", "w"], &["y"], &[]));
    assert_eq!(apply::<i64>(&model, &vector(&[4095i64])), [16_769_025]);
    assert_says(
        model.run(&[("x", &vector(&[4097i64]))]).unwrap_err(),
        "too large for the f32",
    );
}

#[test]
fn an_op_that_is_not_known_to_be_exact_on_i64_is_refused() {
    let refusal =
        |model: ModelBuilder| runtime().load_model_with(&spec(model.build())).unwrap_err();
    assert_says(
        refusal(unary("ReduceMean", Type::I64, Type::I64, &[])),
        "computes in i64, which rten does not do exactly",
    );
    assert_says(
        refusal(unary("ai.onnx.ml::Binarizer", Type::I64, Type::I64, &[])),
        "is not an op that rten has",
    );
    let unsorted = from_integers()
        .node("Add", &["later", "later"], &["y"], &[])
        .node("Identity", &["x"], &["later"], &[]);
    assert_says(
        refusal(unsorted),
        "has a type that the nodes before it do not give",
    );
}

#[test]
fn a_size_beyond_32_bits_is_an_error() {
    let model = ModelBuilder::new().input("x", Type::F32, &[-1, -1]);
    let model = load(
        model
            .node("Shape", &["x"], &["y"], &[])
            .output("y", Type::I64),
    );
    let wide = Tensor::zeros(DType::F32, &[0, 1 << 32]).unwrap();
    assert_says(
        model.run(&[("x", &wide)]).unwrap_err(),
        "has the shape [0, 4294967296]",
    );
}

#[test]
fn a_range_that_would_never_end_is_an_error() {
    let error = |element, [start, limit, step]: [Tensor; 3]| {
        let inputs = [("start", &*start), ("limit", &*limit), ("step", &*step)];
        load(range(element)).run(&inputs).unwrap_err()
    };
    for (bounds, cause) in [
        (
            [MAX - 3, MAX, 2],
            "a limit and a step whose sum does not fit",
        ),
        (
            [2 - MAX, -MAX, -5],
            "a limit and a step whose sum does not fit",
        ),
        ([-MAX, MAX - 1, 1], "over 2^30 elements"),
        ([0, 5, 0], "has a step of 0"),
    ] {
        assert_says(error(Type::I64, bounds.map(scalar)), cause);
        assert_says(
            error(Type::I32, bounds.map(|bound| scalar(bound as i32))),
            cause,
        );
    }
    assert_says(
        error(Type::F32, [0.0, f32::INFINITY, 1.0].map(scalar)),
        "over 2^30 elements",
    );
}

#[test]
fn sizes_that_are_too_large_for_memory_are_an_error() {
    const HUGE: [i64; 2] = [1 << 24, 1 << 24];
    for (op, inputs) in [
        ("ConstantOfShape", &["x"][..]),
        ("Expand", &["w", "x"]),
        ("Tile", &["w", "x"]),
    ] {
        let model = ModelBuilder::new()
            .floats("w", &[1, 1], &[0.0])
            .node(op, inputs, &["y"], &[])
            .output("y", Type::F32);
        let cause = format!("the {op} node that makes \"y\" would make a tensor of over 2^30");

        let constant = model.clone().ints("x", &[2], &HUGE);
        assert_says(
            runtime()
                .load_model_with(&spec(constant.build()))
                .unwrap_err(),
            &cause,
        );
        let model = load(model.input("x", Type::I64, &[2]));
        assert_says(model.run(&[("x", &vector(&HUGE))]).unwrap_err(), &cause);
        assert_eq!(apply::<f32>(&model, &vector(&[2i64, 3])), [0.0; 6]);
    }

    let one_hot = ModelBuilder::new()
        .input("x", Type::I64, &[])
        .ints("at", &[1024], &[1; 1024])
        .floats("values", &[2], &[0.0, 1.0])
        .node("OneHot", &["at", "x", "values"], &["y"], &[]);
    let one_hot = load(one_hot.output("y", Type::F32));
    assert_eq!(
        apply::<f32>(&one_hot, &scalar(2i64)),
        [0.0, 1.0].repeat(1024)
    );
    assert_says(
        one_hot.run(&[("x", &scalar(MAX))]).unwrap_err(),
        "over 2^30 elements",
    );
}

#[test]
fn a_computed_f16_is_rounded_before_it_is_compared_or_widened() {
    let sum = ModelBuilder::new()
        .input("x", Type::F32, &[-1])
        .weight("one", Type::F16, &[], &[0x00, 0x3c])
        .node("Cast", &["x"], &["half"], &cast(Type::F16))
        .node("Add", &["half", "one"], &["sum"], &[]);
    let x = vector(&[2047.0f32, 2048.0]);

    let widened = sum.clone().node("Cast", &["sum"], &["y"], &cast(Type::F32));
    assert_eq!(
        apply::<f32>(&load(widened.output("y", Type::F32)), &x),
        [2048.0; 2]
    );
    let compared = sum.node("Equal", &["half", "sum"], &["y"], &[]);
    assert_eq!(
        apply::<bool>(&load(compared.output("y", Type::Bool)), &x),
        [false, true]
    );
}
