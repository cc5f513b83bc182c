//! Stopping a run, limiting its memory, its options, and outputs that are not tensors.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use opdock::{Cancel, DeviceKind, Problem, RunOptions, Tensor};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type, affine, looping};

use super::runtime;
use crate::backend_tests;
use crate::every_backend::steps::{affine_result, assert_says, load, scalar, spec, unary, vector};

backend_tests!(
    fn a_deadline_ends_a_run_that_would_never_end() {
        let model = runtime().load_model_with(&spec(looping())).unwrap();
        let run = |turns: i64, options| {
            model.run_with(
                &[("x", &vector(&[1f32])), ("turns", &scalar(turns))],
                options,
            )
        };
        let error = run(
            i64::MAX,
            RunOptions::new().timeout(Duration::from_millis(50)),
        )
        .unwrap_err();
        assert_eq!(Problem::of(&error).code(), "timed_out");
        assert_eq!(
            run(3, RunOptions::new()).unwrap()["y"]
                .to_vec::<f32>()
                .unwrap(),
            [-1.0]
        );
    }

    fn no_node_starts_after_a_run_is_cancelled() {
        let (runtime, cancel) = (runtime(), Cancel::new());
        let ((entered, has_entered), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
        let (mut batch, may_go_on) = (
            opdock::registry::Batch::new("test"),
            std::sync::Mutex::new(may_go_on),
        );
        let step = batch.kernel(
            "test::step(x: f32[n]) -> (y: f32[n])",
            DeviceKind::CPU,
            move |args| {
                entered.send(()).unwrap();
                let () = may_go_on.lock().unwrap().recv().unwrap();
                args.output("y")?.into_slice()?.fill(5f32);
                Ok(())
            },
        );
        step.unwrap();
        runtime.registry().register(batch).unwrap();
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[-1])
            .node("test::step", &["x"], &["half"], &[])
            .node("test::step", &["half"], &["y"], &[])
            .output("y", Type::F32);
        let (model, x) = (
            runtime.load_model_with(&spec(model.build())).unwrap(),
            vector(&[1f32]),
        );
        let error = thread::scope(|scope| {
            let run =
                scope.spawn(|| model.run_with(&[("x", &x)], RunOptions::new().cancel(&cancel)));
            has_entered.recv().unwrap();
            cancel.cancel();
            // There is one for each node, so that a run that goes on ends too.
            (0..2).for_each(|_| go_on.send(()).unwrap());
            run.join().unwrap().unwrap_err()
        });
        assert_eq!(
            (Problem::of(&error).code(), has_entered.try_iter().count()),
            ("cancelled", 0)
        );
        go_on.send(()).unwrap();
        assert_eq!(
            model.run(&[("x", &x)]).unwrap()["y"]
                .to_vec::<f32>()
                .unwrap(),
            [5.0]
        );
    }

    fn a_run_beyond_the_memory_limit_fails_and_only_that_model_has_the_limit() {
        let (runtime, negation) = (
            runtime(),
            spec(unary("Neg", Type::F32, Type::F32, &[]).build()),
        );
        let limited = runtime
            .load_model_with(&negation.clone().option("memory_limit", "8MiB"))
            .unwrap();
        let free = runtime.load_model_with(&negation).unwrap();
        let (small, large) = (vector(&vec![1f32; 1 << 20]), vector(&vec![1f32; 4 << 20]));
        let error = limited.run(&[("x", &large)]).unwrap_err();
        assert_eq!(Problem::of(&error).code(), "out_of_memory");
        assert_says(error, "its memory_limit of 8388608 bytes");
        limited.run(&[("x", &small)]).unwrap();
        free.run(&[("x", &large)]).unwrap();
    }

    fn a_wrong_option_or_provider_is_refused_with_a_remedy() {
        let (runtime, model) = (runtime(), || spec(affine()));
        for (spec, expected) in [
            (
                model().option("session.disable_prepackng", "1"),
                "did you mean disable_prepacking?",
            ),
            (model().option("memory_limit", "lots"), "such as 512MiB"),
            (
                model().provider("cpu").provider_option("fast", "1"),
                "the cpu provider has no option \"fast\"",
            ),
            (
                model()
                    .provider("cuda")
                    .provider_option("user_compute_stream", "7"),
                "is an address",
            ),
            (
                model()
                    .provider("cuda")
                    .provider_option("enable_cuda_graph", "1"),
                "may have been freed",
            ),
            (
                model()
                    .provider("qnn")
                    .provider_option("backend_path", "x.so"),
                "names a library",
            ),
            (
                model().provider("CUDAExecutionProvider"),
                "install the wheel onnxruntime-gpu",
            ),
            (model().provider("DirectML"), "onnxruntime-directml"),
            (model().provider("opnevino"), "did you mean openvino?"),
            (
                model().provider("TensorRT").device(DeviceKind::CPU),
                "is for the device cuda, not cpu",
            ),
            (
                model().option_for("onnxruntim", "threads", "1"),
                "there is no backend `onnxruntim`",
            ),
        ] {
            assert_says(runtime.load_model_with(&spec).unwrap_err(), expected);
        }
        let model = runtime.load_model_with(
            &model()
                .provider("Cpu")
                .option("session.disable_prepacking", "1"),
        );
        assert_eq!(affine_result(&model.unwrap()), [3.0, 7.0]);
    }

    fn placement_is_known_from_1_24_and_a_provider_with_no_node_is_then_an_error() {
        let (runtime, can_tell) = (runtime(), crate::VERSION >= "1.24");
        let model = runtime.load_model_with(&spec(affine())).unwrap();
        let on_cpu = [opdock::graph::Placement::new("cpu", 2)];
        assert_eq!(model.placement(), can_tell.then_some(&on_cpu[..]));
        // That provider is in every wheel, and takes no node.
        match runtime.load_model_with(&spec(affine()).provider("azure")) {
            Ok(model) => assert!(!can_tell && model.placement().is_none()),
            Err(error) => assert_says(error, "the azure provider took none of the model's nodes"),
        }
    }

    fn a_sequence_comes_back_as_numbered_items() {
        let split = ModelBuilder::new()
            .input("x", Type::F32, &[-1])
            .input("sizes", Type::I64, &[-1])
            .node("SplitToSequence", &["x", "sizes"], &["parts"], &[])
            .node("Neg", &["x"], &["last"], &[])
            .untyped_output("parts");
        let model = load(split.clone().output("last", Type::F32));
        assert!(
            model.outputs()[0]
                .to_string()
                .starts_with("parts: sequence of f32")
        );
        let inputs = (vector(&[1f32, 2.0, 3.0]), vector(&[1i64, 2]));
        let outputs = model
            .run(&[("x", &inputs.0), ("sizes", &inputs.1)])
            .unwrap();
        let found: Vec<_> = outputs
            .iter()
            .map(|(name, it)| (name, it.to_vec::<f32>().unwrap()))
            .collect();
        assert_eq!(
            found,
            [
                ("parts.0", vec![1.0]),
                ("parts.1", vec![2.0, 3.0]),
                ("last", vec![-1.0, -2.0, -3.0])
            ]
        );

        let empty = ModelBuilder::new()
            .node("SequenceEmpty", &[], &["none"], &[])
            .untyped_output("none");
        assert!(load(empty).run(&[]).unwrap().is_empty());
        let clash = split
            .node("Abs", &["x"], &["parts.0"], &[])
            .output("parts.0", Type::F32);
        assert_says(
            runtime().load_model_with(&spec(clash.build())).unwrap_err(),
            "a part of \"parts\"",
        );
    }

    fn a_zip_map_comes_back_as_rows_and_their_keys() {
        let model = load(
            ModelBuilder::new()
                .input("x", Type::F32, &[-1, 2])
                .node(
                    "ai.onnx.ml::ZipMap",
                    &["x"],
                    &["scores"],
                    &[("classlabels_strings", Attr::Texts(&["yes", "no"]))],
                )
                .untyped_output("scores"),
        );
        let x = Tensor::new(vec![0.9f32, 0.1, 0.3, 0.7], &[2, 2]).unwrap();
        let outputs = model.run(&[("x", &x)]).unwrap();
        assert_eq!(outputs["scores.keys"].strings().unwrap(), ["no", "yes"]);
        assert_eq!(outputs["scores"].shape(), [2, 2]);
        assert_eq!(
            outputs["scores"].to_vec::<f32>().unwrap(),
            [0.1, 0.9, 0.7, 0.3]
        );
        let keys = model
            .run_with(&[("x", &x)], RunOptions::new().output("scores.keys"))
            .unwrap();
        assert_eq!((keys.len(), keys[0].len()), (1, 2));
        let none = model
            .run(&[("x", &Tensor::new(Vec::<f32>::new(), &[0, 2]).unwrap())])
            .unwrap();
        assert_eq!(
            (none["scores"].shape(), none["scores.keys"].shape()),
            (&[0, 0][..], &[0][..])
        );
    }
);
