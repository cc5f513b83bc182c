//! Optimised models in the cache on disk.

use std::fs;

use opdock::models::Progress;
use opdock::{Cache, CacheUse, Model, ModelSpec, Runtime, Tensor};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};
use opdock_fixtures::{Folder, c_sample};

use super::runtime_from;
use crate::backend_tests;
use crate::every_backend::steps::vector;

/// A load as a new process would make it, and whether it was a hit.
fn load(folder: &Folder, spec: &ModelSpec<'_>) -> (Model, bool) {
    let runtime = runtime_from(Runtime::builder().cache(Cache::new(folder.path().join("cache"))));
    // SAFETY: it is our own fixture.
    unsafe { runtime.add(c_sample()) }.unwrap();
    let model = runtime.load_model_with(spec).unwrap();
    let is_hit = model.cache_use() == Some(&CacheUse::Hit);
    (model, is_hit)
}

const SIZE: usize = 256;

/// A model that multiplies `x` by the matrix in the file `w.data`.
fn product_with_external_weights(folder: &Folder) -> ModelSpec<'static> {
    let model = ModelBuilder::new()
        .input("x", Type::F32, &[1, SIZE as i64])
        .external("w", &[SIZE as i64; 2], &[("location", "w.data")])
        .node("MatMul", &["x", "w"], &["y"], &[])
        .output("y", Type::F32);
    ModelSpec::file(folder.write("m.onnx", model.build()))
}

backend_tests!(
    fn a_restored_model_has_its_interface_its_plugin_ops_and_its_guarded_divisions() {
        let model = ModelBuilder::new()
            .metadata("test", &[("note", "kept")])
            .input("x", Type::F32, &[-1])
            .input("n", Type::I64, &[])
            .ints("twelve", &[], &[12])
            .node(
                "cdemo::clamp",
                &["x"],
                &["low"],
                &[("high", Attr::Float(2.0))],
            )
            .node(
                "cdemo::clamp",
                &["x"],
                &["high"],
                &[("high", Attr::Float(4.0))],
            )
            .node("Div", &["twelve", "n"], &["share"], &[])
            .output("low", Type::F32)
            .output("high", Type::F32)
            .output("share", Type::I64);
        let folder = Folder::new();
        let spec = ModelSpec::file(folder.write("m.onnx", model.build()));
        for spec in [spec.clone(), spec.key("k")] {
            let [(first, false), (second, true)] = [(); 2].map(|()| load(&folder, &spec)) else {
                panic!("it is not a miss and then a hit");
            };
            Cache::new(folder.path().join("cache")).clear().unwrap();
            assert_eq!(
                (first.inputs(), first.outputs()),
                (second.inputs(), second.outputs())
            );
            assert_eq!(
                (second.weights()[0].name(), &*second.metadata()["note"]),
                ("twelve", "kept")
            );
            let run = |n: i64| {
                let n = Tensor::new(vec![n], &[]).unwrap();
                second.run(&[("x", &vector(&[9f32])), ("n", &n)])
            };
            let outputs = run(4).unwrap();
            assert_eq!(outputs["low"].as_slice::<f32>().unwrap(), [2.0]);
            assert_eq!(outputs["high"].as_slice::<f32>().unwrap(), [4.0]);
            assert_eq!(outputs["share"].as_slice::<i64>().unwrap(), [3]);
            assert!(
                run(0)
                    .unwrap_err()
                    .to_string()
                    .contains("divides an integer by 0")
            );
        }
    }

    fn weights_from_a_file_or_from_the_caller_are_in_the_entry_and_in_its_key() {
        let folder = Folder::new();
        let spec = product_with_external_weights(&folder);
        let x = Tensor::new(vec![1f32; SIZE], &[1, SIZE]).unwrap();
        let check = |spec: &ModelSpec<'_>, value: f32| {
            for expected in [false, true] {
                let (model, is_hit) = load(&folder, spec);
                let y = model.run(&[("x", &x)]).unwrap()[0].to_vec::<f32>().unwrap();
                assert_eq!((is_hit, y), (expected, vec![value * SIZE as f32; SIZE]));
            }
        };
        for value in [1f32, 2.0] {
            let w = Tensor::new(vec![value; SIZE * SIZE], &[SIZE; 2]).unwrap();
            folder.write("w.data", w.as_bytes().unwrap());
            for spec in [spec.clone(), spec.clone().key("k")] {
                check(&spec, value);
                check(&spec.weight("w", &w), value);
            }
        }
    }

    fn weights_that_change_during_a_load_are_not_kept_under_the_old_ones_key() {
        let folder = Folder::new();
        let spec = product_with_external_weights(&folder);
        let matrix = |value: f32| value.to_le_bytes().repeat(SIZE * SIZE);
        let (file, old) = (
            folder.write("w.data", matrix(1.0)),
            folder.path().join("old"),
        );
        let swap = |step: Progress<'_>| {
            if matches!(step, Progress::Restoring) && !old.exists() {
                fs::rename(&file, &old).unwrap();
                folder.write("w.data", matrix(2.0));
            }
        };
        load(&folder, &spec.clone().progress(&swap));
        fs::rename(&old, &file).unwrap();

        let x = Tensor::new(vec![1f32; SIZE], &[1, SIZE]).unwrap();
        let y = load(&folder, &spec).0.run(&[("x", &x)]).unwrap();
        assert_eq!(y[0].as_slice::<f32>().unwrap(), [SIZE as f32; SIZE]);
    }
);
