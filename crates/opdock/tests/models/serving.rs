//! Loading models as a server does: swapping them, backing off, and explaining a fallback.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use opdock::device::{DeviceInfo, Unavailable};
use opdock::{DeviceKind, ModelSpec, Runtime};
use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{affine, affine_with};
use tracing::Level;

use crate::every_backend::steps::{affine_result, assert_says, spec, vector};
use crate::log::logged;
use crate::{runtime, with_rten};

#[test]
fn a_model_is_replaced_under_load_without_a_failed_request() {
    let (runtime, is_done) = (runtime(), AtomicBool::new(false));
    let version = |n: u8| spec(affine_with(|it| it.floats("scale", &[2], &[n.into(), 0.0])));
    assert!(runtime.model("live").is_none());
    let first = runtime.replace_model("live", &version(0)).unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut latest = 0.0;
                while !is_done.load(Relaxed) {
                    let seen = affine_result(&runtime.model("live").unwrap())[0];
                    assert!(seen >= latest);
                    latest = seen;
                }
            });
        }
        let failures = (1..=40)
            .filter(|&n| runtime.replace_model("live", &version(n)).is_err())
            .count();
        let damaged = runtime.replace_model("live", &spec(affine()[..20].to_vec()));
        is_done.store(true, Relaxed);
        assert_eq!((failures, damaged.is_err()), (0, true));
    });
    assert_eq!(affine_result(&runtime.model("live").unwrap())[0], 41.0);
    assert_eq!((affine_result(&first)[0], runtime.models().len()), (1.0, 1));
}

#[test]
fn a_failed_load_is_not_tried_again_until_its_pause_has_passed() {
    let (folder, hour) = (Folder::new(), Duration::from_secs(3600));
    let runtime = with_rten(Runtime::builder().load_backoff(hour, hour));
    let spec = ModelSpec::file(folder.path().join("m.onnx")).key("m");
    assert!(runtime.load_model_with(&spec).unwrap_err().retry_after() > Some(hour / 2));
    let path = folder.write("m.onnx", affine());
    let error = runtime.load_model_with(&spec).unwrap_err();
    assert_eq!(error.io_kind(), Some(std::io::ErrorKind::NotFound));
    assert_says(error, "it is not tried again for");
    runtime.load_model(&path).unwrap();
    let (wrong, right) = (vector(&[1f32; 3]), vector(&[1f32; 2]));
    let with = |scale| runtime.load_model_with(&ModelSpec::file(&path).weight("scale", scale));
    assert!(with(&wrong).is_err() && with(&right).is_ok());
    runtime.replace_model("m", &spec).unwrap();
    runtime.load_model_with(&spec).unwrap();
}

#[test]
fn the_pause_doubles_with_each_failure_and_a_success_ends_it() {
    let (folder, first) = (Folder::new(), Duration::from_millis(100));
    let runtime = with_rten(Runtime::builder().load_backoff(first, first * 600));
    let load = || runtime.load_model(folder.path().join("m.onnx"));
    let mut pauses = Vec::new();
    for _ in 0..3 {
        pauses.push(load().unwrap_err().retry_after().unwrap());
        thread::sleep(pauses[pauses.len() - 1]);
    }
    assert!(
        pauses[0] <= first && pauses[2] > first * 2 && pauses[2] <= first * 4,
        "{pauses:?}"
    );
    std::fs::remove_file({
        let path = folder.write("m.onnx", affine());
        load().unwrap();
        path
    })
    .unwrap();
    assert!(load().unwrap_err().retry_after() <= Some(first));
}

#[test]
fn a_broken_driver_is_among_the_refusals_and_an_absent_one_is_not() {
    let runtime = runtime();
    let broken = || Err::<Vec<DeviceInfo>, _>(Unavailable::failed("cuInit gave 999"));
    runtime
        .devices()
        .register(DeviceKind::CUDA, broken)
        .unwrap();
    let model = runtime.load_model_with(&spec(affine())).unwrap();
    let [refusal] = model.refusals() else {
        panic!("{model:?}")
    };
    assert_says(refusal, "driver on cuda:0: ");
    assert_says(refusal, "cuInit gave 999");
}

#[test]
fn options_for_another_backend_or_a_gpu_do_not_end_fallback_but_a_provider_does() {
    let runtime = crate::choosing::three_backends();
    let scoped = spec(affine()).option_for("onnxruntime", "optimization", "none");
    assert_eq!(
        runtime.load_model_with(&scoped).unwrap().backend().name(),
        "rten"
    );
    let log = logged(Level::WARN, || {
        let model = runtime.load_model_with(&spec(affine()).provider_option("use_tf32", "0"));
        assert_eq!(model.unwrap().backend().name(), "rten");
    });
    assert_says(log, "the provider's options are not used");
    let named = spec(affine()).provider("cuda").backend("rten");
    assert_says(runtime.load_model_with(&named).unwrap_err(), "provider");
}
