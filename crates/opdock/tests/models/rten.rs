//! What rten cannot compute exactly is refused, and never changed.

use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

use crate::every_backend::steps::{apply, assert_says, load, spec, unary, vector};
use crate::runtime;

fn refusal(model: ModelBuilder) -> String {
    runtime()
        .load_model_with(&spec(model.build()))
        .unwrap_err()
        .to_string()
}

fn binary(op: &str, weight: i64) -> ModelBuilder {
    let model = ModelBuilder::new()
        .input("x", Type::I64, &[-1])
        .ints("w", &[1], &[weight]);
    model
        .node(op, &["x", "w"], &["y"], &[])
        .output("y", Type::I64)
}

#[test]
fn an_input_beyond_32_bits_is_an_error() {
    let model = load(unary("Identity", Type::I64, Type::I64, &[]));
    for value in [1i64 << 31, -(1 << 31) - 1] {
        let error = model.run(&[("x", &vector(&[0, value]))]).unwrap_err();
        assert_says(
            error,
            &format!("element 1 of the input \"x\" is {value}, which does not fit"),
        );
    }
}

#[test]
fn a_weight_beyond_32_bits_is_an_error_wherever_it_comes_from() {
    assert_says(
        refusal(binary("Add", 1 << 40)),
        "the weight \"w\" holds 1099511627776, which does not fit",
    );

    let constant = ModelBuilder::new().node(
        "Constant",
        &[],
        &["y"],
        &[("value_ints", Attr::Ints(&[i64::MIN]))],
    );
    assert_says(refusal(constant.output("y", Type::I64)), "does not fit");

    let given = vector(&[i64::MAX]);
    let error = runtime()
        .load_model_with(&spec(binary("Add", 1).build()).weight("w", &given))
        .unwrap_err();
    assert_says(error, "does not fit");
}

#[test]
fn the_end_of_a_slice_may_be_as_large_as_exporters_make_it() {
    let model = ModelBuilder::new()
        .input("x", Type::F32, &[-1])
        .ints("start", &[1], &[1])
        .ints("far", &[1], &[i64::MAX]);
    let model = model.node("Identity", &["far"], &["end"], &[]).node(
        "Slice",
        &["x", "start", "end"],
        &["y"],
        &[],
    );
    assert_eq!(
        apply::<f32>(
            &load(model.output("y", Type::F32)),
            &vector(&[1.0f32, 2.0, 3.0])
        ),
        [2.0, 3.0]
    );
}

#[test]
fn a_result_beyond_32_bits_is_an_error_and_one_just_within_is_exact() {
    let max = i64::from(i32::MAX);
    for (model, fits, expected, overflows) in [
        (binary("Add", 1), &[max - 1][..], &[max][..], &[max][..]),
        (binary("Sub", 1), &[-max], &[-max - 1], &[-max - 1]),
        (binary("Mul", 65_536), &[32_767], &[32_767 << 16], &[65_536]),
        (binary("Pow", 2), &[46_340], &[46_340 * 46_340], &[46_341]),
        (
            unary("ReduceSum", Type::I64, Type::I64, &[]),
            &[max, -1],
            &[max - 1],
            &[max, 1],
        ),
    ] {
        let model = load(model);
        assert_eq!(apply::<i64>(&model, &vector(fits)), expected);
        assert_says(
            model.run(&[("x", &vector(overflows))]).unwrap_err(),
            "does not fit the 32 bits",
        );
    }

    let cast = load(unary(
        "Cast",
        Type::F32,
        Type::I64,
        &[("to", Attr::Int(Type::I64 as i64))],
    ));
    assert_eq!(
        apply::<i64>(&cast, &vector(&[-2.5f32, 2e9])),
        [-2, 2_000_000_000]
    );
    assert_says(
        cast.run(&[("x", &vector(&[3e9f32]))]).unwrap_err(),
        "does not fit the 32 bits",
    );
}

#[test]
fn f64_is_refused_even_between_two_nodes() {
    let inner = ModelBuilder::new()
        .input("x", Type::F32, &[1])
        .node(
            "Cast",
            &["x"],
            &["wide"],
            &[("to", Attr::Int(Type::F64 as i64))],
        )
        .node(
            "Cast",
            &["wide"],
            &["y"],
            &[("to", Attr::Int(Type::F32 as i64))],
        )
        .output("y", Type::F32);
    let weight = unary("Neg", Type::F32, Type::F32, &[]).weight("w", Type::F64, &[], &[0; 8]);
    for model in [unary("Neg", Type::F64, Type::F64, &[]), inner, weight] {
        assert_says(refusal(model), "the model computes in f64");
    }
}

#[test]
fn other_things_that_rten_would_get_wrong_are_refused() {
    assert_says(
        refusal(unary("Neg", Type::I16, Type::I16, &[])),
        "\"x\" is i16, which rten does not have",
    );
    assert_says(
        refusal(unary(
            "Resize",
            Type::F32,
            Type::F32,
            &[("mode", Attr::Text("cubic"))],
        )),
        "is cubic",
    );
    assert_says(
        refusal(unary("NonMaxSuppression", Type::F32, Type::I64, &[])),
        "across classes",
    );
    let lower = [
        ("kernel_shape", Attr::Ints(&[2])),
        ("auto_pad", Attr::Text("SAME_LOWER")),
    ];
    assert_says(
        refusal(unary("MaxPool", Type::F32, Type::F32, &lower)),
        "pads more at the start",
    );

    let model = ModelBuilder::new()
        .opset(11)
        .input("x", Type::F32, &[1, 1, 2, 2])
        .node("Softmax", &["x"], &["y"], &[("axis", Attr::Int(2))]);
    assert_says(refusal(model.output("y", Type::F32)), "spans several axes");
}

#[test]
fn a_plugin_op_points_to_the_backend_that_can_run_it() {
    let runtime = runtime();
    // SAFETY: it is our own fixture.
    unsafe { runtime.add(opdock_fixtures::c_sample()) }.unwrap();
    let error = runtime
        .load_model_with(&spec(
            unary("cdemo::clamp", Type::F32, Type::F32, &[]).build(),
        ))
        .unwrap_err();
    assert_says(
        error,
        "the plugin op cdemo::clamp, and rten takes no custom ops\nhelp: use the onnxruntime backend",
    );
}

#[cfg(unix)]
#[test]
fn a_forked_child_gets_errors_instead_of_waiting_for_threads_that_are_gone() {
    let (runtime, model) = (runtime(), spec(opdock_fixtures::onnx::affine()));
    let inherited = runtime.load_model_with(&model).unwrap();
    let in_child = || {
        assert_says(
            inherited.run(&[]).unwrap_err(),
            "before this process was forked",
        );
        assert_says(
            runtime.load_model_with(&model).unwrap_err(),
            "before this process was forked",
        );
    };
    opdock_fixtures::in_fork(in_child).unwrap();
}
