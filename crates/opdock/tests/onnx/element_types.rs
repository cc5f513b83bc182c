//! Strings, and numbers of under 16 bits, at a model's edges and in its plugin ops.

use opdock::{DType, Tensor};
use opdock_fixtures::onnx::{Attr, ModelBuilder, Type};

use super::signatures::{compile, refusal, with_kernel};
use crate::every_backend::steps::{apply, assert_says, cast, load, spec, unary, vector};
use crate::{backend_tests, runtime};

/// Each type that only some versions have, its code, and whether the oldest tested version has it.
const NARROW: [(DType, Type, bool); 6] = [
    (DType::F8E4M3Fn, Type::F8E4M3Fn, true),
    (DType::F8E5M2, Type::F8E5M2, true),
    (DType::I4, Type::I4, true),
    (DType::U4, Type::U4, true),
    (DType::F4E2M1, Type::F4E2M1, false),
    (DType::F8E8M0, Type::F8E8M0, false),
];

fn is_old() -> bool {
    crate::VERSION == "1.20.1"
}

backend_tests!(
    fn strings_pass_through_a_model_whole() {
        let model = ModelBuilder::new()
            .input("x", Type::Text, &[-1, 2])
            .texts("last", &[1, 2], &["end", ""])
            .node("Concat", &["x", "last"], &["y"], &[("axis", Attr::Int(0))])
            .untyped_output("y");
        let (model, long) = (load(model), "long ".repeat(1000));
        assert_eq!(model.outputs()[0].dtype(), DType::Str);
        for texts in [&["", "é", "a\0b", &long][..], &[]] {
            let x = Tensor::from_strings(texts.iter().copied(), &[texts.len() / 2, 2]).unwrap();
            let y = &model.run(&[("x", &x)]).unwrap()["y"];
            drop(x);
            assert_eq!(y.shape(), [texts.len() / 2 + 1, 2]);
            assert_eq!(y.strings().unwrap(), [texts, &["end", ""]].concat());
        }
    }

    fn a_string_that_is_not_utf8_is_an_error() {
        let model = ModelBuilder::new()
            .texts("w", &[2], &[b"ok", b"\xff\xfe"])
            .node("Identity", &["w"], &["y"], &[])
            .output("y", Type::Text);
        assert_says(
            load(model).run(&[]).unwrap_err(),
            "the output \"y\": element 1 of a tensor of strings is not UTF-8",
        );
    }

    fn a_tokenizer_takes_and_gives_strings_as_a_node() {
        let signature = "ai.onnx.contrib::Split(text: str[n]) -> (words: str[?], counts: i64[n])";
        let runtime = with_kernel(signature, |args| {
            let texts = args.input("text")?.strings()?;
            let counts = texts.iter().map(|text| text.split(' ').count() as i64);
            args.output("counts")?
                .into_slice()?
                .copy_from_slice(&counts.collect::<Vec<_>>());
            let words: Vec<_> = texts.iter().flat_map(|text| text.split(' ')).collect();
            args.set_strings("words", words.iter().copied(), &[words.len()])
        });
        let model = ModelBuilder::new()
            .input("x", Type::Text, &[-1])
            .node("ai.onnx.contrib::Split", &["x"], &["words", "counts"], &[])
            .node("Concat", &["words", "x"], &["y"], &[("axis", Attr::Int(0))])
            .output("y", Type::Text)
            .output("counts", Type::I64);
        let model = compile(&runtime, model);
        for (texts, words, counts) in [
            (&["to b\0é", ""][..], &["to", "b\0é", ""][..], &[2, 1][..]),
            (&[], &[], &[]),
        ] {
            let x = Tensor::from_strings(texts.iter().copied(), &[texts.len()]).unwrap();
            let outputs = model.run(&[("x", &x)]).unwrap();
            assert_eq!(outputs["y"].strings().unwrap(), [words, texts].concat());
            assert_eq!(outputs["counts"].to_vec::<i64>().unwrap(), counts);
        }
    }

    fn packed_and_8_bit_elements_have_the_values_that_onnx_runtime_gives_them() {
        for (dtype, element, bytes, expected) in [
            (DType::I4, Type::I4, &[0x8f, 0x07][..], [-1.0f32, -8.0, 7.0]),
            (DType::U4, Type::U4, &[0x8f, 0x07], [15.0, 8.0, 7.0]),
            (
                DType::F8E4M3Fn,
                Type::F8E4M3Fn,
                &[0x38, 0xfe, 0x01],
                [1.0, -448.0, 1.0 / 512.0],
            ),
            (
                DType::F8E5M2,
                Type::F8E5M2,
                &[0x3c, 0xfb, 0x38],
                [1.0, -57344.0, 0.5],
            ),
        ] {
            let model = ModelBuilder::new()
                .opset(21)
                .input("x", element, &[3])
                .floats("one", &[], &[1.0])
                .node("DequantizeLinear", &["x", "one"], &["y"], &[])
                .output("y", Type::F32)
                .build();
            let (runtime, x) = (runtime(), Tensor::from_bytes(bytes, dtype, &[3]).unwrap());
            assert_eq!(
                apply::<f32>(&runtime.load_model_with(&spec(model.clone())).unwrap(), &x),
                expected
            );
            let weighted = runtime
                .load_model_with(&spec(model).weight("x", &x))
                .unwrap();
            assert_eq!(
                weighted.run(&[]).unwrap()["y"].to_vec::<f32>().unwrap(),
                expected
            );
        }
        let model = load(unary("Cast", Type::F32, Type::F8E5M2, &cast(Type::F8E5M2)).opset(21));
        let y = &model.run(&[("x", &vector(&[1.0f32, -0.5]))]).unwrap()["y"];
        assert_eq!(
            (y.dtype(), y.as_bytes().unwrap()),
            (DType::F8E5M2, &[0x3c, 0xb8][..])
        );
    }

    fn a_generic_op_runs_on_each_type_that_the_library_has_and_names_any_other() {
        let signature = "test::copy<T: c64 | f8e4m3fn | f8e5m2 | f8e8m0 | f4e2m1 | i4 | u4>(x: T[n]) -> (y: T[n])";
        let runtime = with_kernel(signature, |args| {
            let x = args.input("x")?.as_bytes()?;
            args.output("y")?.as_bytes_mut()?.copy_from_slice(x);
            Ok(())
        });
        for (dtype, element, is_in_old) in NARROW {
            let model = unary("test::copy", element, element, &[]);
            if is_old() && !is_in_old {
                assert_says(
                    refusal(&runtime, model),
                    &format!("ONNX Runtime 1.20.1 has no tensors of {dtype}"),
                );
                continue;
            }
            let bytes = &[0x21, 0x43, 0x05, 0x77, 0x12][..dtype.byte_len(&[5]).unwrap()];
            let x = Tensor::from_bytes(bytes, dtype, &[5]).unwrap();
            let y = &compile(&runtime, model).run(&[("x", &x)]).unwrap()["y"];
            assert_eq!(
                (y.dtype(), y.shape(), y.as_bytes().unwrap()),
                (dtype, &[5][..], bytes)
            );
        }
    }

    fn an_op_that_needs_complex_numbers_is_refused_at_load() {
        for signature in [
            "test::fft(x: f32[n]) -> (y: c64[n])",
            "test::fft<O: c64>(x: f32[n], *, dtype: O = c64) -> (y: O[n])",
        ] {
            let model = ModelBuilder::new().input("x", Type::F32, &[1]).node(
                "test::fft",
                &["x"],
                &["y"],
                &[],
            );
            assert_says(
                refusal(
                    &with_kernel(signature, |_| Ok(())),
                    model.untyped_output("y"),
                ),
                "it has a node for test::fft: ONNX Runtime has no tensors of c64",
            );
        }
    }
);
