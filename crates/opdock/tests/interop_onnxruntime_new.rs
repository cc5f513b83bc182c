//! The backend on ONNX Runtime 1.32.0. A process can have only one version.
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

mod counting;
#[path = "onnx/every_backend/mod.rs"]
mod every_backend;
#[path = "onnx/onnxruntime.rs"]
mod onnxruntime;

use every_backend::steps::{spec, vector};
use onnxruntime::runtime;
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

const LIBRARY: &str = "ORT_NEW";
const VERSION: &str = "1.32.0";

backend_tests!(
    // Before 1.24 the library can give a shape only as a copy.
    fn a_plugin_op_or_a_division_allocates_nothing_as_a_node() {
        let runtime = runtime();
        // SAFETY: it is our own fixture.
        unsafe { runtime.add(opdock_fixtures::c_sample()) }.unwrap();
        let allocations =
            |op, element, inputs: usize, attrs: &[_], x: &opdock::TensorRef, nodes| {
                let model = (0..nodes).fold(
                    ModelBuilder::new().input("0", element, &[-1]),
                    |model, at: u32| {
                        model.node(
                            op,
                            &[&*at.to_string(), "0"][..inputs],
                            &[&(at + 1).to_string()],
                            attrs,
                        )
                    },
                );
                let model = model.output(&nodes.to_string(), element).build();
                let model = runtime.load_model_with(&spec(model)).unwrap();
                counting::allocations(|| _ = model.run(&[("0", x)]).unwrap())
            };
        let (high, floats, ints) = (
            [("high", Attr::Float(2.0))],
            vector(&[1.0f32]),
            vector(&[3i64]),
        );
        let [one, many] = [1, 9].map(|nodes| {
            allocations("cdemo::clamp", Type::F32, 1, &high, &floats, nodes)
                + allocations("Div", Type::I64, 2, &[], &ints, nodes)
        });
        assert_eq!(one, many);
    }
);
