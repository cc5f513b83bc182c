//! The element types that ONNX Runtime's C API has.

use opdock_onnx::unsupported;
use opdock_plugin::{DType, Result};

/// A value of `ONNXTensorElementDataType`.
pub(crate) type Code = std::ffi::c_int;

/// The last is not the code that a model's file has. The API names complex types too, but has no
/// tensors of them.
const TYPES: [(DType, Code); 20] = [
    (DType::Bool, 9),
    (DType::I4, 22),
    (DType::I8, 3),
    (DType::I16, 5),
    (DType::I32, 6),
    (DType::I64, 7),
    (DType::U4, 21),
    (DType::U8, 2),
    (DType::U16, 4),
    (DType::U32, 12),
    (DType::U64, 13),
    (DType::F16, 10),
    (DType::Bf16, 16),
    (DType::F32, 1),
    (DType::F64, 11),
    (DType::Str, 8),
    (DType::F4E2M1, 23),
    (DType::F8E4M3Fn, 17),
    (DType::F8E5M2, 19),
    (DType::F8E8M0, 26),
];

pub(crate) fn code(dtype: DType) -> Result<Code> {
    let found = TYPES.iter().find(|(other, _)| *other == dtype);
    let missing = || unsupported(format_args!("ONNX Runtime has no tensors of {dtype}"));
    Ok(found.ok_or_else(missing)?.1)
}

#[inline]
pub(crate) fn dtype(code: Code) -> Result<DType> {
    let found = TYPES.iter().find(|(_, other)| *other == code);
    let missing = || {
        unsupported(format_args!(
            "opdock lacks ONNX Runtime's element type {code}"
        ))
    };
    Ok(found.ok_or_else(missing)?.0)
}
