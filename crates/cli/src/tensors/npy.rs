//! NumPy's `.npy` format, versions 1 to 3.
//!
//! The header is taken apart here and not by `npyz::NpyHeader`, which allocates whatever length a
//! file claims and multiplies its sizes unchecked.

use std::io::{BufWriter, Read, Write};
use std::iter;

use anyhow::{Context, Result, anyhow, bail, ensure};
use npyz::{Endianness, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use opdock::tensor::{DType, Tensor, TensorRef, View};
use py_literal::Value;

use super::describe;
use super::elements::{check_data_size, read_elements};
use crate::problem::with_help;

pub const MAGIC: &[u8] = b"\x93NUMPY";

const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Without its padding, the header of an array with NumPy's 64 dimensions is shorter.
const MAX_DICT_BYTES: usize = 2048;

const TYPES: &[(DType, TypeChar)] = &[
    (DType::Bool, TypeChar::Bool),
    (DType::I8, TypeChar::Int),
    (DType::I16, TypeChar::Int),
    (DType::I32, TypeChar::Int),
    (DType::I64, TypeChar::Int),
    (DType::U8, TypeChar::Uint),
    (DType::U16, TypeChar::Uint),
    (DType::U32, TypeChar::Uint),
    (DType::U64, TypeChar::Uint),
    (DType::F16, TypeChar::Float),
    (DType::F32, TypeChar::Float),
    (DType::F64, TypeChar::Float),
    (DType::C64, TypeChar::Complex),
    (DType::C128, TypeChar::Complex),
    // Strings are written as the first of these two.
    (DType::Str, TypeChar::UnicodeStr),
    (DType::Str, TypeChar::ByteStr),
];

struct Header {
    dtype: DType,
    ty: TypeStr,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// Reads the one array in a file of `size` bytes.
pub fn read(source: &mut dyn Read, size: u64) -> Result<Tensor> {
    let (text, header_size) = read_header(source, size)?;
    let Header {
        dtype,
        ty,
        fortran_order,
        mut shape,
    } = parse_header(&text)?;
    let what = describe(dtype, &shape);
    // The size of a Unicode string counts its characters, each of which takes 4 bytes.
    let is_unicode = ty.type_char() == TypeChar::UnicodeStr;
    let unit = if is_unicode { 4 } else { 1 };
    let sizes = shape.iter().map(|&size| size as u64);
    let declared = iter::once(ty.size_field())
        .chain(sizes)
        .try_fold(unit, u64::checked_mul)
        .with_context(|| format!("its header declares {what}, which is too large to exist"))?;
    check_data_size(size - header_size, declared, &what)?;
    if fortran_order {
        shape.reverse();
    }
    let big_endian = ty.endianness() == Endianness::Big;
    let stored = if dtype == DType::Str {
        let (count, width) = ((declared / unit).try_into()?, ty.size_field().try_into()?);
        let strings: Result<Vec<_>> = if is_unicode {
            let codes = read_elements(source, DType::U32, &[count], big_endian)?;
            codes.as_slice()?.chunks(width).map(from_codes).collect()
        } else {
            let bytes = read_elements(source, DType::U8, &[count], big_endian)?;
            bytes.as_slice()?.chunks(width).map(from_utf8).collect()
        };
        Tensor::from_strings(strings?, &shape)?
    } else {
        read_elements(source, dtype, &shape, big_endian)?
    };
    if fortran_order {
        transpose(&stored)
    } else {
        Ok(stored)
    }
}

fn from_codes(codes: &[u32]) -> Result<String> {
    let character = |&code: &u32| {
        char::from_u32(code)
            .with_context(|| format!("a string in it has U+{code:04X}, which is no character"))
    };
    unpadded(codes).iter().map(character).collect()
}

fn from_utf8(bytes: &[u8]) -> Result<String> {
    String::from_utf8(unpadded(bytes).to_vec()).map_err(|error| {
        let byte = bytes[error.utf8_error().valid_up_to()];
        anyhow!(with_help(
            format!("it holds byte strings that are not UTF-8: one has the byte {byte:#04x}"),
            "decode them before saving the array, as with numpy.char.decode(array, 'latin-1')"
        ))
    })
}

/// A string without the zeros that pad it to the array's width.
fn unpadded<T: Default + PartialEq>(units: &[T]) -> &[T] {
    let last = units.iter().rposition(|unit| *unit != T::default());
    &units[..last.map_or(0, |last| last + 1)]
}

/// The header's text, and where it ends.
fn read_header(source: &mut dyn Read, size: u64) -> Result<(String, u64)> {
    let mut position = 0;
    let mut next = |count: u64| -> Result<Vec<u8>> {
        position += count;
        ensure!(
            position <= size,
            "it is truncated: it ends inside its header, after {size} bytes"
        );
        ensure!(
            count <= MAX_HEADER_BYTES,
            "its header has {count} bytes, but the limit is {MAX_HEADER_BYTES}"
        );
        let mut bytes = vec![0; count as usize];
        source.read_exact(&mut bytes)?;
        Ok(bytes)
    };
    let start = next(8)?;
    ensure!(start.starts_with(MAGIC), "it is not in the .npy format");
    let length = match (start[6], start[7]) {
        (1, 0) => next(2)?,
        (2 | 3, 0) => next(4)?,
        (major, minor) => {
            bail!("it is a .npy file of version {major}.{minor}, but 1.0 to 3.0 are known")
        }
    };
    let length = length
        .iter()
        .rev()
        .fold(0, |length, &byte| length << 8 | u64::from(byte));
    let text = String::from_utf8_lossy(&next(length)?).into_owned();
    Ok((text, position))
}

fn parse_header(text: &str) -> Result<Header> {
    let mut text: String = text.split_ascii_whitespace().collect();
    if text.contains("'descr':[") {
        let message = match text.contains("'|O'") {
            true => "it holds a structured array with pickled objects",
            false => "it holds a structured array",
        };
        bail!(with_help(message, "save the one field that you need"));
    }
    let damaged = || anyhow!("its header is damaged");
    // The parser recurses, and backtracks for a time that is exponential in the nesting.
    if text.len() > MAX_DICT_BYTES
        || text.matches(['{', '(', '[']).count() > 4
        || text.contains('\\')
    {
        return Err(damaged());
    }
    // Python 2 wrote sizes as `3L`.
    text = text.replace("L,", ",").replace("L)", ")");
    let Ok(Value::Dict(entries)) = text.parse() else {
        return Err(damaged());
    };
    let get = |name: &str| {
        let entry = entries
            .iter()
            .find(|(key, _)| key.as_string().is_some_and(|key| key == name));
        entry.map(|(_, value)| value)
    };
    let (
        Some(Value::String(descr)),
        Some(&Value::Boolean(fortran_order)),
        Some(Value::Tuple(shape)),
    ) = (get("descr"), get("fortran_order"), get("shape"))
    else {
        return Err(damaged());
    };
    let (dtype, ty) = parse_descr(descr)?;
    let size = |value: &Value| {
        let size = value
            .as_integer()
            .and_then(|size| usize::try_from(size).ok());
        size.with_context(|| format!("its header is damaged: {value} is not a size"))
    };
    let shape = shape.iter().map(size).collect::<Result<_>>()?;
    Ok(Header {
        dtype,
        ty,
        fortran_order,
        shape,
    })
}

fn parse_descr(descr: &str) -> Result<(DType, TypeStr)> {
    // For NumPy, `=`, `|` and no mark at all each mean this machine's byte order.
    let ty: TypeStr = descr
        .parse()
        .or_else(|_| {
            let bare = descr.strip_prefix(['=', '|']).unwrap_or(descr);
            format!("{}{bare}", Endianness::of_machine()).parse()
        })
        .map_err(|_| anyhow!("its element type `{descr}` is unknown"))?;
    let is_it = |&&(dtype, kind): &&(DType, _)| {
        kind == ty.type_char()
            && match dtype {
                // With strings of no width, the file's size would not bound their number.
                DType::Str => ty.size_field() > 0,
                _ => ty.size_field() == dtype.size() as u64,
            }
    };
    if let Some(&(dtype, _)) = TYPES.iter().find(is_it) {
        return Ok((dtype, ty));
    }
    let held = match ty.type_char() {
        TypeChar::Object => bail!(with_help(
            format!("it holds pickled Python objects (`{descr}`), which a tensor cannot"),
            "if they are strings, save array.astype(str); if they are numbers, array.astype(float)"
        )),
        TypeChar::Float | TypeChar::Complex => "long doubles",
        TypeChar::ByteStr | TypeChar::UnicodeStr => "strings of no width",
        TypeChar::DateTime | TypeChar::TimeDelta => "dates or durations",
        _ => "raw bytes",
    };
    bail!(with_help(
        format!("it holds {held} (`{descr}`), which a tensor cannot"),
        "convert the array to bool, numbers or str before saving it; for bf16 and smaller floats, use .safetensors"
    ))
}

/// A row-major copy with the axes in reverse order.
fn transpose(tensor: &Tensor) -> Result<Tensor> {
    let shape: Vec<_> = tensor.shape().iter().rev().copied().collect();
    if tensor.dtype() == DType::Str {
        // A view of strings cannot have strides, so their positions are transposed instead.
        let positions = Tensor::new((0..tensor.len() as u64).collect(), tensor.shape())?;
        let (positions, strings) = (transpose(&positions)?, tensor.strings()?);
        let moved = positions
            .as_slice::<u64>()?
            .iter()
            .map(|&at| strings[at as usize]);
        return Ok(Tensor::from_strings(moved, &shape)?);
    }
    let stride = |axis| shape[..axis].iter().product::<usize>() as i64;
    let strides: Vec<_> = (0..shape.len()).map(stride).collect();
    Ok(View::strided(tensor, 0, &shape, &strides)?.to_contiguous()?)
}

/// Whether the format has a name for this type. It has none for `bf16`, the 8-bit floats and the
/// 4-bit types.
pub fn can_hold(dtype: DType) -> bool {
    TYPES.iter().any(|&(known, _)| known == dtype)
}

/// Writes a contiguous CPU tensor.
pub fn write(writer: &mut dyn Write, tensor: &TensorRef) -> Result<()> {
    if tensor.dtype() != DType::Str {
        write_header(writer, tensor, tensor.dtype().size())?;
        return Ok(writer.write_all(tensor.as_bytes()?)?);
    }
    let strings = tensor.strings()?;
    if let Some(index) = strings.iter().position(|text| text.ends_with('\0')) {
        bail!("string {index} ends in a NUL, which a .npy file would lose");
    }
    let lengths = strings.iter().map(|text| text.chars().count());
    let width = lengths.fold(1, usize::max);
    write_header(writer, tensor, width)?;
    let mut writer = BufWriter::new(writer);
    for text in strings {
        for character in text.chars().chain(iter::repeat('\0')).take(width) {
            writer.write_all(&u32::from(character).to_ne_bytes())?;
        }
    }
    Ok(writer.flush()?)
}

/// `size` counts the bytes of a number, or the characters of a string.
fn write_header(writer: &mut dyn Write, tensor: &TensorRef, size: usize) -> Result<()> {
    let dtype = tensor.dtype();
    let (_, kind) = TYPES
        .iter()
        .find(|&&(known, _)| known == dtype)
        .with_context(|| format!("a .npy file cannot hold {dtype}"))?;
    let order = if dtype.size() == 1 {
        Endianness::Irrelevant
    } else {
        Endianness::of_machine()
    };
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as u64).collect();
    WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(format!("{order}{kind}{size}").parse()?))
        .shape(&shape)
        .writer(writer)
        .write_header_only()?;
    Ok(())
}
