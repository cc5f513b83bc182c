//! Making, loading and running small models.

use opdock::{Model, ModelSpec, Tensor, TensorRef, View};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

use crate::runtime;

pub fn spec(model: Vec<u8>) -> ModelSpec<'static> {
    ModelSpec::bytes("onnx", model)
}

pub fn load(model: ModelBuilder) -> Model {
    runtime()
        .load_model_with(&spec(model.build()))
        .unwrap_or_else(|error| panic!("{error}"))
}

/// The `y` of a model like `affine` for `x = [[1, 2]]`.
pub fn affine_result(model: &Model) -> Vec<f32> {
    let x = View::new(&[1.0f32, 2.0], &[1, 2]).unwrap();
    model.run(&[("x", &x)]).unwrap()["y"].to_vec().unwrap()
}

#[track_caller]
pub fn assert_says(error: impl ToString, expected: &str) {
    let error = error.to_string();
    assert!(
        error.contains(expected),
        "expected {expected:?} in:\n{error}"
    );
}

pub fn vector<T: opdock::tensor::Element>(values: &[T]) -> Tensor {
    Tensor::new(values.to_vec(), &[values.len()]).unwrap()
}

/// The `y` of a model for this `x`.
pub fn apply<T: opdock::tensor::Element>(model: &Model, x: &TensorRef) -> Vec<T> {
    model
        .run(&[("x", x)])
        .unwrap_or_else(|error| panic!("{error}"))["y"]
        .to_vec()
        .unwrap()
}

/// A model of one node, from a vector `x` to `y`.
pub fn unary(op: &str, from: Type, to: Type, attrs: &[(&str, Attr<'_>)]) -> ModelBuilder {
    ModelBuilder::new()
        .input("x", from, &[-1])
        .node(op, &["x"], &["y"], attrs)
        .output("y", to)
}

/// A model of one node, from vectors `a` and `b` to `y`.
pub fn binary(op: &str, element: Type) -> ModelBuilder {
    ModelBuilder::new()
        .input("a", element, &[-1])
        .input("b", element, &[-1])
        .node(op, &["a", "b"], &["y"], &[])
        .output("y", element)
}

pub fn scalar<T: opdock::tensor::Element>(value: T) -> Tensor {
    Tensor::new(vec![value], &[]).unwrap()
}

/// The attributes of a `Cast`.
pub fn cast(to: Type) -> [(&'static str, Attr<'static>); 1] {
    [("to", Attr::Int(to as i64))]
}

pub fn range(element: Type) -> ModelBuilder {
    let bounds = ["start", "limit", "step"];
    let model = bounds.iter().fold(ModelBuilder::new(), |model, name| {
        model.input(name, element, &[])
    });
    model
        .node("Range", &bounds, &["y"], &[])
        .output("y", element)
}

/// From a vector `x` of `i64` to the `result` of `branch`, which is taken unless `x` is empty.
pub fn in_a_branch(branch: ModelBuilder) -> ModelBuilder {
    let branch = branch.output("result", Type::I64);
    let other = ModelBuilder::new()
        .node("Identity", &["x"], &["same"], &[])
        .output("same", Type::I64);
    let branches = [
        ("then_branch", Attr::Graph(&branch)),
        ("else_branch", Attr::Graph(&other)),
    ];
    ModelBuilder::new()
        .input("x", Type::I64, &[-1])
        .node("Size", &["x"], &["size"], &[])
        .node("Cast", &["size"], &["has_any"], &cast(Type::Bool))
        .node("If", &["has_any"], &["y"], &branches)
        .output("y", Type::I64)
}

/// From a vector `x` of `i64`, through two turns of a `body` that makes `after` from `before`.
pub fn in_a_loop(body: ModelBuilder) -> ModelBuilder {
    let body = body
        .input("turn", Type::I64, &[])
        .input("go", Type::Bool, &[])
        .input("before", Type::I64, &[-1])
        .node("Identity", &["go"], &["go_on"], &[])
        .output("go_on", Type::Bool)
        .output("after", Type::I64);
    ModelBuilder::new()
        .input("x", Type::I64, &[-1])
        .ints("turns", &[], &[2])
        .weight("yes", Type::Bool, &[], &[1])
        .node(
            "Loop",
            &["turns", "yes", "x"],
            &["y"],
            &[("body", Attr::Graph(&body))],
        )
        .output("y", Type::I64)
}

pub fn squared_in_a_branch() -> ModelBuilder {
    in_a_branch(ModelBuilder::new().node("Mul", &["x", "x"], &["result"], &[]))
}

pub fn squared_in_a_loop() -> ModelBuilder {
    in_a_loop(ModelBuilder::new().node("Mul", &["before", "before"], &["after"], &[]))
}
