//! Damaged models, and requests that cannot be met.

use opdock_fixtures::Folder;
use opdock_fixtures::onnx::{Type, affine, affine_with};

use super::steps::{assert_says, spec, unary};
use crate::{backend_tests, runtime};

backend_tests!(
    fn a_model_cut_at_any_byte_is_called_truncated() {
        let (runtime, model) = (runtime(), affine());
        for length in 1..model.len() {
            assert_says(
                runtime
                    .load_model_with(&spec(model[..length].to_vec()))
                    .unwrap_err(),
                "it is truncated",
            );
        }
    }

    fn what_is_not_a_model_is_named() {
        let short_weight = affine_with(|model| model.floats("scale", &[2], &[1.0]));
        let mut overwritten = affine();
        overwritten[20..60].fill(0);
        for (content, expected) in [
            (&b""[..], "it is empty"),
            (
                b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 8\n",
                "it is a Git LFS pointer",
            ),
            (b"\n<!DOCTYPE html><title>404</title>", "a web page"),
            (b"PK\x03\x04\0\0\0\0", "a PyTorch checkpoint"),
            (b"\xff\xfe\xfd\xfc", "it is corrupt, or not an ONNX model"),
            (&overwritten, "it is corrupt"),
            (
                &short_weight,
                "it is corrupt: the weight \"scale\" has 4 bytes of data, but its shape needs 8",
            ),
        ] {
            assert_says(
                runtime()
                    .load_model_with(&spec(content.to_vec()))
                    .unwrap_err(),
                expected,
            );
        }
    }

    fn no_change_of_one_byte_makes_the_backend_panic() {
        let (runtime, model) = (runtime(), affine());
        for (index, mask) in (0..model.len()).flat_map(|index| [(index, 0x01), (index, 0x84)]) {
            let mut damaged = model.clone();
            damaged[index] ^= mask;
            if let Err(error) = runtime.load_model_with(&spec(damaged).option("threads", "1")) {
                assert!(!error.to_string().contains("panicked"), "{error}");
            }
            runtime.models().clear();
        }
    }

    fn an_unknown_node_names_its_op_and_the_plugins_that_failed() {
        let (runtime, folder) = (runtime(), Folder::new());
        folder.write("libdemo.so", "not a library");
        // SAFETY: nothing in the folder can be loaded.
        unsafe { runtime.add_dir(folder.path()) }.unwrap();
        let error = runtime
            .load_model_with(&spec(
                unary("demo::twirl", Type::F32, Type::F32, &[]).build(),
            ))
            .unwrap_err();
        assert_says(&error, "demo::twirl");
        assert_says(&error, "libdemo.so");
        assert_says(
            runtime
                .load_model_with(&spec(unary("Twirl", Type::F32, Type::F32, &[]).build()))
                .unwrap_err(),
            "Twirl",
        );
    }

    fn an_input_of_a_type_that_cannot_be_passed_is_refused_by_name() {
        for (element, expected) in [
            (
                Type::F8E4M3Fnuz,
                "its input \"x\" is a tensor of f8e4m3fnuz",
            ),
            (Type::C64, "c64"),
        ] {
            let model = unary("Identity", element, element, &[]).build();
            let error = runtime().load_model_with(&spec(model)).unwrap_err();
            assert_says(&error, "\"x\"");
            assert_says(&error, expected);
        }
    }

    fn a_weight_of_strings_or_of_packed_elements_must_fill_its_shape() {
        let start = || unary("Identity", Type::F32, Type::F32, &[]);
        for (model, expected) in [
            (
                start().texts("w", &[3], &["a", "b"]),
                "has 2 strings, but its shape needs 3",
            ),
            (
                start().weight("w", Type::Text, &[1], &[1; 16]),
                "has raw data, which strings cannot have",
            ),
            (
                start().weight("w", Type::I4, &[3], &[0; 3]),
                "has 3 bytes of data, but its shape needs 2",
            ),
        ] {
            assert_says(
                runtime().load_model_with(&spec(model.build())).unwrap_err(),
                expected,
            );
        }
    }

    fn an_option_is_part_of_the_key_and_a_wrong_one_is_refused() {
        let runtime = runtime();
        let load = |key, value| runtime.load_model_with(&spec(affine()).option(key, value));
        assert_ne!(
            load("threads", "1").unwrap().key(),
            load("threads", "2").unwrap().key()
        );
        assert_says(load("threads", "0").unwrap_err(), "must be 1 to 1024");
        assert_says(load("treads", "1").unwrap_err(), "treads");
    }

    fn a_gpu_that_the_backend_cannot_use_is_an_error_and_never_the_cpu() {
        for device in ["cuda:0", "hip:1"].map(|name| name.parse::<opdock::DeviceId>().unwrap()) {
            let error = runtime()
                .load_model_with(&spec(affine()).device(device))
                .unwrap_err();
            let [refusal] = error.refusals() else {
                panic!("{error}")
            };
            assert_eq!(
                (refusal.device, refusal.failure.kind()),
                (device, opdock::graph::FailureKind::Unsupported)
            );
        }
    }
);
