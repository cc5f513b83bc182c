//! A run's options, and what is known of a model before it runs.

use std::time::{Duration, Instant};

use opdock::graph::{Error, FailureKind};
use opdock::{Cancel, DType, Model, ModelSpec, RunOptions, Tensor, ViewMut};
use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type, affine};

use super::steps::{assert_says, load, spec, unary, vector};
use crate::{backend_tests, runtime};

/// From `x` to its `negated` and its `doubled` values.
fn two_outputs() -> Model {
    load(
        ModelBuilder::new()
            .input("x", Type::F32, &[-1])
            .node("Neg", &["x"], &["negated"], &[])
            .node("Add", &["x", "x"], &["doubled"], &[])
            .output("negated", Type::F32)
            .output("doubled", Type::F32),
    )
}

/// The names and values that a run for `x = [1, 2]` returns.
fn results(model: &Model, options: RunOptions<'_>) -> Result<Vec<(String, Vec<f32>)>, Error> {
    let outputs = model.run_with(&[("x", &vector(&[1.0f32, 2.0]))], options)?;
    let each = outputs
        .iter()
        .map(|(name, it)| (name.to_owned(), it.to_vec().unwrap()));
    Ok(each.collect())
}

backend_tests!(
    fn a_run_returns_only_the_outputs_that_it_names() {
        let model = two_outputs();
        let only = |name| results(&model, RunOptions::new().output(name));
        assert_eq!(
            only("doubled").unwrap(),
            [("doubled".to_owned(), vec![2.0, 4.0])]
        );
        assert_eq!(
            only("negated").unwrap(),
            [("negated".to_owned(), vec![-1.0, -2.0])]
        );
        assert_says(
            only("tripled").unwrap_err(),
            "no output `tripled`\n  the model's outputs are:",
        );
        let kept = RunOptions::new()
            .keep_on_device("doubled")
            .output("negated");
        assert_eq!(results(&model, kept).unwrap().len(), 2);
    }

    fn an_output_that_the_spec_leaves_out_is_not_computed() {
        // The branch reads a value of the graph around it, and the `Gather` fails if it runs.
        let branch = ModelBuilder::new().node("Identity", &["negated"], &["result"], &[]);
        let branch = branch.output("result", Type::I64);
        let branches = [
            ("then_branch", Attr::Graph(&branch)),
            ("else_branch", Attr::Graph(&branch)),
        ];
        let model = ModelBuilder::new()
            .input("x", Type::I64, &[1])
            .node("Neg", &["x"], &["negated"], &[])
            .node("Greater", &["x", "x"], &["never"], &[])
            .node("If", &["never"], &["y"], &branches)
            .node("Gather", &["x", "x"], &["beyond"], &[])
            .output("y", Type::I64)
            .output("beyond", Type::I64)
            .build();
        let load = |name| runtime().load_model_with(&spec(model.clone()).output(name));
        let x = vector(&[9i64]);
        let outputs = load("y").unwrap().run(&[("x", &x)]).unwrap();
        assert_eq!(
            (outputs.len(), outputs["y"].to_vec::<i64>().unwrap()),
            (1, vec![-9])
        );
        assert!(load("beyond").unwrap().run(&[("x", &x)]).is_err());
        assert_says(load("z").unwrap_err(), "y: i64[..]\n      beyond: i64[..]");
    }

    fn an_output_is_written_into_the_callers_tensor_if_that_fits() {
        let model = two_outputs();
        let write = |into: &mut Tensor| {
            results(
                &model,
                RunOptions::new().write_into("doubled", into.view_mut()),
            )
        };
        let mut into = Tensor::zeros(DType::F32, &[2]).unwrap();
        assert_eq!(
            write(&mut into).unwrap(),
            [("negated".to_owned(), vec![-1.0, -2.0])]
        );
        assert_eq!(into.to_vec::<f32>().unwrap(), [2.0, 4.0]);

        for shape in [&[3][..], &[1], &[0], &[1, 2]] {
            let mut into = Tensor::zeros(DType::F32, shape).unwrap();
            let error = write(&mut into).unwrap_err().to_string().to_lowercase();
            assert!(error.contains("shape") || error.contains("rank"), "{error}");
        }
        assert_says(
            write(&mut vector(&[0i32; 2])).unwrap_err(),
            "it is i32[2], but must be f32",
        );
        let mut gaps = vector(&[0f32; 4]);
        let strided = ViewMut::strided(&mut gaps, 0, &[2], &[2]).unwrap();
        assert_says(
            results(&model, RunOptions::new().write_into("doubled", strided)).unwrap_err(),
            "strided",
        );
    }

    fn a_large_output_shares_no_memory_with_an_input_a_weight_or_another_output() {
        let ones = vec![1f32; 1 << 16];
        let model = load(
            ModelBuilder::new()
                .input("x", Type::F32, &[-1])
                .floats("w", &[1 << 16], &ones)
                .node("Identity", &["x"], &["same"], &[])
                .node("Identity", &["w"], &["weight"], &[])
                .node("Abs", &["x"], &["made"], &[])
                .node("Identity", &["made"], &["again"], &[])
                .output("x", Type::F32)
                .output("w", Type::F32)
                .output("same", Type::F32)
                .output("weight", Type::F32)
                .output("made", Type::F32)
                .output("again", Type::F32),
        );
        let x = vector(&ones);
        for _ in 0..2 {
            for mut output in model.run(&[("x", &x)]).unwrap().into_vec() {
                assert!(output.as_slice::<f32>().unwrap() == ones);
                output.as_mut_slice().unwrap().fill(7f32);
            }
            assert!(x.as_slice::<f32>().unwrap() == ones);
        }
        for output in model.outputs() {
            let mut into = Tensor::zeros(DType::F32, &[1 << 16]).unwrap();
            model
                .run_with(
                    &[("x", &x)],
                    RunOptions::new().write_into(output.name(), into.view_mut()),
                )
                .unwrap();
            assert!(into.as_slice::<f32>().unwrap() == ones, "{output}");
        }
        let outputs = model.run(&[("x", &x)]).unwrap();
        drop(model);
        assert!(outputs["made"].as_slice::<f32>().unwrap() == ones);
    }

    fn a_run_that_is_stopped_beforehand_says_how_and_leaves_the_model_usable() {
        let (model, cancel) = (two_outputs(), Cancel::new());
        let far = RunOptions::new().cancel(&cancel).timeout(Duration::MAX);
        assert_eq!(results(&model, far).unwrap().len(), 2);
        cancel.cancel();
        for (options, kind) in [
            (RunOptions::new().cancel(&cancel), FailureKind::Cancelled),
            (
                RunOptions::new().deadline(Instant::now()),
                FailureKind::TimedOut,
            ),
        ] {
            let error = results(&model, options).unwrap_err();
            assert_eq!(opdock::Problem::of(&error).code(), kind.code());
        }
        model.release_memory().unwrap();
        let outputs = model
            .spawn([("x", vector(&[3f32]))], RunOptions::new())
            .wait();
        assert_eq!(outputs.unwrap()["doubled"].to_vec::<f32>().unwrap(), [6.0]);
    }

    fn a_model_has_its_metadata() {
        let negation = unary("Neg", Type::F32, Type::F32, &[]);
        assert!(load(negation.clone()).metadata().is_empty());
        let model = load(negation.metadata("exporter", &[("labels", "cat,dög"), ("empty", "")]));
        let found: Vec<_> = model
            .metadata()
            .iter()
            .map(|(key, value)| (&**key, &**value))
            .collect();
        assert_eq!(
            found,
            [
                ("empty", ""),
                ("labels", "cat,dög"),
                ("onnx.producer", "exporter")
            ]
        );
    }

    fn a_large_file_that_is_no_model_is_refused_from_its_start() {
        let folder = Folder::new();
        let huge_graph = b"\x08\x08\x3a\xff\xff\xff\xff\x0b";
        for (start, size, expected) in [
            (&b""[..], 1u64 << 30, "an unfinished download"),
            (b"PK\x03\x04", 1 << 30, "a zip archive"),
            (&affine(), 1 << 30, "corrupt: at byte"),
            (huge_graph, 1 << 30, "truncated: it has 1073741824 bytes"),
            (huge_graph, 4 << 30, "protobuf's limit is 2 GiB"),
        ] {
            let path = folder.write("model.onnx", start);
            std::fs::File::options()
                .write(true)
                .open(&path)
                .unwrap()
                .set_len(size)
                .unwrap();
            let spec = ModelSpec::file(path).progress(&|step| panic!("{step}"));
            assert_says(runtime().load_model_with(&spec).unwrap_err(), expected);
        }
    }

    fn large_and_small_weights_come_from_files_in_several_folders() {
        const SIZE: usize = 1 << 15;
        let folder = Folder::new();
        let bytes = |value: f32| value.to_le_bytes().repeat(SIZE);
        let (offset, end) = ((4 * SIZE + 4).to_string(), (4 * SIZE).to_string());
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[1])
            .external("a", &[SIZE as i64], &[("location", "one/data")])
            .external("small", &[1], &[("location", "one/data"), ("offset", &end)])
            .external(
                "b",
                &[SIZE as i64],
                &[("location", "one/data"), ("offset", &offset)],
            )
            .external("c", &[SIZE as i64], &[("location", "two/data")])
            .floats("inline", &[SIZE as i64], &[16.0; SIZE])
            .node("Sum", &["x", "a", "small", "b", "c", "inline"], &["y"], &[])
            .output("y", Type::F32);
        let path = folder.write("model.onnx", model.build());
        folder.write(
            "one/data",
            [bytes(1.0), 2f32.to_le_bytes().into(), bytes(4.0)].concat(),
        );
        let runtime = runtime();
        for c in [8.0, 32.0] {
            std::fs::rename(
                folder.write("two/new", bytes(c)),
                folder.path().join("two/data"),
            )
            .unwrap();
            let outputs = runtime
                .load_model(&path)
                .unwrap()
                .run(&[("x", &vector(&[0f32]))])
                .unwrap();
            assert!(outputs["y"].as_slice::<f32>().unwrap() == [23.0 + c; SIZE]);
        }
        std::fs::rename(
            folder.write("two/new", &bytes(0.0)[4..]),
            folder.path().join("two/data"),
        )
        .unwrap();
        assert_says(
            runtime.load_model(&path).unwrap_err(),
            "\"two/data\" is truncated",
        );
    }
);
