//! Element types, and tensors that are stored in a model.

use opdock_plugin::{DType, Result};

use crate::schema::tensor;
use crate::{Message, corrupt};

const TYPES: [(i64, DType); 13] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::Bf16),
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
        (_, 8) => "string",
        (_, 14 | 15) => "complex",
        (_, 17..=20 | 24) => "8-bit float",
        (_, 21 | 22) => "4-bit integer",
        (_, 23) => "4-bit float",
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

/// The size that a stored tensor's raw data must have, if its type is one of opdock's.
pub(crate) fn raw_size(stored: &Message<'_>) -> Result<Option<usize>> {
    let (_, count) = shape(stored)?;
    Ok(dtype_of(stored).map(|dtype| count.saturating_mul(dtype.size())))
}

/// Checks that a tensor whose data is in the model has as much as its shape needs.
pub(crate) fn check_size(stored: &Message<'_>) -> Result<()> {
    let (Some(dtype), Some(needed)) = (dtype_of(stored), raw_size(stored)?) else {
        return Ok(());
    };
    let packed = |number| stored.byte_strings(number).map(<[u8]>::len).sum();
    let found = match (stored.byte_strings(tensor::RAW_DATA).next_back(), dtype) {
        (Some(raw), _) => raw.len(),
        (None, DType::F32) => packed(tensor::FLOAT_DATA),
        (None, DType::F64) => packed(tensor::DOUBLE_DATA),
        (None, DType::I64) => stored.ints(tensor::INT64_DATA).count() * dtype.size(),
        (None, DType::U32 | DType::U64) => stored.ints(tensor::UINT64_DATA).count() * dtype.size(),
        (None, _) => stored.ints(tensor::INT32_DATA).count() * dtype.size(),
    };
    if found == needed {
        return Ok(());
    }
    let name = stored.text(tensor::NAME);
    Err(corrupt(format_args!(
        "the weight {name:?} has {found} bytes of data, but its shape needs {needed}"
    )))
}
