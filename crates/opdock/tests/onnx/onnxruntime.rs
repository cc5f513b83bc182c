//! What only ONNX Runtime does: plugin ops as nodes, and 64-bit types.

mod cache;
mod divisions;
mod element_types;
mod process;
mod serving;
mod signatures;

use std::thread;

use opdock::{Model, Runtime, State, Tensor};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type, affine};
use opdock_fixtures::{c_sample, rust_probe, rust_sample};

use crate::every_backend::steps::{
    apply, assert_says, binary, in_a_branch, in_a_loop, load, spec, unary, vector,
};

/// Marks tests that need the library.
#[macro_export]
macro_rules! backend_tests {
    ($($test:item)*) => {
        $(#[test] #[ignore = "needs ONNX Runtime; run by cargo xtask test-interop"] $test)*
    };
}

/// A runtime whose only backend is the ONNX Runtime that the test target names.
pub fn runtime() -> Runtime {
    runtime_from(Runtime::builder())
}

fn runtime_from(builder: opdock::Builder) -> Runtime {
    let library = opdock_fixtures::installed(crate::LIBRARY);
    let runtime = builder.built_ins(false).build().unwrap();
    #[allow(unsafe_code, reason = "names a library")]
    // SAFETY: it is the ONNX Runtime that the tests installed.
    let options = unsafe { opdock::AddOptions::new().library(library) };
    runtime
        .link_with(opdock_plugin_onnxruntime::PLUGIN, &options)
        .unwrap();
    runtime
}

fn with_plugins() -> Runtime {
    let runtime = runtime();
    for plugin in [rust_sample(), c_sample(), rust_probe()] {
        // SAFETY: they are our own fixtures.
        unsafe { runtime.add(plugin) }.unwrap();
    }
    runtime
}

fn load_with_plugins(model: ModelBuilder) -> Model {
    with_plugins()
        .load_model_with(&spec(model.build()))
        .unwrap_or_else(|error| panic!("{error}"))
}

/// Registers a closure that counts the inputs that it is given, in place of any such op.
fn register_count(runtime: &Runtime, signature: &str) {
    let mut batch = opdock::registry::Batch::new("test");
    let kernel = batch
        .overriding(true)
        .kernel(signature, opdock::DeviceKind::CPU, |args| {
            let count = args
                .signature()
                .inputs()
                .iter()
                .filter(|input| args.has(input.name()))
                .count();
            args.output("y")?.into_slice()?.fill(count as f32);
            Ok(())
        });
    kernel.unwrap();
    runtime.registry().register(batch).unwrap();
}

/// Two nodes of one op with different attributes, and a standard node between them.
fn scaled_twice() -> ModelBuilder {
    ModelBuilder::new()
        .input("x", Type::F32, &[2, -1])
        .floats("scale", &[2], &[1.0, 10.0])
        .node(
            "demo::scale_rows",
            &["x", "scale"],
            &["once"],
            &[("alpha", Attr::Float(0.5))],
        )
        .node("Neg", &["once"], &["negated"], &[])
        .node("demo::scale_rows", &["negated", "scale"], &["y"], &[])
        .output("y", Type::F32)
}

backend_tests!(
    fn it_is_the_expected_version_and_comes_before_rten() {
        let runtime = runtime();
        runtime.link(opdock_plugin_rten::PLUGIN).unwrap();
        let model = runtime.load_model_with(&spec(affine())).unwrap();
        assert_eq!(model.backend().name(), "onnxruntime");
        assert!(
            model
                .backend()
                .probe()
                .unwrap()
                .version
                .starts_with(crate::VERSION)
        );
        assert_ne!(
            runtime
                .load_model_with(&spec(affine()).backend("rten"))
                .unwrap()
                .key(),
            model.key()
        );
    }

    fn wide_values_are_kept_and_an_untyped_output_is_inferred() {
        let squared = |element| {
            ModelBuilder::new()
                .input("x", element, &[1])
                .node("Mul", &["x", "x"], &["y"], &[])
                .untyped_output("y")
        };
        assert_eq!(
            apply::<i64>(&load(squared(Type::I64)), &vector(&[1i64 << 31])),
            [1 << 62]
        );
        assert_eq!(
            apply::<f64>(&load(squared(Type::F64)), &vector(&[0.1f64])),
            [0.1 * 0.1]
        );
    }

    fn a_rust_plugin_loads_with_the_model_that_needs_it_and_also_serves_direct_calls() {
        let runtime = with_plugins();
        let loaded = || {
            runtime
                .modules()
                .iter()
                .filter(|module| matches!(module.state(), State::Loaded))
                .map(|module| module.name().to_owned())
                .collect::<Vec<_>>()
        };
        assert!(loaded().is_empty());
        let model = runtime
            .load_model_with(&spec(scaled_twice().build()))
            .unwrap();
        assert_eq!(loaded(), ["onnxruntime", "sample-rust"]);

        let (x, scale) = (
            Tensor::new(vec![2.0f32, 4.0, 6.0, 8.0], &[2, 2]).unwrap(),
            vector(&[1.0f32, 10.0]),
        );
        assert_eq!(apply::<f32>(&model, &x), [-1.0, -2.0, -300.0, -400.0]);
        let direct = runtime
            .call("demo::scale_rows")
            .unwrap()
            .input(&x)
            .input(&scale)
            .run_one()
            .unwrap();
        assert_eq!(direct.to_vec::<f32>().unwrap(), [2.0, 4.0, 60.0, 80.0]);
    }

    fn a_c_plugin_gets_its_attributes_and_sizes_its_own_output() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[-1])
            .node(
                "cdemo::clamp",
                &["x"],
                &["clamped"],
                &[("low", Attr::Int(-1)), ("high", Attr::Float(2.5))],
            )
            .node("cdemo::positives", &["clamped"], &["y"], &[])
            .output("y", Type::F32);
        let model = load_with_plugins(model);
        assert_eq!(
            apply::<f32>(&model, &vector(&[-3.0f32, 0.5, 9.0])),
            [0.5, 2.5]
        );
        assert_eq!(apply::<f32>(&model, &vector(&[-3.0f32])), [0.0; 0]);
    }

    fn every_kind_of_attribute_reaches_the_kernel() {
        let attrs = [
            ("count", Attr::Int(7)),
            ("flag", Attr::Int(0)),
            ("type", Attr::Text("é")),
            ("ints", Attr::Ints(&[])),
            ("reals", Attr::Floats(&[0.25, -1.0])),
            ("flags", Attr::Ints(&[1, 0])),
            ("names", Attr::Texts(&["b", ""])),
        ];
        let model = load_with_plugins(
            ModelBuilder::new()
                .node("probe::attrs", &[], &["y"], &attrs)
                .output("y", Type::U8),
        );
        let error = with_plugins().load_model_with(&spec(
            ModelBuilder::new()
                .node("probe::attrs", &[], &["y"], &[])
                .output("y", Type::U8)
                .build(),
        ));
        assert_says(error.unwrap_err(), "lacks the attribute `count`");
        let text = model.run(&[]).unwrap()["y"].to_vec().unwrap();
        assert_eq!(
            String::from_utf8(text).unwrap(),
            r#"7 0.5 false é [] [0.25, -1.0] [true, false] ["b", ""]"#
        );
    }

    fn a_generic_op_takes_the_types_of_its_nodes_and_an_output_may_go_unused() {
        let model = ModelBuilder::new()
            .input("x", Type::I64, &[2])
            .floats("floats", &[1], &[0.5])
            .weight("bytes", Type::U8, &[1], &[7])
            .weight("flags", Type::Bool, &[1], &[1])
            .node("probe::pair", &["x", "flags"], &["same"], &[])
            .node("probe::pair", &["floats", "bytes"], &["", "second"], &[])
            .node("Neg", &["same"], &["y"], &[])
            .output("y", Type::I64)
            .output("second", Type::U8);
        let outputs = load_with_plugins(model)
            .run(&[("x", &vector(&[1i64 << 40, 3]))])
            .unwrap();
        assert_eq!(outputs["y"].to_vec::<i64>().unwrap(), [-1 << 40, -3]);
        assert_eq!(outputs["second"].to_vec::<u8>().unwrap(), [7]);
    }

    fn a_closure_with_an_optional_input_runs_as_a_node() {
        let runtime = runtime();
        let signature = "test::count(x: f32[1], maybe?: f32[1], last?: f32[1]) -> (y: f32[1])";
        register_count(&runtime, signature);
        for (inputs, expected) in [
            (&["x"][..], 1.0),
            (&["x", "", "x"], 2.0),
            (&["x", "x", "x"], 3.0),
        ] {
            let model = ModelBuilder::new()
                .input("x", Type::F32, &[1])
                .node("test::count", inputs, &["y"], &[])
                .output("y", Type::F32);
            let model = runtime.load_model_with(&spec(model.build())).unwrap();
            assert_eq!(apply::<f32>(&model, &vector(&[1.0f32])), [expected]);
        }
    }

    fn a_plugin_op_runs_inside_a_subgraph() {
        let branch = |op| {
            ModelBuilder::new()
                .node(op, &["x"], &[&format!("{op} result")], &[])
                .output(&format!("{op} result"), Type::F32)
        };
        let (clamped, negated) = (branch("cdemo::clamp"), branch("Neg"));
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[1])
            .input("flag", Type::Bool, &[1]);
        let model = model.node(
            "If",
            &["flag"],
            &["y"],
            &[
                ("then_branch", Attr::Graph(&clamped)),
                ("else_branch", Attr::Graph(&negated)),
            ],
        );
        let model = load_with_plugins(model.output("y", Type::F32));
        for (flag, expected) in [(true, 1.0f32), (false, -5.0)] {
            let outputs = model
                .run(&[("x", &vector(&[5.0f32])), ("flag", &vector(&[flag]))])
                .unwrap();
            assert_eq!(outputs["y"].to_vec::<f32>().unwrap(), [expected]);
        }
    }

    fn many_threads_build_and_run_models_with_plugin_ops() {
        let runtime = with_plugins();
        thread::scope(|scope| {
            for index in 0..8u8 {
                let (runtime, x) = (&runtime, f32::from(index));
                scope.spawn(move || {
                    let model = runtime
                        .load_model_with(&spec(scaled_twice().build()).key((index % 4).to_string()))
                        .unwrap();
                    let input = Tensor::new(vec![x, x], &[2, 1]).unwrap();
                    (0..50).for_each(|_| {
                        assert_eq!(apply::<f32>(&model, &input), [-0.5 * x, -50.0 * x])
                    });
                });
            }
        });
    }

    fn a_panic_in_a_kernel_is_an_error_each_time() {
        let model = load_with_plugins(unary("probe::panic", Type::F32, Type::F32, &[]));
        for _ in 0..2 {
            let error = model.run(&[("x", &vector(&[1.0f32]))]).unwrap_err();
            assert_says(&error, "probe::panic");
            assert_says(&error, "panicked");
        }
    }

    fn the_hosts_checks_apply_to_a_node() {
        let model =
            ModelBuilder::new()
                .input("x", Type::F32, &[-1, 1])
                .floats("scale", &[2], &[1.0, 1.0]);
        let model = load_with_plugins(
            model
                .node("demo::scale_rows", &["x", "scale"], &["y"], &[])
                .output("y", Type::F32),
        );
        let error = model
            .run(&[("x", &Tensor::new(vec![0.0f32; 3], &[3, 1]).unwrap())])
            .unwrap_err();
        assert_says(error, "n = 3");
    }

    fn a_node_that_does_not_fit_its_op_is_refused_at_load() {
        let node = |op, element, attrs| unary(op, element, element, attrs).build();
        for (model, expected) in [
            (
                node("cdemo::clamp", Type::F32, &[("hihg", Attr::Float(1.0))]),
                "has the attribute \"hihg\"",
            ),
            (
                node("cdemo::clamp", Type::F32, &[("high", Attr::Text("1"))]),
                "`high` that is not of type float",
            ),
            (node("cdemo::clamp", Type::F64, &[]), "cdemo::clamp"),
            (
                node("demo::scale_rows", Type::F32, &[]),
                "lacks the input `scale`",
            ),
            (
                node("probe::add_in_place", Type::F32, &[]),
                "changes an input in place",
            ),
        ] {
            assert_says(
                with_plugins().load_model_with(&spec(model)).unwrap_err(),
                expected,
            );
        }
    }

    fn a_plugin_whose_init_fails_is_named_with_its_reason() {
        let runtime = runtime();
        // SAFETY: it is our own fixture.
        let module = unsafe { runtime.add(opdock_fixtures::c_variant(&["INIT_FAILS=1"])) }.unwrap();
        let op = module.ops().remove(0);
        let error = runtime
            .load_model_with(&spec(unary(op.name(), Type::F32, Type::F32, &[]).build()))
            .unwrap_err();
        assert_says(&error, op.name());
        assert_says(&error, &module.origin().to_string());
    }

    fn the_plugin_behind_an_op_is_part_of_the_key() {
        let (runtime, model) = (
            with_plugins(),
            spec(unary("cdemo::clamp", Type::F32, Type::F32, &[]).build()),
        );
        let before = runtime.load_model_with(&model).unwrap();
        assert_eq!(runtime.load_model_with(&model).unwrap().key(), before.key());
        register_count(
            &runtime,
            "cdemo::clamp(x: f32[..s], *, low: float = 0.0, high: float = 1.0) -> (y: f32[..s])",
        );
        assert_ne!(runtime.load_model_with(&model).unwrap().key(), before.key());
    }

    fn no_integer_division_traps_in_any_graph_or_opset() {
        for (op, opset, expected) in [("Div", 7, i64::MAX), ("Div", 18, i64::MAX), ("Mod", 10, 0)] {
            let model = load(binary(op, Type::I64).opset(opset));
            let run = |a: i64, b: i64| model.run(&[("a", &vector(&[a])), ("b", &vector(&[b]))]);
            assert_eq!(
                run(i64::MIN + 1, -1).unwrap()["y"].to_vec::<i64>().unwrap(),
                [expected]
            );
            let node = format!("the {op} node that makes \"y\" divides");
            assert_says(
                run(i64::MIN, -1).unwrap_err(),
                &format!("{node} the smallest i64 by -1"),
            );
            assert_says(run(1, 0).unwrap_err(), &format!("{node} an integer by 0"));
        }

        let inverse = |from, to| {
            let model = ModelBuilder::new().ints("twelve", &[], &[12]);
            model.node("Div", &["twelve", from], &[to], &[])
        };
        for (model, expected) in [
            (in_a_branch(inverse("x", "result")), 4),
            (in_a_loop(inverse("before", "after")), 3),
        ] {
            let model = load(model);
            assert_eq!(apply::<i64>(&model, &vector(&[3i64])), [expected]);
            assert_says(
                model.run(&[("x", &vector(&[0i64]))]).unwrap_err(),
                "divides an integer by 0",
            );
        }

        let bytes = load(binary("Mod", Type::U8));
        let run = |b: u8| bytes.run(&[("a", &vector(&[255u8])), ("b", &vector(&[b]))]);
        assert_eq!(run(254).unwrap()["y"].to_vec::<u8>().unwrap(), [1]);
        assert_says(run(0).unwrap_err(), "divides an integer by 0");
    }
);
