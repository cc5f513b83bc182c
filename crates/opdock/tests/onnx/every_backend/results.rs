//! Values, types and shapes.

use std::sync::Barrier;
use std::thread;

use opdock::{DType, Tensor};
use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type, affine};

use super::steps::{affine_result, apply, load, spec, unary, vector};
use crate::{backend_tests, runtime};

backend_tests!(
    fn a_model_describes_itself_and_outlives_its_runtime() {
        let model = runtime().load_model_with(&spec(affine())).unwrap();
        let infos = model
            .inputs()
            .iter()
            .chain(model.outputs())
            .chain(model.weights());
        let described: Vec<_> = infos.map(ToString::to_string).collect();
        assert_eq!(
            described,
            [
                "x: f32[batch, 2]",
                "y: f32[..]",
                "bias: f32[2]",
                "scale: f32[2]"
            ]
        );
        assert_eq!(affine_result(&model), [3.0, 7.0]);
    }

    fn sixty_four_threads_compile_a_model_once_and_run_it_together() {
        let (runtime, folder, start) = (runtime(), Folder::new(), Barrier::new(64));
        let path = folder.write("affine.onnx", affine());
        thread::scope(|scope| {
            for index in 0..64u8 {
                let (runtime, path, start, x) = (&runtime, &path, &start, f32::from(index));
                scope.spawn(move || {
                    start.wait();
                    let model = runtime.load_model(path).unwrap();
                    let input = Tensor::new(vec![x, x], &[1, 2]).unwrap();
                    (0..8).for_each(|_| {
                        assert_eq!(apply::<f32>(&model, &input), [2.0 * x + 1.0, 3.0 * x + 1.0])
                    });
                });
            }
        });
        assert_eq!(
            (
                runtime.models().stats().builds,
                runtime.models().stats().hits
            ),
            (1, 63)
        );
    }

    fn outputs_have_the_declared_types_and_outlive_their_inputs_and_graph() {
        let model = ModelBuilder::new()
            .input("x", Type::I64, &[-1])
            .node("Identity", &["x"], &["same"], &[])
            .node(
                "Cast",
                &["x"],
                &["bool"],
                &[("to", Attr::Int(Type::Bool as i64))],
            )
            .node(
                "Cast",
                &["x"],
                &["half"],
                &[("to", Attr::Int(Type::F16 as i64))],
            )
            .output("same", Type::I64)
            .output("bool", Type::Bool)
            .output("half", Type::F16);
        let values = [0, 2, i64::from(i32::MAX), i64::from(i32::MIN)];
        let outputs = load(model).run(&[("x", &vector(&values))]).unwrap();
        assert_eq!(outputs["same"].to_vec::<i64>().unwrap(), values);
        assert_eq!(
            outputs["bool"].to_vec::<bool>().unwrap(),
            [false, true, true, true]
        );
        assert_eq!(outputs["half"].dtype(), DType::F16);
        assert_eq!(
            outputs["half"].as_bytes().unwrap(),
            [0, 0, 0, 0x40, 0, 0x7c, 0, 0xfc]
        );
    }

    fn a_cast_to_bool_is_one_for_everything_but_zero() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[-1])
            .node(
                "Cast",
                &["x"],
                &["flag"],
                &[("to", Attr::Int(Type::Bool as i64))],
            )
            .node(
                "Cast",
                &["flag"],
                &["y"],
                &[("to", Attr::Int(Type::F32 as i64))],
            )
            .output("y", Type::F32);
        assert_eq!(
            apply::<f32>(&load(model), &vector(&[0.0f32, -0.0, 0.5, -7.0])),
            [0.0, 0.0, 1.0, 1.0]
        );
    }

    fn softmax_before_opset_13_spans_the_trailing_axes() {
        let model = ModelBuilder::new()
            .opset(11)
            .input("x", Type::F32, &[1, 2, 2]);
        let model = load(
            model
                .node("Softmax", &["x"], &["y"], &[])
                .output("y", Type::F32),
        );
        assert_eq!(
            apply::<f32>(&model, &Tensor::zeros(DType::F32, &[1, 2, 2]).unwrap()),
            [0.25; 4]
        );
    }

    fn argmax_and_argmin_give_the_first_of_equals() {
        for (op, expected) in [("ArgMax", 1), ("ArgMin", 0)] {
            let model = load(unary(
                op,
                Type::F32,
                Type::I64,
                &[("keepdims", Attr::Int(0))],
            ));
            let outputs = model
                .run(&[("x", &vector(&[1.0f32, 5.0, 5.0, 1.0]))])
                .unwrap();
            assert_eq!(
                (outputs[0].shape(), outputs[0].to_vec::<i64>().unwrap()),
                (&[][..], vec![expected])
            );
        }
    }

    fn the_sign_of_zero_is_zero() {
        let model = load(unary("Sign", Type::F32, Type::F32, &[]));
        assert_eq!(
            apply::<f32>(&model, &vector(&[-2.0f32, -0.0, 0.0, 0.5])),
            [-1.0, 0.0, 0.0, 1.0]
        );
    }

    fn a_batch_of_matrices_times_a_vector_loses_an_axis() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[2, 1, 2])
            .floats("w", &[2], &[1.0, 10.0]);
        let model = load(
            model
                .node("MatMul", &["x", "w"], &["y"], &[])
                .output("y", Type::F32),
        );
        let outputs = model
            .run(&[(
                "x",
                &Tensor::new(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 1, 2]).unwrap(),
            )])
            .unwrap();
        assert_eq!(
            (outputs[0].shape(), outputs[0].to_vec::<f32>().unwrap()),
            (&[2, 1][..], vec![21.0, 43.0])
        );
    }

    fn a_convolution_and_a_pool_need_no_optional_attributes() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[1, 1, 1, 4])
            .floats("w", &[1, 1, 1, 2], &[1.0, 10.0])
            .node("Conv", &["x", "w"], &["sums"], &[])
            .node(
                "MaxPool",
                &["sums"],
                &["y"],
                &[("kernel_shape", Attr::Ints(&[1, 2]))],
            )
            .output("y", Type::F32);
        assert_eq!(
            apply::<f32>(
                &load(model),
                &Tensor::new(vec![1.0f32, 2.0, 3.0, 4.0], &[1, 1, 1, 4]).unwrap()
            ),
            [32.0, 43.0]
        );
    }

    fn a_whole_quotient_stays_whole() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[-1])
            .floats("w", &[], &[41.0]);
        let model = model
            .node("Div", &["x", "w"], &["q"], &[])
            .node("Floor", &["q"], &["y"], &[]);
        let model = load(model.output("y", Type::F32));
        assert_eq!(apply::<f32>(&model, &vector(&[41.0f32, 82.0])), [1.0, 2.0]);
    }

    fn quantising_rounds_a_tie_to_even() {
        let model = ModelBuilder::new().input("x", Type::F32, &[-1]);
        let model = model
            .node(
                "DynamicQuantizeLinear",
                &["x"],
                &["y", "scale", "zero"],
                &[],
            )
            .output("y", Type::U8);
        let model = load(model);
        assert_eq!(
            apply::<u8>(&model, &vector(&[2.0f32, -3.0, -2.5])),
            [255, 0, 26]
        );
        assert_eq!(apply::<u8>(&model, &vector(&[0.0f32; 2])), [0, 0]);
    }

    fn an_empty_batch_gives_an_empty_output() {
        let model = runtime().load_model_with(&spec(affine())).unwrap();
        let outputs = model
            .run(&[("x", &Tensor::zeros(DType::F32, &[0, 2]).unwrap())])
            .unwrap();
        assert_eq!(outputs["y"].shape(), [0, 2]);
    }
);
