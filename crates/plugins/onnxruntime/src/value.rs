//! Tensors and errors, between opdock's forms and those of ONNX Runtime's C API.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ptr;

use opdock_plugin::{DType, Error, Result, Status, TensorRef};
use ort::sys::{ONNXTensorElementDataType, OrtAllocatorType, OrtMemType, OrtStatusPtr, OrtValue};
use ort::value::TensorElementType;
use ort::{ErrorCode, api};

const TYPES: [(DType, TensorElementType); 13] = [
    (DType::Bool, TensorElementType::Bool),
    (DType::I8, TensorElementType::Int8),
    (DType::I16, TensorElementType::Int16),
    (DType::I32, TensorElementType::Int32),
    (DType::I64, TensorElementType::Int64),
    (DType::U8, TensorElementType::Uint8),
    (DType::U16, TensorElementType::Uint16),
    (DType::U32, TensorElementType::Uint32),
    (DType::U64, TensorElementType::Uint64),
    (DType::F16, TensorElementType::Float16),
    (DType::Bf16, TensorElementType::Bfloat16),
    (DType::F32, TensorElementType::Float32),
    (DType::F64, TensorElementType::Float64),
];

pub(crate) fn element(dtype: DType) -> Result<ONNXTensorElementDataType> {
    let found = TYPES.iter().find(|(other, _)| *other == dtype);
    Ok(found
        .ok_or_else(|| format!("ONNX Runtime has no {dtype}"))?
        .1
        .into())
}

pub(crate) fn dtype(element: ONNXTensorElementDataType) -> Result<DType> {
    let found = TYPES
        .iter()
        .find(|(_, other)| ONNXTensorElementDataType::from(*other) == element);
    Ok(found.ok_or_else(|| format!("opdock has no {element:?}"))?.0)
}

pub(crate) fn failure(error: ort::Error) -> Error {
    let status = match error.code() {
        ErrorCode::InvalidProtobuf | ErrorCode::InvalidGraph => Status::INVALID_DATA,
        ErrorCode::InvalidArgument => Status::INVALID_ARGUMENT,
        ErrorCode::NotImplemented => Status::UNSUPPORTED,
        _ => Status::FAILED,
    };
    Error::new(status, error.message().trim_end())
}

/// # Safety
///
/// `status` is what a function of the C API has just returned.
pub(crate) unsafe fn check(status: OrtStatusPtr) -> Result<()> {
    // SAFETY: the status is null or ours to release.
    unsafe { ort::Error::result_from_status(status) }.map_err(failure)
}

/// A value, or null, that is released when dropped.
#[repr(transparent)]
pub(crate) struct Value(*mut OrtValue);

impl Value {
    pub(crate) fn null() -> Self {
        Self(ptr::null_mut())
    }

    /// Wraps a CPU tensor without a copy.
    ///
    /// # Safety
    ///
    /// `tensor` is aligned, and outlives every use of the result, none of which writes to it.
    pub(crate) unsafe fn borrowing(tensor: &TensorRef) -> Result<Self> {
        let bytes = tensor.as_bytes()?;
        if tensor.dtype() == DType::Bool {
            tensor.as_slice::<bool>()?;
        }
        let (element, described) = (element(tensor.dtype())?, tensor.as_dlpack());
        let (mut memory, mut value) = (ptr::null_mut(), Self::null());
        // SAFETY: the shape has the tensor's rank, and the value copies it and the memory's description.
        unsafe {
            check((api().CreateCpuMemoryInfo)(
                OrtAllocatorType::OrtDeviceAllocator,
                OrtMemType::OrtMemTypeDefault,
                &mut memory,
            ))?;
            let (data, rank) = (bytes.as_ptr().cast_mut().cast(), tensor.shape().len());
            let status = (api().CreateTensorWithDataAsOrtValue)(
                memory,
                data,
                bytes.len(),
                described.shape,
                rank,
                element,
                &mut value.0,
            );
            (api().ReleaseMemoryInfo)(memory);
            check(status)?;
        }
        Ok(value)
    }

    pub(crate) fn as_ptr(&self) -> *const OrtValue {
        self.0
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        // SAFETY: it is null, which is allowed, or ours.
        unsafe { (api().ReleaseValue)(self.0) }
    }
}

/// What a value holds.
pub(crate) struct Contents<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: &'a [u8],
}

/// # Safety
///
/// `value` is live and in CPU memory, and is not written during `'a`.
pub(crate) unsafe fn contents<'a>(value: *const OrtValue) -> Result<Contents<'a>> {
    // SAFETY: the caller's promise. A tensor's data is contiguous, and is null only if it is empty.
    unsafe {
        let (dtype, shape, data) = parts(value.cast_mut())?;
        let length = shape
            .iter()
            .fold(dtype.size(), |length, &size| length.saturating_mul(size));
        Ok(Contents {
            dtype,
            shape,
            bytes: match length {
                0 => &[],
                _ => std::slice::from_raw_parts(data, length),
            },
        })
    }
}

/// Where to write an output, if its type is `expected`. An op that was overridden since the session
/// was made may return another.
///
/// # Safety
///
/// `value` is live.
pub(crate) unsafe fn storage(value: *mut OrtValue, expected: DType) -> Result<*mut u8> {
    // SAFETY: the caller's promise.
    match unsafe { parts(value) }? {
        (dtype, _, data) if dtype == expected => Ok(data),
        (dtype, ..) => {
            Err(format!("the op returned {expected} where the model has {dtype}").into())
        }
    }
}

/// # Safety
///
/// `value` is live.
unsafe fn parts(value: *mut OrtValue) -> Result<(DType, Vec<usize>, *mut u8)> {
    let (mut info, mut data, mut rank, mut sizes) =
        (ptr::null_mut(), ptr::null_mut(), 0, Vec::new());
    let mut element = ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    // SAFETY: `info` is used only between its creation and its release, and `sizes` has room.
    unsafe {
        check((api().GetTensorTypeAndShape)(value, &mut info))?;
        let described = check((api().GetTensorElementType)(info, &mut element))
            .and_then(|()| check((api().GetDimensionsCount)(info, &mut rank)))
            .and_then(|()| {
                sizes.resize(rank, 0);
                check((api().GetDimensions)(info, sizes.as_mut_ptr(), rank))
            });
        (api().ReleaseTensorTypeAndShapeInfo)(info);
        described?;
        check((api().GetTensorMutableData)(value, &mut data))?;
    }
    let shape = sizes
        .into_iter()
        .map(usize::try_from)
        .collect::<Result<_, _>>()?;
    Ok((dtype(element)?, shape, data.cast()))
}
