//! How each form of a signature works when the op is a node.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use opdock::registry::{Args, Batch, Kernel};
use opdock::tensor::BoxError;
use opdock::{DType, DeviceKind, Model, ModelError, Runtime};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

use crate::every_backend::steps::{apply, assert_says, in_a_loop, spec, unary, vector};
use crate::{backend_tests, runtime};

pub fn with_kernel(signature: &str, run: fn(&mut Args<'_>) -> Result<(), BoxError>) -> Runtime {
    let (runtime, mut batch) = (runtime(), Batch::new("test"));
    batch.kernel(signature, DeviceKind::CPU, run).unwrap();
    runtime.registry().register(batch).unwrap();
    runtime
}

pub fn compile(runtime: &Runtime, model: ModelBuilder) -> Model {
    let loaded = runtime.load_model_with(&spec(model.build()));
    loaded.unwrap_or_else(|error| panic!("{error}"))
}

pub fn refusal(runtime: &Runtime, model: ModelBuilder) -> ModelError {
    runtime.load_model_with(&spec(model.build())).unwrap_err()
}

/// `y = x * w * times + plus`, which counts how often it is prepared.
struct Scale(Arc<AtomicUsize>);

impl Kernel for Scale {
    fn prepare_state(
        &self,
        args: &Args<'_>,
    ) -> Result<Option<Box<dyn Any + Send + Sync>>, BoxError> {
        self.0.fetch_add(1, SeqCst);
        match args.input("w")?.as_slice::<i64>()?[0] * args.attr::<i64>("times")? {
            0 => Err("the factor is 0".into()),
            factor => Ok(Some(Box::new(factor))),
        }
    }

    fn run(&self, args: &mut Args<'_>) -> Result<(), BoxError> {
        let x = args.input("x")?.as_slice::<i64>()?[0];
        let y = x * args.state::<i64>()? + args.attr::<i64>("plus")?;
        args.output("y")?.into_slice()?.fill(y);
        Ok(())
    }
}

pub fn with_scale() -> (Runtime, Arc<AtomicUsize>) {
    let signature = "test::scale(const w: i64[1], x: i64[1], const unused?: f32[_], *, plus: int = 0, const times: int = 1) -> (y: i64[1])";
    let (runtime, mut batch, prepares) = (runtime(), Batch::new("test"), Arc::default());
    batch.add(
        signature.parse().unwrap(),
        DeviceKind::CPU,
        Scale(Arc::clone(&prepares)),
    );
    runtime.registry().register(batch).unwrap();
    (runtime, prepares)
}

/// From `x` to `y`, with whatever `model` has as `w`.
pub fn scaled(model: ModelBuilder) -> ModelBuilder {
    let model = model.input("x", Type::I64, &[1]);
    model
        .node("test::scale", &["w", "x"], &["y"], &[])
        .output("y", Type::I64)
}

backend_tests!(
    fn a_dotted_domain_finds_an_op_with_arithmetic_a_constraint_and_scratch() {
        let signature =
            "com.acme::gate(x: f32[2 * d]) -> (y: f32[d], scratch t: c64[d]) where d % 2 == 0";
        let runtime = with_kernel(signature, |args| {
            let (left, right) = args
                .input("x")?
                .as_slice::<f32>()?
                .split_at(args.size("d")?);
            for (index, y) in args.output("y")?.into_slice()?.iter_mut().enumerate() {
                *y = left[index] * right[index];
            }
            Ok(())
        });
        let model = compile(&runtime, unary("com.acme::gate", Type::F32, Type::F32, &[]));
        assert_eq!(
            apply::<f32>(&model, &vector(&[1.0f32, 2.0, 3.0, 4.0])),
            [3.0, 8.0]
        );
        assert_says(
            model.run(&[("x", &vector(&[1.0f32, 2.0]))]).unwrap_err(),
            "it needs d % 2 == 0, but d = 1",
        );

        let greedy = ModelBuilder::new().input("x", Type::F32, &[4]).node(
            "com.acme::gate",
            &["x"],
            &["y", "t"],
            &[],
        );
        assert_says(
            refusal(&runtime, greedy.output("y", Type::F32)),
            "has 2 outputs, but the op has 1",
        );
    }

    fn optional_outputs_are_computed_up_to_the_last_that_a_node_names() {
        let runtime = with_kernel(
            "test::count(x: i64[1]) -> (a: i64[1], b?: i64[1], c?: i64[1])",
            |args| {
                let wanted: Vec<_> = ["a", "b", "c"]
                    .into_iter()
                    .filter(|name| args.has(name))
                    .collect();
                for (name, place) in wanted.iter().zip(1..) {
                    args.output(name)?
                        .into_slice()?
                        .fill(10 * wanted.len() as i64 + place);
                }
                Ok(())
            },
        );
        let names = ["one", "also one", "two", "three"];
        let model = ModelBuilder::new()
            .input("x", Type::I64, &[1])
            .node("test::count", &["x"], &["one"], &[])
            .node("test::count", &["x"], &["", "two"], &[])
            .node("test::count", &["x"], &["also one", "", ""], &[])
            .node("test::count", &["x"], &["", "", "three"], &[]);
        let model = names
            .iter()
            .fold(model, |model, name| model.output(name, Type::I64));
        let outputs = compile(&runtime, model)
            .run(&[("x", &vector(&[0i64]))])
            .unwrap();
        assert_eq!(
            names.map(|name| outputs[name].to_vec::<i64>().unwrap()[0]),
            [11, 11, 22, 33]
        );
    }

    fn an_attribute_may_be_absent_or_hold_any_bytes() {
        let runtime = with_kernel(
            "test::show(*, data: bytes, cap?: int) -> (y: str[])",
            |args| {
                let (data, cap) = (
                    args.attr::<&[u8]>("data")?,
                    args.attr::<Option<i64>>("cap")?,
                );
                args.set_strings("y", [format!("{data:?} {cap:?}")], &[])
            },
        );
        let show = |attrs| {
            ModelBuilder::new()
                .node("test::show", &[], &["y"], attrs)
                .output("y", Type::Text)
        };
        for (attrs, expected) in [
            (
                &[("data", Attr::Bytes(b"\xff\0a"))][..],
                "[255, 0, 97] None",
            ),
            (
                &[("cap", Attr::Int(3)), ("data", Attr::Bytes(b""))],
                "[] Some(3)",
            ),
        ] {
            let outputs = compile(&runtime, show(attrs)).run(&[]).unwrap();
            assert_eq!(outputs["y"].strings().unwrap(), [expected]);
        }
        assert_says(
            refusal(&runtime, show(&[("data", Attr::Text("")); 2])),
            "has the attribute `data` twice",
        );
    }

    fn a_type_attribute_decides_the_type_of_each_nodes_output() {
        let signature = "test::zeros<O: f32 | i64 | u8>(x: f32[n], like?: O[_], *, dtype: O = i64) -> (y: O[n])";
        let runtime = with_kernel(signature, |_| Ok(()));
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[1])
            .node("test::zeros", &["x"], &["default"], &[])
            .node(
                "test::zeros",
                &["x"],
                &["named"],
                &[("dtype", Attr::Text("u8"))],
            )
            .node(
                "test::zeros",
                &["x"],
                &["coded"],
                &[("dtype", Attr::Int(Type::F32 as i64))],
            )
            .node("test::zeros", &["x", "named"], &["alike"], &[]);
        let model = ["default", "named", "coded", "alike"]
            .into_iter()
            .fold(model, ModelBuilder::untyped_output);
        let outputs = compile(&runtime, model)
            .run(&[("x", &vector(&[1.0f32]))])
            .unwrap();
        let types: Vec<_> = outputs.iter().map(|(_, output)| output.dtype()).collect();
        assert_eq!(types, [DType::I64, DType::U8, DType::F32, DType::U8]);

        for wrong in [Attr::Text("f64"), Attr::Int(Type::F64 as i64)] {
            assert_says(
                refusal(
                    &runtime,
                    unary("test::zeros", Type::F32, Type::F64, &[("dtype", wrong)]),
                ),
                "has the type \"f64\" for `dtype`, which the op does not offer",
            );
        }
    }

    fn a_type_attribute_without_a_default_needs_a_value_or_an_input() {
        let signature =
            "test::zeros<T: f32 | i64, A: f32 | f64>(x: T[n], *, same: T, sum: A) -> (y: T[n])";
        let runtime = with_kernel(signature, |_| Ok(()));
        let zeros = |attrs| unary("test::zeros", Type::I64, Type::I64, attrs);
        let model = compile(&runtime, zeros(&[("sum", Attr::Text("f64"))]));
        assert_eq!(apply::<i64>(&model, &vector(&[5i64])), [0]);
        assert_says(refusal(&runtime, zeros(&[])), "lacks the attribute `sum`");
    }

    fn a_model_cannot_give_a_nodes_output_another_type() {
        let runtime = with_kernel("test::wide(x: u8[n]) -> (y: i64[n])", |_| Ok(()));
        let error = refusal(&runtime, unary("test::wide", Type::U8, Type::U8, &[]));
        assert_says(error, "does not match expected type (tensor(int64))");
    }

    fn each_node_prepares_its_weights_once_at_the_load() {
        let (runtime, prepares) = with_scale();
        let model = ModelBuilder::new()
            .input("x", Type::I64, &[1])
            .ints("w", &[1], &[3])
            .node("Neg", &["w"], &["folded"], &[])
            .node(
                "test::scale",
                &["w", "x"],
                &["once"],
                &[("plus", Attr::Int(1)), ("times", Attr::Int(10))],
            )
            .node("test::scale", &["folded", "once", ""], &["y"], &[])
            .output("y", Type::I64);
        let model = compile(&runtime, model);
        assert_eq!(prepares.load(SeqCst), 2);
        for x in 0..3 {
            assert_eq!(apply::<i64>(&model, &vector(&[x])), [(x * 30 + 1) * -3]);
        }
        assert_eq!(prepares.load(SeqCst), 2);
        assert_says(
            refusal(&runtime, scaled(ModelBuilder::new().ints("w", &[1], &[0]))),
            "the factor is 0",
        );
    }

    fn a_weight_that_is_listed_as_an_input_or_read_in_a_loop_is_prepared_once_for_all_threads() {
        let listed = scaled(ModelBuilder::new().input("w", Type::I64, &[1]));
        let looped =
            in_a_loop(ModelBuilder::new().node("test::scale", &["w", "before"], &["after"], &[]));
        for (model, factor) in [(listed, 3), (looped, 9)] {
            let (runtime, prepares) = with_scale();
            let (model, start) = (
                compile(&runtime, model.ints("w", &[1], &[3])),
                Barrier::new(4),
            );
            thread::scope(|scope| {
                for x in 0..4i64 {
                    let (model, start) = (&model, &start);
                    scope.spawn(move || {
                        start.wait();
                        assert_eq!(apply::<i64>(model, &vector(&[x])), [x * factor]);
                    });
                }
            });
            assert_eq!(prepares.load(SeqCst), 1);
        }
    }

    fn a_const_input_that_varies_is_prepared_in_each_run() {
        let (runtime, _) = with_scale();
        let model = compile(
            &runtime,
            scaled(ModelBuilder::new().input("w", Type::I64, &[1])),
        );
        for w in [2i64, 5] {
            let outputs = model
                .run(&[("x", &vector(&[7i64])), ("w", &vector(&[w]))])
                .unwrap();
            assert_eq!(outputs["y"].to_vec::<i64>().unwrap(), [7 * w]);
        }

        // The loop's own `before` hides the weight of that name.
        let squared =
            ModelBuilder::new().node("test::scale", &["before", "before"], &["after"], &[]);
        let model = compile(&runtime, in_a_loop(squared).ints("before", &[1], &[1]));
        assert_eq!(apply::<i64>(&model, &vector(&[3i64])), [81]);
    }

    fn an_op_with_a_list_or_a_mut_input_is_refused_at_load() {
        for (signature, expected) in [
            (
                "test::f(xs: [f32[_]; n]) -> (y: f32[n])",
                "its `xs` is a list of tensors",
            ),
            (
                "test::f(x: f32[n]) -> (ys: [f32[1]; n])",
                "its `ys` is a list of tensors",
            ),
            (
                "test::f(mut x: f32[n]) -> (y: f32[n])",
                "it changes an input in place (`x`)",
            ),
        ] {
            let error = refusal(
                &with_kernel(signature, |_| Ok(())),
                unary("test::f", Type::F32, Type::F32, &[]),
            );
            assert_says(error, &format!("it has a node for test::f: {expected}"));
        }
    }
);
