//! Choosing among backends, one of which is made with the SDK and panics.

use opdock::graph::FailureKind;
use opdock::{AddOptions, DeviceId, Runtime};
use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{Type, affine};
use opdock_plugin::backend::{Backend, Graph, Program, TensorInfo};
use opdock_plugin::{DType, HostOps, Result, Tensor, TensorRef};
use tracing::Level;

use crate::every_backend::steps::{affine_result, assert_says, spec, unary};
use crate::log::logged;
use crate::runtime;

/// Accepts any program, and panics at the step that its option `panic` names.
struct Fragile(String);

impl Fragile {
    fn step(&self, name: &str) {
        assert!(self.0 != name, "in {name}");
    }
}

impl Backend for Fragile {
    const NAME: &str = "fragile";
    const FORMATS: &[&str] = &["onnx"];

    fn open(_: &opdock_plugin::backend::Target) -> Result<Self> {
        Ok(Self(String::new()))
    }

    fn compile<'a>(&'a self, program: &Program<'_>, _: HostOps<'a>) -> Result<Box<dyn Graph + 'a>> {
        let graph = Self(program.options().map(|(_, step)| step).collect());
        graph.step("compile");
        Ok(Box::new(graph))
    }
}

impl Graph for Fragile {
    fn inputs(&self) -> Vec<TensorInfo> {
        Vec::new()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        vec![TensorInfo::new("y", DType::F32)]
    }

    fn run(&self, _: &[&TensorRef]) -> Result<Vec<Tensor>> {
        self.step("run");
        Ok(Vec::new())
    }
}

impl Drop for Fragile {
    fn drop(&mut self) {
        self.step("drop");
    }
}

opdock_plugin::plugin! { name: "fragile", backends: [Fragile] }

/// Added in the opposite order to that of choice, with an ONNX Runtime that is absent.
pub fn three_backends() -> Runtime {
    let runtime = Runtime::builder().built_ins(false).build().unwrap();
    runtime.link(PLUGIN).unwrap();
    runtime.link(opdock_plugin_rten::PLUGIN).unwrap();
    let absent = Folder::new().path().join("libonnxruntime.so");
    #[allow(unsafe_code, reason = "names a library")]
    // SAFETY: there is no such file.
    let options = unsafe { AddOptions::new().library(absent) };
    runtime
        .link_with(opdock_plugin_onnxruntime::PLUGIN, &options)
        .unwrap();
    runtime
}

#[test]
fn without_onnx_runtime_rten_is_used_and_the_reason_is_kept() {
    let runtime = three_backends();
    let model = runtime.load_model_with(&spec(affine())).unwrap();
    assert_eq!(
        (model.backend().name(), affine_result(&model)),
        ("rten", vec![3.0, 7.0])
    );
    let [refusal] = model.refusals() else {
        panic!("{model:?}")
    };
    assert_eq!(refusal.backend, "onnxruntime");
    assert_says(refusal, "libonnxruntime.so");
    assert!(
        runtime
            .loaded()
            .iter()
            .all(|module| module.name() != "fragile")
    );

    let exact = runtime
        .load_model_with(&spec(affine()).backend("rten"))
        .unwrap();
    assert!(exact.key() == model.key() && exact.refusals().is_empty());
}

#[test]
fn a_model_that_both_refuse_goes_to_the_next_backend() {
    let wide = spec(unary("Neg", Type::F64, Type::F64, &[]).build());
    for spec in [wide.clone(), wide.key("wide")] {
        let model = three_backends().load_model_with(&spec).unwrap();
        let passed_over: Vec<_> = model
            .refusals()
            .iter()
            .map(|refusal| &refusal.backend)
            .collect();
        assert_eq!(model.backend().name(), "fragile");
        assert_eq!(passed_over, ["onnxruntime", "rten"]);
    }
}

#[test]
fn a_fallback_is_one_warning_with_every_reason() {
    let (runtime, wide) = (
        three_backends(),
        unary("Neg", Type::F64, Type::F64, &[]).build(),
    );
    let load_twice = |spec| (0..2).for_each(|_| drop(runtime.load_model_with(&spec).unwrap()));
    let warned = logged(Level::WARN, || load_twice(spec(wide)));
    assert_eq!(warned.matches("falling back").count(), 1, "{warned}");
    assert_says(
        &warned,
        "falling back to fragile on cpu for the model\n  onnxruntime on cpu: ",
    );
    assert_says(&warned, "libonnxruntime.so");
    assert_says(&warned, "\n  rten on cpu: the model computes in f64");

    assert_eq!(
        logged(Level::WARN, || load_twice(spec(affine()).backend("rten"))),
        ""
    );
}

#[test]
fn a_named_backend_never_falls_back() {
    let load = |name| {
        three_backends()
            .load_model_with(&spec(affine()).backend(name))
            .unwrap_err()
    };
    assert_eq!(load("onnxruntime").refusals().len(), 1);
    assert_says(
        load("tensorrt"),
        "there is no backend `tensorrt`; the backends are: fragile, rten, onnxruntime",
    );
    assert_says(
        runtime()
            .load_model_with(&spec(affine()).format("hlo"))
            .unwrap_err(),
        "the formats are: onnx",
    );
}

#[test]
fn a_panic_anywhere_in_a_backend_stays_in_its_plugin() {
    let runtime = three_backends();
    let load =
        |step| runtime.load_model_with(&spec(affine()).backend("fragile").option("panic", step));
    assert_eq!(
        load("compile").unwrap_err().refusals()[0].failure.kind(),
        FailureKind::Panicked
    );
    assert_says(
        load("run").unwrap().run(&[]).unwrap_err(),
        "the plugin panicked: in run",
    );
    assert_says(
        load("drop").unwrap().run(&[]).unwrap_err(),
        "it returned 0 outputs, but declared 1",
    );
    runtime.models().clear();
    assert!(runtime.models().is_empty());
}

#[test]
fn a_gpu_that_is_there_is_tried_first_and_one_that_was_asked_for_is_the_only_one() {
    use opdock::DeviceKind;
    use opdock::device::{DeviceInfo, Driver, Unavailable};

    struct Gpus(usize);
    impl Driver for Gpus {
        fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
            Ok(vec![DeviceInfo::new("stand-in"); self.0])
        }
    }
    let with_gpus = |runtime: Runtime| {
        runtime
            .devices()
            .register(DeviceKind::CUDA, Gpus(0))
            .unwrap();
        runtime
            .devices()
            .register(DeviceKind::HIP, Gpus(1))
            .unwrap();
        runtime
    };
    let (hip, runtime) = (DeviceId::from(DeviceKind::HIP), with_gpus(runtime()));

    assert_says(
        logged(Level::WARN, || {
            drop(runtime.load_model_with(&spec(affine())))
        }),
        "falling back to rten on cpu for the model\n  rten on hip:0: it runs only on the CPU",
    );
    let model = runtime.load_model_with(&spec(affine())).unwrap();
    let passed_over: Vec<_> = model.refusals().iter().map(ToString::to_string).collect();
    assert_eq!(model.device(), DeviceId::CPU);
    assert_eq!(passed_over, ["rten on hip:0: it runs only on the CPU"]);

    assert_eq!(
        runtime
            .load_model_with(&spec(affine()).device(hip))
            .unwrap_err()
            .refusals()
            .len(),
        1
    );
    assert_says(
        runtime
            .load_model_with(&spec(affine()).device(DeviceKind::CUDA))
            .unwrap_err(),
        "cuda",
    );
    let model = with_gpus(three_backends())
        .load_model_with(&spec(affine()))
        .unwrap();
    assert_eq!((model.backend().name(), model.device()), ("fragile", hip));
}

#[test]
fn safe_code_cannot_name_a_library_for_a_linked_plugin() {
    let runtime = Runtime::builder().built_ins(false).build().unwrap();
    let options = AddOptions::new().option("library", "/anything.so");
    let refused = runtime.link_with(opdock_plugin_onnxruntime::PLUGIN, &options);
    let built_in = Runtime::builder().option("cpu", "library", "/anything.so");
    for error in [refused.unwrap_err(), built_in.build().unwrap_err()] {
        assert!(error.to_string().contains("Builder::library"), "{error}");
    }
}
