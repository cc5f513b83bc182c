//! Files and literals, as bytes and text go in and tensors come out.

use std::io::Cursor;

use opdock::tensor::{DType, Tensor};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::inputs::Given;
use super::literal::Literal;
use super::scalar::{Scalar, collect, elements};
use super::summary::summarise;
use super::{file, npy, safetensors};

fn read(bytes: &[u8]) -> Result<Tensor, String> {
    match file::read_from(&mut Cursor::new(bytes), None, "x") {
        Ok(Given::File(tensor)) => Ok(tensor),
        Ok(Given::Literal(_)) => Err("it is text".into()),
        Err(error) => Err(format!("{error:#}")),
    }
}

fn npy_file(version: u8, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}  \n");
    let length = (header.len() as u32).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [npy::MAGIC, &[version, 0], length, header.as_bytes(), data].concat()
}

fn safetensors_file(header: &str, data: &[u8]) -> Vec<u8> {
    [
        &(header.len() as u64).to_le_bytes(),
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn literal(text: &str, dtype: DType) -> Result<Tensor, String> {
    let tensor = Literal::parse(text).and_then(|literal| literal.expect(text).to_tensor(dtype));
    tensor.map_err(|error| error.to_string())
}

#[test]
fn byte_order_axis_order_and_version_do_not_change_the_values() {
    let data: Vec<u8> = [0i16, 3, 1, 4, 2, 5]
        .iter()
        .flat_map(|x| x.to_be_bytes())
        .collect();
    for (version, shape) in [(1, "(2, 1, 3)"), (2, "(2L, 1L, 3L)"), (3, "(2,1,3,)")] {
        let tensor = read(&npy_file(version, "'>i2'", "True", shape, &data)).unwrap();
        assert_eq!(tensor.shape(), [2, 1, 3]);
        assert_eq!(tensor.as_slice::<i16>().unwrap(), [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn a_type_without_a_byte_order_is_in_this_machines() {
    for descr in ["'=f4'", "'f4'", "'|f4'"] {
        let tensor = read(&npy_file(1, descr, "False", "(1,)", &1.5f32.to_ne_bytes())).unwrap();
        assert_eq!(tensor.as_slice::<f32>().unwrap(), [1.5]);
    }
}

#[test]
fn a_safetensors_header_may_start_with_white_space() {
    for space in [" ", "\r\n\t", &" ".repeat(40)] {
        let header = format!(r#"{space}{{"x":{{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}}}"#);
        let tensor = read(&safetensors_file(&header, &[7])).unwrap();
        assert_eq!(tensor.as_slice::<u8>().unwrap(), [7]);
    }
}

fn values(tensor: &Tensor) -> Vec<Scalar> {
    (0..tensor.len()).map(elements(tensor).unwrap()).collect()
}

#[test]
fn every_element_type_survives_a_literal_each_format_that_holds_it_and_printing() {
    use DType::*;
    for &dtype in DType::ALL {
        let other = if dtype == Bool { "0" } else { "2" };
        let literal = |text: &str| {
            let text = match dtype {
                Str => text.replace('1', "'é'").replace('2', "'two'"),
                _ => text.replace('2', other),
            };
            literal(&text, dtype).unwrap()
        };
        for text in ["1", "[[],[]]", "[[2,1,1],[1,1,2]]"] {
            let (tensor, mut files) = (literal(text), [Vec::new(), Vec::new()]);
            let is_odd_f4 = dtype == F4E2M1 && text == "1";
            assert_eq!(
                safetensors::write(&mut files[0], "y", &tensor).is_err(),
                [I4, U4, C128, Str].contains(&dtype) || is_odd_f4
            );
            assert_eq!(
                npy::write(&mut files[1], &tensor).is_err(),
                [Bf16, I4, U4, F4E2M1, F8E4M3Fn, F8E5M2, F8E8M0].contains(&dtype)
            );
            for file in files.iter().filter(|file| !file.is_empty()) {
                let back = read(file).unwrap();
                assert_eq!((back.dtype(), back.shape()), (dtype, tensor.shape()));
                assert_eq!(values(&back), values(&tensor));
            }
        }
        let expected = match dtype {
            Bool => "[False  True False]",
            Str => "['two' 'é' 'two']",
            C64 | C128 => "[2.+0.j 1.+0.j 2.+0.j]",
            _ if dtype.name().contains('f') => "[2. 1. 2.]",
            _ => "[2 1 2]",
        };
        assert_eq!(summarise(&literal("[2,1,2]")).unwrap(), expected);
    }
}

#[test]
fn four_bit_literals_are_packed_with_the_first_element_in_the_low_bits() {
    let bytes = |text, dtype| literal(text, dtype).unwrap().as_bytes().unwrap().to_vec();
    assert_eq!(bytes("[-1,2,-8]", DType::I4), [0x2f, 0x08]);
    assert_eq!(bytes("[0.5,-6]", DType::F4E2M1), [0xf1]);
}

#[test]
fn a_narrow_float_keeps_each_of_its_values_and_rounds_a_tie_to_the_even_one() {
    for (dtype, finite) in [
        (DType::F4E2M1, 8),
        (DType::F8E4M3Fn, 0x7f),
        (DType::F8E5M2, 0x7c),
        (DType::F8E8M0, 0xff),
    ] {
        let value = |code: u8| match values(&Tensor::from_bytes(&[code], dtype, &[]).unwrap())[..] {
            [Scalar::Float(value)] => value,
            _ => panic!("{dtype} is no float"),
        };
        let code = |value| {
            let tensor = collect(&[Scalar::Float(value)], dtype, &[], |_| "it").unwrap();
            tensor.as_bytes().unwrap()[0]
        };
        for high in 2..finite {
            let (low, middle) = (high - 1, value(high - 1).midpoint(value(high)));
            assert_eq!([value(low), middle.next_down()].map(code), [low; 2]);
            assert_eq!([value(high), middle.next_up()].map(code), [high; 2]);
            // A type without a fraction rounds a tie upwards.
            let even = if dtype == DType::F8E8M0 {
                high
            } else {
                high & !1
            };
            assert_eq!(code(middle), even, "{middle} as {dtype}");
        }
    }
}

#[test]
fn strings_and_complex_numbers_are_read_in_either_order_of_bytes_and_axes() {
    let data: Vec<_> = "a\0cé\0b\0\0"
        .chars()
        .flat_map(|c| u32::from(c).to_be_bytes())
        .collect();
    let tensor = read(&npy_file(1, "'>U2'", "True", "(2, 2)", &data)).unwrap();
    assert_eq!(tensor.strings().unwrap(), ["a", "\0b", "cé", ""]);
    let data = "a\0\0cé\0b\0\0\0\0".as_bytes();
    let tensor = read(&npy_file(1, "'|S3'", "True", "(2, 2)", data)).unwrap();
    assert_eq!(tensor.strings().unwrap(), ["a", "\0b", "cé", ""]);
    let data = [1f32, -2.0].map(f32::to_be_bytes).concat();
    let tensor = read(&npy_file(1, "'>c8'", "False", "()", &data)).unwrap();
    assert_eq!(values(&tensor), [Scalar::Complex([1.0, -2.0])]);
}

#[test]
fn a_file_that_is_no_tensor_is_refused_by_name() {
    let plain = |descr, shape, data| npy_file(1, descr, "False", shape, data);
    let two = r#"{"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]},
                  "xs":{"dtype":"U8","shape":[],"data_offsets":[1,2]}}"#;
    let nested = "(".repeat(900) + &")".repeat(900);
    for (bytes, message) in [
        (vec![], "empty"),
        (b"\x93NUM".to_vec(), "ends inside its header"),
        (
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(),
            "ends inside its header",
        ),
        (npy_file(4, "'|u1'", "False", "()", &[0]), "version 4.0"),
        (
            plain("'<f4'", "(2,)", &[0; 7]),
            "truncated: f32[2] needs 8 bytes of data, but there are 7",
        ),
        (plain("'<f4'", "(2,)", &[0; 11]), "3 bytes of trailing data"),
        (plain("'<f4'", "(1000000000000,)", &[]), "truncated"),
        (plain("'|u1'", "(4294967296, 4294967296)", &[]), "too large"),
        (plain("'|u1'", "(-1,)", &[]), "-1 is not a size"),
        (plain("'|u1'", &nested, &[]), "damaged"),
        (plain("'|b1'", "()", &[2]), "neither 0 nor 1"),
        (plain("'|O'", "(1,)", b"\x80\x04"), "pickled"),
        (
            plain("[('a', '<f4'), ('b', '|O')]", "(1,)", &[]),
            "structured array with pickled",
        ),
        (plain("'<c32'", "()", &[0; 32]), "long doubles"),
        (plain("'|O'", "(1,)", b"\x80\x04"), "array.astype(str)"),
        (
            plain("'|S2'", "()", b"a\xe9"),
            "not UTF-8: one has the byte 0xe9",
        ),
        (plain("'|S0'", "(1000000000000,)", &[]), "no width"),
        (plain("'<U0'", "(1000000000000,)", &[]), "no width"),
        (plain("'<U2'", "(2,)", &[0; 12]), "str[2] needs 16 bytes"),
        (plain("'<U4611686018427387904'", "()", &[]), "too large"),
        (plain("'<U1'", "()", &[0, 0xd8, 0, 0]), "U+D800"),
        (plain("'<M8[ns]'", "()", &[0; 8]), "dates"),
        (b"PK\x03\x04....".to_vec(), ".npz"),
        (b"\x80\x04\x95".to_vec(), "pickle"),
        (b"1,2,3\n".to_vec(), "a table of numbers"),
        (safetensors_file(two, &[0]), "truncated"),
        (safetensors_file(two, &[0; 2]), "no tensor called `x`"),
        (safetensors_file("{}", &[]), "no tensors"),
        (safetensors_file("{]", &[]), "damaged"),
        (
            safetensors_file(
                r#"{"x":{"dtype":"F8_E5M2FNUZ","shape":[],"data_offsets":[0,1]}}"#,
                &[0],
            ),
            "F8_E5M2FNUZ",
        ),
        (
            safetensors_file(
                r#"{"x":{"dtype":"F4","shape":[3],"data_offsets":[0,1]}}"#,
                &[0],
            ),
            "damaged",
        ),
    ] {
        let error = read(&bytes).expect_err(message);
        assert!(error.contains(message), "{message}: {error}");
    }
}

#[test]
fn a_literal_that_does_not_fit_is_refused_and_not_converted() {
    for (text, dtype, message) in [
        ("[1.5]", DType::I64, "1.5 is a float, not i64"),
        ("[true]", DType::F32, "true is a bool, not f32"),
        ("[256]", DType::U8, "256 is out of range for u8"),
        ("-1", DType::U64, "-1 is out of range for u64"),
        ("2", DType::Bool, "2 is out of range for bool"),
        ("16777217", DType::F32, "no exact value in f32"),
        ("70000", DType::F16, "out of range for f16"),
        ("1e39", DType::F32, "out of range for f32"),
        ("1e-60", DType::F32, "out of range for f32"),
        ("1e999", DType::F64, "out of range"),
        ("8", DType::I4, "8 is out of range for i4"),
        ("-1", DType::U4, "-1 is out of range for u4"),
        ("5", DType::F4E2M1, "5 has no exact value in f4e2m1"),
        ("7.0", DType::F4E2M1, "out of range for f4e2m1"),
        ("nan", DType::F4E2M1, "out of range for f4e2m1"),
        ("470.0", DType::F8E4M3Fn, "out of range for f8e4m3fn"),
        ("inf", DType::F8E4M3Fn, "out of range for f8e4m3fn"),
        ("1e9", DType::F8E5M2, "out of range for f8e5m2"),
        ("0", DType::F8E8M0, "out of range for f8e8m0"),
        ("-2", DType::F8E8M0, "out of range for f8e8m0"),
        ("1e-3+1e39j", DType::C64, "out of range for c64"),
        ("1j", DType::F64, "1j is a complex number, not f64"),
        ("'1'", DType::I64, "'1' is a string, not i64"),
        ("[1]", DType::Str, "1 needs quotes"),
        ("['a]", DType::Str, "the string 'a]"),
        ("'a','b'", DType::Str, "follows"),
        ("[[1,2],[3]]", DType::F32, "ragged"),
        ("[1,[2]]", DType::F32, "ragged"),
        ("[1,,2]", DType::F32, "has `,` where"),
        ("[é]", DType::F32, "has `é` where"),
        ("[[1,", DType::F32, "closing `]`"),
        ("[1]]", DType::F32, "follows"),
        (&"[".repeat(100_000), DType::F32, "more than 32 dimensions"),
    ] {
        let error = literal(text, dtype).expect_err(message);
        assert!(error.contains(message), "{message}: {error}");
    }
}

#[test]
fn a_path_is_not_taken_for_a_literal() {
    for path in [
        "x.npy",
        "./3",
        "obj",
        "j",
        "[1].npy",
        "f32:x.npy",
        "tensor(1).safetensors",
        "f32[2].npy",
        "float:a.npy",
        "np.zeros(3)",
        "(old) x",
        "[1].npz:x",
        "C:\\x",
        "[a].safetensors:w",
    ] {
        assert!(Literal::parse(path).unwrap().is_none(), "{path}");
    }
}

#[test]
fn a_large_tensor_is_shown_by_its_edges() {
    let tensor = Tensor::new(
        (0..2000).map(|x| x as f32 / 2.0 + 1.0).collect(),
        &[2, 1000],
    )
    .unwrap();
    let expected = "[[1.0000e+00 1.5000e+00 2.0000e+00 ... 4.9950e+02 5.0000e+02 5.0050e+02]\n \
                    [5.0100e+02 5.0150e+02 5.0200e+02 ... 9.9950e+02 1.0000e+03 1.0005e+03]]";
    assert_eq!(summarise(&tensor).unwrap(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_refused_or_read_within_its_size(
        is_npy: bool,
        edits in proptest::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), 32..127u8]), 1..3),
        cut: Index,
    ) {
        let mut bytes = if is_npy {
            npy_file(2, "'>f2'", "True", "(2, 3)", &[7; 12])
        } else {
            safetensors_file(r#"{"x":{"dtype":"I16","shape":[2,3],"data_offsets":[0,12]}}"#, &[7; 12])
        };
        prop_assert!(read(&bytes[..cut.index(bytes.len())]).is_err());
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(tensor) = read(&bytes) {
            prop_assert!(tensor.byte_len() < bytes.len());
        }
    }
}
