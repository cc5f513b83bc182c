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
