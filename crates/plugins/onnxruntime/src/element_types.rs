//! The element types that ONNX Runtime's C API has.

use opdock_onnx::unsupported;
use opdock_plugin::{DType, Result};
use ort::sys::ONNXTensorElementDataType as Code;

/// The last is not the code that a model's file has. The API names complex types too, but has no
/// tensors of them.
const TYPES: [(DType, Code); 20] = [
    (DType::Bool, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL),
    (DType::I4, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4),
    (DType::I8, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8),
    (DType::I16, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16),
    (DType::I32, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32),
    (DType::I64, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64),
    (DType::U4, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4),
    (DType::U8, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8),
    (DType::U16, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16),
    (DType::U32, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32),
    (DType::U64, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64),
    (DType::F16, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16),
    (DType::Bf16, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16),
    (DType::F32, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
    (DType::F64, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE),
    (DType::Str, Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING),
    (
        DType::F4E2M1,
        Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1,
    ),
    (
        DType::F8E4M3Fn,
        Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN,
    ),
    (
        DType::F8E5M2,
        Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2,
    ),
    (
        DType::F8E8M0,
        Code::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0,
    ),
];

pub(crate) fn code(dtype: DType) -> Result<Code> {
    let found = TYPES.iter().find(|(other, _)| *other == dtype);
    let missing = || unsupported(format_args!("ONNX Runtime has no tensors of {dtype}"));
    Ok(found.ok_or_else(missing)?.1)
}

/// It takes a number, as a newer library has codes that the enum lacks.
pub(crate) fn dtype(code: i32) -> Result<DType> {
    let found = TYPES.iter().find(|(_, other)| *other as i32 == code);
    let missing = || {
        unsupported(format_args!(
            "opdock lacks ONNX Runtime's element type {code}"
        ))
    };
    Ok(found.ok_or_else(missing)?.0)
}
