//! Element types, and tensors that are stored in a model.

use opdock_plugin::{DType, Result};

use crate::schema::tensor;
use crate::{Message, corrupt};

const TYPES: [(i64, DType); 22] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (8, DType::Str),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (14, DType::C64),
    (15, DType::C128),
    (16, DType::Bf16),
    (17, DType::F8E4M3Fn),
    (19, DType::F8E5M2),
    (21, DType::U4),
    (22, DType::I4),
    (23, DType::F4E2M1),
    (24, DType::F8E8M0),
];

/// The element type with this ONNX code, if opdock has it.
pub fn dtype(code: i64) -> Option<DType> {
    TYPES
        .iter()
        .find(|(other, _)| *other == code)
        .map(|&(_, dtype)| dtype)
}

/// ONNX's code for an element type; 0 stands for none.
pub fn code(dtype: DType) -> i64 {
    TYPES
        .iter()
        .find(|(_, other)| *other == dtype)
        .map_or(0, |&(code, _)| code)
}

/// The name of any ONNX element type, for messages.
pub fn type_name(code: i64) -> String {
    match (dtype(code), code) {
        (Some(dtype), _) => dtype.name(),
        (_, 18) => "f8e4m3fnuz",
        (_, 20) => "f8e5m2fnuz",
        _ => return format!("ONNX type {code}"),
    }
    .to_owned()
}

/// A stored tensor's element type, if opdock has it.
pub fn dtype_of(stored: &Message<'_>) -> Option<DType> {
    dtype(stored.int(tensor::DATA_TYPE)?)
}

/// The values of a stored tensor of 64-bit integers.
pub fn i64_values(stored: &Message<'_>) -> impl Iterator<Item = i64> {
    let raw = stored
        .byte_strings(tensor::RAW_DATA)
        .flat_map(|bytes| bytes.as_chunks().0);
    raw.map(|bytes| i64::from_le_bytes(*bytes))
        .chain(stored.ints(tensor::INT64_DATA))
}

/// A stored tensor's shape, and its number of elements.
pub(crate) fn shape(stored: &Message<'_>) -> Result<(Vec<usize>, usize)> {
    let sizes: Option<Vec<usize>> = stored
        .ints(tensor::DIMS)
        .map(|size| size.try_into().ok())
        .collect();
    let count = |sizes: &[usize]| {
        sizes
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size))
    };
    sizes
        .and_then(|sizes| count(&sizes).map(|count| (sizes, count)))
        .ok_or_else(|| {
            let sizes: Vec<_> = stored.ints(tensor::DIMS).collect();
            corrupt(format_args!(
                "the weight {:?} has the shape {sizes:?}",
                stored.text(tensor::NAME)
            ))
        })
}

/// The size that a stored tensor's raw data must have, if its type is one of opdock's and is not text.
pub(crate) fn raw_size(stored: &Message<'_>) -> Result<Option<usize>> {
    let (_, count) = shape(stored)?;
    let dtype = dtype_of(stored).filter(|&dtype| dtype != DType::Str);
    Ok(dtype.map(|dtype| count.saturating_mul(dtype.bits()).div_ceil(8)))
}

/// Checks that a tensor whose data is in the model has as much as its shape needs.
pub(crate) fn check_size(stored: &Message<'_>) -> Result<()> {
    let (name, (_, count)) = (stored.text(tensor::NAME), shape(stored)?);
    let raw = stored.byte_strings(tensor::RAW_DATA).next_back();
    let Some(dtype) = dtype_of(stored) else {
        return Ok(());
    };
    let packed = |number| stored.byte_strings(number).map(<[u8]>::len).sum();
    let listed = |number| stored.ints(number).count() * dtype.size();
    let found = match (raw, dtype) {
        (Some([_, ..]), DType::Str) => {
            return Err(corrupt(format_args!(
                "the weight {name:?} has raw data, which strings cannot have"
            )));
        }
        (_, DType::Str) => stored.byte_strings(tensor::STRING_DATA).count(),
        (Some(raw), _) => raw.len(),
        (None, DType::F32 | DType::C64) => packed(tensor::FLOAT_DATA),
        (None, DType::F64 | DType::C128) => packed(tensor::DOUBLE_DATA),
        (None, DType::I64) => listed(tensor::INT64_DATA),
        (None, DType::U32 | DType::U64) => listed(tensor::UINT64_DATA),
        // For a 4-bit type, each item is a byte that holds two elements.
        (None, _) => listed(tensor::INT32_DATA),
    };
    let (needed, unit) =
        raw_size(stored)?.map_or((count, "strings"), |size| (size, "bytes of data"));
    if found == needed {
        return Ok(());
    }
    Err(corrupt(format_args!(
        "the weight {name:?} has {found} {unit}, but its shape needs {needed}"
    )))
}
