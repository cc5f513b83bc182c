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

    fn a_limit_that_the_packed_weights_pass_is_refused_and_earlier_runs_use_none_up() {
        let product = ModelBuilder::new()
            .input("x", Type::F32, &[-1, 1024])
            .floats("w", &[1024, 1024], &vec![1.0; 1 << 20])
            .node("MatMul", &["x", "w"], &["y"], &[])
            .output("y", Type::F32);
        let load = |limit| {
            runtime().load_model_with(&spec(product.clone().build()).option("memory_limit", limit))
        };
        assert_says(load("2MiB").unwrap_err(), "more than its memory_limit");
        let model = load("68MiB").unwrap();
        for mebibytes in [10, 20, 24, 40] {
            let x = Tensor::zeros(opdock::DType::F32, &[mebibytes << 8, 1024]).unwrap();
            model.run(&[("x", &x)]).unwrap();
        }
    }

    fn a_supplied_output_gets_only_valid_bools_and_is_not_mixed_up_with_a_repeated_one() {
        let model = load(
            ModelBuilder::new()
                .input("x", Type::I64, &[1])
                .weight("flags", Type::Bool, &[1], &[2])
                .node("Sign", &["x"], &["y"], &[])
                .node("Gather", &["flags", "x"], &["flag"], &[])
                .node("Equal", &["x", "x"], &["same"], &[])
                .node(
                    "Cast",
                    &["same"],
                    &["z"],
                    &[("to", Attr::Int(Type::I64 as i64))],
                )
                .output("y", Type::I64)
                .output("y", Type::I64)
                .output("z", Type::I64)
                .output("flag", Type::Bool),
        );
        let (mut flag, mut z) = (vector(&[false]), vector(&[9i64]));
        let options = RunOptions::new()
            .write_into("flag", flag.view_mut())
            .write_into("z", z.view_mut());
        let outputs = model.run_with(&[("x", &vector(&[0i64]))], options).unwrap();
        assert_eq!(outputs[1].to_vec::<i64>().unwrap(), [0]);
        assert_eq!(
            (flag.as_bytes().unwrap(), z.to_vec::<i64>().unwrap()),
            (&[1][..], vec![1])
        );

        let gather =
            ModelBuilder::new()
                .input("x", Type::I64, &[1])
                .weight("flags", Type::Bool, &[1], &[2]);
        let model = load(
            gather
                .node("Gather", &["flags", "x"], &["flag"], &[])
                .output("flag", Type::Bool),
        );
        let options = RunOptions::new().write_into("flag", flag.view_mut());
        model.run_with(&[("x", &vector(&[0i64]))], options).unwrap();
        assert_eq!(flag.as_bytes().unwrap(), [1]);
    }

    fn a_copy_of_a_model_does_not_share_its_mapped_weights_and_a_subgraph_may_have_some() {
        let (folder, runtime) = (opdock_fixtures::Folder::new(), runtime());
        let branch = ModelBuilder::new()
            .external("inner", &[1 << 15], &[("location", "data")])
            .node("Add", &["inner", "outer"], &["sum"], &[])
            .output("sum", Type::F32);
        let branches = [
            ("then_branch", Attr::Graph(&branch)),
            ("else_branch", Attr::Graph(&branch)),
        ];
        let model = ModelBuilder::new()
            .input("x", Type::Bool, &[])
            .external("outer", &[1 << 15], &[("location", "data")])
            .node("If", &["x"], &["y"], &branches)
            .output("y", Type::F32);
        let keys = ["a", "b"].map(|copy| {
            folder.write(&format!("{copy}/data"), 1f32.to_le_bytes().repeat(1 << 15));
            let loaded = runtime
                .load_model(folder.write(&format!("{copy}/m.onnx"), model.clone().build()))
                .unwrap();
            assert_eq!(
                loaded.run(&[("x", &scalar(true))]).unwrap()["y"]
                    .as_slice::<f32>()
                    .unwrap()[9],
                2.0
            );
            loaded.key().to_owned()
        });
        assert_ne!(keys[0], keys[1]);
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
