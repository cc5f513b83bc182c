//! Weights: inline, in other files, and from the caller.

use opdock::ModelSpec;
use opdock::models::ModelCause;
use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{ModelBuilder, Type, affine, affine_with};

use super::steps::{affine_result, apply, assert_says, spec, vector};
use crate::{backend_tests, runtime};

fn bytes_of(values: &[f32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn with_external_scale(entries: &[(&str, &str)]) -> Vec<u8> {
    affine_with(|model| model.external("scale", &[2], entries))
}

backend_tests!(
    fn a_callers_weight_replaces_an_initializer_an_input_or_a_file_and_may_then_be_dropped() {
        let runtime = runtime();
        let as_input = affine_with(|model| model.input("scale", Type::F32, &[2]));
        for model in [
            affine(),
            as_input,
            with_external_scale(&[("location", "absent.bin")]),
        ] {
            let scale = vector(&[10.0f32, 20.0]);
            let loaded = runtime
                .load_model_with(&spec(model).weight("scale", &scale))
                .unwrap();
            drop(scale);
            assert_eq!(affine_result(&loaded), [11.0, 41.0]);
            assert_eq!(loaded.weights()[1].to_string(), "scale: f32[2]");
        }
    }

    fn a_large_weight_is_copied_at_load() {
        let model = ModelBuilder::new()
            .input("x", Type::F32, &[1])
            .input("w", Type::F32, &[-1]);
        let model = model
            .node("Mul", &["x", "w"], &["y"], &[])
            .output("y", Type::F32)
            .build();
        let mut weight = vector(&vec![3.0f32; 100_000]);
        let model = runtime()
            .load_model_with(&spec(model).weight("w", &weight))
            .unwrap();
        weight.as_mut_slice::<f32>().unwrap().fill(0.0);
        assert!(apply::<f32>(&model, &vector(&[2.0f32])) == vec![6.0; 100_000]);
    }

    fn a_weight_that_does_not_match_is_refused() {
        for (name, weight, expected) in [
            (
                "scale",
                vector(&[1.0f32]),
                "\"scale\" is f32[1], but must be f32[2]",
            ),
            (
                "scale",
                vector(&[1i32, 2]),
                "\"scale\" is i32[2], but must be f32[2]",
            ),
            (
                "x",
                vector(&[1.0f32]),
                "\"x\" is f32[1], but must be f32[?, 2]",
            ),
            ("scael", vector(&[1.0f32, 2.0]), "did you mean \"scale\"?"),
        ] {
            assert_says(
                runtime()
                    .load_model_with(&spec(affine()).weight(name, &weight))
                    .unwrap_err(),
                expected,
            );
        }
    }

    fn models_that_differ_only_in_weights_never_share_an_entry() {
        let (runtime, folder) = (runtime(), Folder::new());
        let path = folder.write("m.onnx", with_external_scale(&[("location", "w.bin")]));
        for scale in [5.0f32, 6.0] {
            let values = [scale, 0.0];
            folder.write("w.bin", bytes_of(&values));
            let (inline, given) = (
                affine_with(|model| model.floats("scale", &[2], &values)),
                vector(&values),
            );
            for spec in [
                ModelSpec::file(&path),
                spec(inline),
                spec(affine()).weight("scale", &given),
            ] {
                assert_eq!(
                    affine_result(&runtime.load_model_with(&spec).unwrap()),
                    [scale + 1.0, 1.0]
                );
            }
        }
        assert_eq!(runtime.models().stats().builds, 6);
    }

    fn external_data_is_read_at_any_offset_and_from_a_subfolder_or_memory() {
        let folder = Folder::new();
        let content = [&[9][..], &bytes_of(&[4.0, 5.0]), &[9]].concat();
        std::fs::create_dir(folder.path().join("data")).unwrap();
        folder.write("data/w.bin", &content);
        let model =
            with_external_scale(&[("location", "data/w.bin"), ("offset", "1"), ("length", "8")]);
        let from_file = ModelSpec::file(folder.write("m.onnx", &model));
        for spec in [
            from_file,
            spec(model.clone()).external_file("data/w.bin", &content),
        ] {
            assert_eq!(
                affine_result(&runtime().load_model_with(&spec).unwrap()),
                [5.0, 11.0]
            );
        }
        let error = runtime().load_model_with(&spec(model)).unwrap_err();
        assert!(
            matches!(error.cause(), ModelCause::FileNotSupplied { .. }),
            "{error}"
        );
    }

    fn external_data_outside_the_folder_is_refused() {
        let (inside, outside) = (Folder::new(), Folder::new());
        let secret = outside.write("w.bin", bytes_of(&[4.0, 5.0]));
        let climbing = format!("../{}/w.bin", outside.path().file_name().unwrap().display());
        let mut locations = vec![secret.to_str().unwrap(), &climbing, ""];
        #[cfg(unix)]
        {
            std::os::unix::fs::symlink(&secret, inside.path().join("link.bin")).unwrap();
            locations.push("link.bin");
        }
        for location in locations {
            let path = inside.write("m.onnx", with_external_scale(&[("location", location)]));
            let error = runtime().load_model(path).unwrap_err();
            assert!(
                matches!(error.cause(), ModelCause::OutsideFolder { .. }),
                "{error}"
            );
        }
    }

    fn external_data_that_is_missing_short_or_a_pointer_says_so() {
        let folder = Folder::new();
        let path = folder.write("m.onnx", with_external_scale(&[("location", "w.bin")]));
        assert_says(
            runtime().load_model(&path).unwrap_err(),
            "its file \"w.bin\" cannot be read",
        );
        folder.write("w.bin", [0; 7]);
        assert_says(
            runtime().load_model(&path).unwrap_err(),
            "its file \"w.bin\" is truncated: it has 7 bytes",
        );
        folder.write(
            "w.bin",
            "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 8\n",
        );
        assert_says(
            runtime().load_model(&path).unwrap_err(),
            "its file \"w.bin\" is a Git LFS pointer",
        );
    }
);
