//! The forms in which people have arrays: printed, saved as text, and in archives.

use std::io::{Cursor, Write};

use opdock::fs::{FileSystems, Location};
use opdock::tensor::{DType, Tensor};
use zip::CompressionMethod::{Deflated, Stored};
use zip::write::SimpleFileOptions;

use super::inputs::Given;
use super::literal::Literal;
use super::summary::summarise;
use super::{describe, file, npy};

/// The tensor as opdock prints it. One that states no type is taken as `dtype`.
fn shown(given: anyhow::Result<Given>, dtype: DType) -> String {
    let tensor = given.and_then(|given| match given {
        Given::File(tensor) => Ok(tensor),
        Given::Literal(literal) => {
            literal.to_tensor(literal.dtype.or(literal.usual).unwrap_or(dtype))
        }
    });
    match tensor {
        Ok(it) => format!(
            "{} {}",
            describe(it.dtype(), it.shape()),
            summarise(&it).unwrap()
        ),
        Err(error) => format!("{error:#}"),
    }
}

fn typed(text: &str, dtype: DType) -> String {
    shown(
        Literal::parse(text).map(|it| Given::Literal(it.expect(text))),
        dtype,
    )
}

#[test]
fn an_array_is_read_as_numpy_pytorch_and_opdock_print_it() {
    for (text, expected) in [
        (
            "[[ 1. -2.]\n [ 3.  4.]]",
            "f32[2, 2] [[ 1. -2.]\n [ 3.  4.]]",
        ),
        ("[1.e-05 2.e+00    nan]", "f32[3] [1.e-05 2.e+00    nan]"),
        ("array([1, 2], dtype=int32)", "i32[2] [1 2]"),
        (
            "np.array([[1], [2]], dtype=np.uint8)",
            "u8[2, 1] [[1]\n [2]]",
        ),
        ("array([], shape=(0, 3), dtype=float64)", "f64[0, 3] []"),
        ("array(2.5, dtype=float16)", "f16[] 2.5"),
        ("array(['a]', 'b=c'], dtype='<U3')", "str[2] ['a]' 'b=c']"),
        ("[np.float32(1.5), np.float32(2.0)]", "f32[2] [1.5 2. ]"),
        ("bool:[np.True_, FALSE]", "bool[2] [ True False]"),
        ("c64:[1. +2.5j 0.5-1.j ]", "c64[2] [1. +2.5j 0.5-1.j ]"),
        ("c128:(1+2j)", "c128[] (1+2j)"),
        (
            "tensor([1., 2.], device='cuda:0', dtype=torch.bfloat16,\n  grad_fn=<AddBackward0>)",
            "bf16[2] [1. 2.]",
        ),
        (
            "Parameter containing:\ntensor([0.5], requires_grad=True)",
            "f32[1] [0.5]",
        ),
        ("tensor([], size=(2, 0))", "f32[2, 0] []"),
        ("y: str[]\n'a' b", "str[] 'a' b"),
        (r"array(['\x01'], dtype=StringDType())", r"str[1] ['\x01']"),
        ("array([1], dtype = '>i2')", "i16[1] [1]"),
        ("np.array([1], np.int8)", "i8[1] [1]"),
        ("array([1700000000.5])", "f64[1] [1.7e+09]"),
        ("array([0, 0.5])", "f64[2] [0.  0.5]"),
        ("[np.float32(0.5), np.float64(2.0)]", "f64[2] [0.5 2. ]"),
        ("[np.int64(1), 0.5]", "f64[2] [1.  0.5]"),
        ("Array([1.], dtype=float32, weak_type=True)", "f32[1] [1.]"),
        ("tf.Tensor(3, shape=(), dtype=int32)", "i32[] 3"),
        ("matrix([[1]], dtype='u1')", "u8[1, 1] [[1]]"),
        ("array([1], dtype='f8')", "f64[1] [1.]"),
        ("np.uint8(3)", "u8[] 3"),
        ("tensor(3)", "f32[] 3.0"),
        ("y: i64[2, 1]\n[[1]\n [2]]", "i64[2, 1] [[1]\n [2]]"),
        ("y: f64[]\n0.5", "f64[] 0.5"),
        ("((1, 2), (3, −4))", "f32[2, 2] [[ 1.  2.]\n [ 3. -4.]]"),
        ("Float64:[1]", "f64[1] [1.]"),
        ("torch.float:[1]", "f32[1] [1.]"),
        ("float8_e4m3fn:[448]", "f8e4m3fn[1] [448.]"),
    ] {
        assert_eq!(typed(text, DType::F32), expected, "{text}");
    }
}

#[test]
fn a_form_that_could_mean_two_things_is_refused_with_the_cause() {
    for (text, cause) in [
        ("[1,5 2,5]", "commas between some values and only spaces"),
        ("[1 2 ... 8 9]", "values were left out"),
        ("[1,000, 2,000]", "the end of a larger number"),
        ("[1,024.5, 2,048.25]", "the end of a larger number"),
        ("[np.float64(1 2)]", "where a number"),
        ("np.int8(1.5)", "1.5 is a float, not i8"),
        ("torch.Tensor(3)", "a size and no values"),
        ("array([1., 2.], shape=[3])", "states the shape [3]"),
        ("array([1.], shape=(1, x))", "is not a shape"),
        ("np.array([1, 2]).reshape(2, 1)", "`.reshape(2, 1)` follows"),
        ("np.array([[1, 2]]).T", "`.T` follows"),
        ("[tensor(1.), tensor(2.)]", "a list of arrays"),
        ("array([b'a'], dtype='|S5')", "byte strings"),
        ("[np.sqrt(4)]", "where a number"),
        ("array([1], ndmin=2)", "the keyword `ndmin`"),
        ("f64:array([1], dtype=int32)", "both f64 and i32"),
        ("array('é)", "the string"),
        ("float:[1]", "f32 or f64"),
        ("array([1], dtype='i8')", "ambiguous"),
        ("y: f32[3]\n[1. 2.]", "states the shape [3], but has [2]"),
        ("tensor([1., 2.]", "closing `)`"),
    ] {
        let error = typed(text, DType::F32);
        assert!(error.contains(cause), "{text}: {error}");
    }
}

fn saved(bytes: &[u8], chosen: Option<&str>) -> String {
    shown(
        file::read_from(&mut Cursor::new(bytes), chosen, "x"),
        DType::F32,
    )
}

#[test]
fn a_printed_array_is_read_from_a_text_file_in_any_usual_encoding() {
    let text = "\u{feff}y: i32[2]\r\n[1 2]\r\n";
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &wide] {
        assert_eq!(saved(bytes, None), "i32[2] [1 2]");
    }
    assert!(saved(b"['caf\xe9']", None).contains("another encoding"));
    assert!(saved(b"\"a\",\"b\"\n1,2\n3,4\n", None).contains("does not say what its shape is"));
}

fn archive(method: zip::CompressionMethod, names: &[&str]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (index, name) in (0..).zip(names) {
        // NumPy always writes the 64-bit form.
        let options = SimpleFileOptions::default().large_file(true);
        zip.start_file(*name, options.compression_method(method))
            .unwrap();
        npy::write(&mut zip, &Tensor::new(vec![index, 77u8], &[2]).unwrap()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn an_archive_gives_its_only_array_the_inputs_or_the_chosen_one() {
    for method in [Stored, Deflated] {
        assert_eq!(
            saved(&archive(method, &["arr_0.npy"]), None),
            "u8[2] [ 0 77]"
        );
        let two = archive(method, &["w.npy", "x.npy"]);
        assert_eq!(saved(&two, None), "u8[2] [ 1 77]");
        assert_eq!(saved(&two, Some("w")), "u8[2] [ 0 77]");
        assert!(saved(&two, Some("z")).contains("FILE.npz:NAME"));
        assert!(saved(&two[..two.len() - 30], None).contains("truncated"));
    }
    assert!(saved(&archive(Stored, &["model/data.pkl"]), None).contains("PyTorch checkpoint"));

    let mut damaged = archive(Stored, &["x.npy"]);
    let at = damaged
        .windows(3)
        .position(|it| it == [b'\n', 0, 77])
        .unwrap();
    damaged[at + 2] = 78;
    assert!(
        saved(&damaged, None).contains("checksum"),
        "{}",
        saved(&damaged, None)
    );
}

#[test]
fn a_local_file_that_changes_while_it_is_read_is_an_error() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    npy::write(&mut file, &Tensor::new(vec![1u8], &[1]).unwrap()).unwrap();
    file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
    let mut source =
        crate::location::open(&FileSystems::new(), &Location::path(file.path())).unwrap();
    std::io::Seek::seek_relative(&mut file, -1).unwrap();
    file.write_all(&[2]).unwrap();
    let error = shown(file::read_from(&mut *source, None, "x"), DType::U8);
    assert!(error.contains("changed while it was being read"), "{error}");
}
