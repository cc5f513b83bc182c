//! Orderly shutdown.

use opdock::{Runtime, View};

#[test]
fn shutdown_is_repeatable_starts_nothing_and_leaves_the_runtime_usable() {
    let runtime = Runtime::new().unwrap();
    runtime.shutdown().unwrap();
    assert!(runtime.loaded().is_empty());
    let x = View::new(&[0.0f32], &[1]).unwrap();
    for _ in 0..2 {
        let y = runtime
            .call("base::softmax")
            .unwrap()
            .input(&x)
            .run_one()
            .unwrap();
        runtime.shutdown().unwrap();
        assert_eq!(y.as_slice::<f32>().unwrap(), [1.0]);
    }
}

#[test]
#[cfg(feature = "rten")]
fn shutdown_releases_models_and_lets_their_holders_finish() {
    let (runtime, bytes) = (Runtime::new().unwrap(), opdock_fixtures::onnx::affine());
    let model = runtime
        .load_model_with(&opdock::ModelSpec::bytes("onnx", &bytes).backend("rten"))
        .unwrap();
    runtime.shutdown().unwrap();
    assert!(runtime.models().is_empty());
    drop(runtime);
    let outputs = model
        .run(&[("x", &View::new(&[1.0f32, 2.0], &[1, 2]).unwrap())])
        .unwrap();
    assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), [3.0, 7.0]);
}
