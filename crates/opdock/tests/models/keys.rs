//! Keys, bounds and files.

use std::io::ErrorKind;
use std::sync::Mutex;

use opdock::graph::Removal;
use opdock::models::{ModelCause, Progress};
use opdock::{DeviceKind, ModelSpec, Runtime};
use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{affine, affine_with};

use crate::every_backend::steps::{affine_result, assert_says, spec};
use crate::{runtime, with_rten};

#[test]
fn a_callers_key_skips_reading_until_it_is_removed() {
    let (runtime, folder) = (runtime(), Folder::new());
    let path = folder.write("m.onnx", affine());
    let keyed = ModelSpec::file(&path).key("encoder");
    runtime.load_model_with(&keyed).unwrap();
    std::fs::remove_file(&path).unwrap();
    assert_eq!(
        affine_result(&runtime.load_model_with(&keyed).unwrap()),
        [3.0, 7.0]
    );

    for other in [
        keyed.clone().backend("onnxruntime"),
        keyed.clone().device(DeviceKind::CUDA),
    ] {
        assert!(matches!(
            runtime.load_model_with(&other).unwrap_err().cause(),
            ModelCause::KeyInUse { .. }
        ));
    }
    assert_eq!(runtime.models().remove("encoder"), Removal::Removed);
    assert_eq!(
        runtime.load_model_with(&keyed).unwrap_err().io_kind(),
        Some(ErrorKind::NotFound)
    );
}

#[test]
fn the_same_content_shares_an_entry_whatever_its_path() {
    let (runtime, folder) = (runtime(), Folder::new());
    let first = runtime
        .load_model(folder.write("a.onnx", affine()))
        .unwrap();
    assert_eq!(
        runtime
            .load_model(folder.write("b.bin", affine()))
            .unwrap()
            .key(),
        first.key()
    );
    assert_eq!(runtime.models().stats().builds, 1);
}

#[test]
fn the_map_is_bounded_by_count_or_by_bytes() {
    let two_models = 2 * affine().len() as u64;
    for builder in [
        Runtime::builder().max_models(2),
        Runtime::builder().max_model_bytes(two_models),
    ] {
        let runtime = with_rten(builder);
        for key in ["a", "b", "a", "c"] {
            runtime.load_model_with(&spec(affine()).key(key)).unwrap();
        }
        assert_eq!(runtime.models().keys(), ["a", "c"]);
        assert_eq!(
            (
                runtime.models().stats().evictions,
                runtime.models().stats().bytes
            ),
            (1, two_models)
        );
    }
}

#[test]
fn a_load_reports_its_steps() {
    let (folder, steps) = (Folder::new(), Mutex::new(Vec::new()));
    let note = |step: Progress<'_>| steps.lock().unwrap().push(step.to_string());
    runtime()
        .load_model_with(&ModelSpec::file(folder.write("m.onnx", affine())).progress(&note))
        .unwrap();
    let steps = steps.into_inner().unwrap();
    assert!(
        steps[0].starts_with("reading ") && steps[0].contains("m.onnx"),
        "{steps:?}"
    );
    assert_eq!(steps.last().unwrap(), "compiling with rten on cpu");
}

#[test]
fn a_folder_is_not_a_model() {
    assert_says(
        runtime().load_model(Folder::new().path()).unwrap_err(),
        "folder",
    );
}

#[cfg(unix)]
#[test]
fn a_model_and_its_data_may_both_be_links_into_a_cache() {
    let (snapshot, blobs) = (Folder::new(), Folder::new());
    let model = affine_with(|model| model.external("scale", &[2], &[("location", "m.data")]));
    for (name, blob) in [
        ("m.onnx", blobs.write("1", model)),
        ("m.data", blobs.write("2", [0; 8])),
    ] {
        std::os::unix::fs::symlink(blob, snapshot.path().join(name)).unwrap();
    }
    assert_eq!(
        affine_result(
            &runtime()
                .load_model(snapshot.path().join("m.onnx"))
                .unwrap()
        ),
        [1.0, 1.0]
    );
}
