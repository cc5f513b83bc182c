//! The unmodified WebGPU provider, on Mesa's Vulkan driver that needs no GPU.
#![allow(unsafe_code, reason = "adding a library is unsafe")]

use opdock::{AddOptions, DType, DeviceId, Model, ModelSpec, RunOptions, Runtime, Tensor};
use opdock_fixtures::installed;
use opdock_fixtures::onnx::decoder;

fn runtime(with_provider: bool) -> Runtime {
    let runtime = Runtime::builder().built_ins(false).build().unwrap();
    // SAFETY: both are what the tests installed.
    unsafe {
        let options = AddOptions::new().library(installed("ORT_NEW"));
        runtime
            .link_with(opdock_plugin_onnxruntime::PLUGIN, &options)
            .unwrap();
        if with_provider {
            let module = runtime.load(installed("WEBGPU")).unwrap();
            assert_eq!(module.kind().name(), "onnxruntime-provider");
        }
    }
    runtime
}

/// The model on the provider, and on the CPU.
fn both(spec: ModelSpec<'_>) -> [Model; 2] {
    let runtime = runtime(true);
    [spec.clone().provider("WebGPU"), spec].map(|spec| runtime.load_model_with(&spec).unwrap())
}

fn difference(a: &Tensor, b: &Tensor) -> f32 {
    assert_eq!(a.shape(), b.shape());
    let pairs = a
        .as_slice::<f32>()
        .unwrap()
        .iter()
        .zip(b.as_slice::<f32>().unwrap());
    pairs
        .map(|(a, b)| (a - b).abs())
        .max_by(f32::total_cmp)
        .unwrap()
}

#[test]
#[ignore = "needs the WebGPU provider and lavapipe; run by cargo xtask test-interop"]
fn minilm_runs_there_with_most_of_its_nodes_and_matches_the_cpu() {
    let models = both(ModelSpec::file(installed("MINILM")));
    let ids = Tensor::new((0..48i64).map(|at| 1000 + at * 577).collect(), &[2, 24]).unwrap();
    let mask = Tensor::new(vec![1i64; 48], &[2, 24]).unwrap();
    let types = Tensor::zeros(DType::I64, &[2, 24]).unwrap();
    let inputs = [
        ("input_ids", &*ids),
        ("attention_mask", &mask),
        ("token_type_ids", &types),
    ];
    let [there, here] = models.each_ref().map(|model| model.run(&inputs).unwrap());
    let (error, placement) = (
        difference(&there[0], &here[0]),
        models[0].placement().unwrap(),
    );
    println!("it differs by at most {error}, with {placement:?}");
    let all: u64 = placement.iter().map(|share| share.nodes).sum();
    assert!(error < 1e-4 && placement[0].provider == "webgpu" && placement[0].nodes * 2 > all);
    assert_eq!(
        models.map(|model| model.device().to_string()),
        ["webgpu:0", "cpu"]
    );
}

#[test]
#[ignore = "needs the WebGPU provider and lavapipe; run by cargo xtask test-interop"]
fn a_decoder_loop_keeps_its_cache_on_the_device() {
    let [there, here] = both(ModelSpec::bytes("onnx", decoder(64))).map(|model| {
        let mut x = Tensor::new((0..64).map(|at| at as f32 / 64.0).collect(), &[1, 64]).unwrap();
        let mut cache = Tensor::zeros(DType::F32, &[0, 64]).unwrap();
        for step in 1..=20 {
            let options = RunOptions::new().keep_on_device("present");
            let outputs = model
                .run_with(&[("x", &x), ("past", &cache)], options)
                .unwrap();
            [x, cache] = outputs.into_vec().try_into().unwrap();
            assert_eq!(
                (x.device(), cache.device()),
                (DeviceId::CPU, model.device())
            );
            assert_eq!(cache.shape(), [step, 64]);
        }
        let inputs = [("x", &*x), ("past", &cache)];
        // A tensor on the device serves as a supplied output too.
        let kept = model
            .run_with(&inputs, RunOptions::new().keep_on_device("y"))
            .unwrap();
        let mut y = kept.into_vec().remove(0);
        let other = Tensor::new(vec![0.5f32; 64], &[1, 64]).unwrap();
        let written = RunOptions::new().write_into("y", y.view_mut());
        model
            .run_with(&[("x", &other), ("past", &cache)], written)
            .unwrap();
        let last = model.run(&[("x", &y), ("past", &cache)]).unwrap();
        // The cache may outlive its model.
        drop((model, cache));
        last
    });
    assert!(difference(&there["y"], &here["y"]) < 1e-4);
    assert!(difference(&there["present"], &here["present"]) < 1e-4);
}

#[test]
#[ignore = "needs the WebGPU provider and lavapipe; run by cargo xtask test-interop"]
fn its_options_are_checked_and_only_the_runtime_that_added_it_has_it() {
    let spec = ModelSpec::bytes("onnx", decoder(4)).provider("webgpu");
    let load = |with, key, value| {
        let model = runtime(with).load_model_with(&spec.clone().provider_option(key, value));
        model.map(drop).map_err(|error| error.to_string())
    };
    assert_eq!(load(true, "preferredLayout", "NCHW"), Ok(()));
    for (with, key, value, expected) in [
        (
            true,
            "preferedLayout",
            "NCHW",
            "did you mean preferredLayout?",
        ),
        (true, "preferredLayout", "sideways", "sideways"),
        (
            false,
            "preferredLayout",
            "NCHW",
            "has no webgpu execution provider",
        ),
    ] {
        let error = load(with, key, value).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
#[ignore = "needs the WebGPU provider and lavapipe; run by cargo xtask test-interop"]
fn threads_load_run_and_drop_its_models_at_once() {
    let work = |width: usize| {
        let x = Tensor::new(vec![0.5f32; width], &[1, width]).unwrap();
        let models = both(ModelSpec::bytes("onnx", decoder(width as i64)));
        for _ in 0..30 {
            let options = || RunOptions::new().keep_on_device("present");
            let run = |model: &Model| {
                model
                    .run_with(&[("x", &x), ("past", &x)], options())
                    .unwrap()
            };
            assert!(difference(&run(&models[0])["y"], &run(&models[1])["y"]) < 1e-4);
        }
    };
    std::thread::scope(|scope| drop([4, 8, 12].map(|width| scope.spawn(move || work(width)))));
}
