//! Tensors and errors, between opdock's forms and those of ONNX Runtime's C API.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ptr;

use opdock_onnx::unsupported;
use opdock_plugin::{DType, Error, Result, Status, Tensor, TensorRef, View};
use ort::sys::{OrtAllocatorType, OrtMemType, OrtStatusPtr, OrtValue};
use ort::{ErrorCode, api};

use crate::{element_types, library};

/// Checks that the library has tensors of `dtype`, which depends on its version and on its build.
pub(crate) fn probe(dtype: DType) -> Result<()> {
    element_types::code(dtype)?;
    // Some versions take a code that they do not know for that of another type.
    // SAFETY: the value is live.
    let made = Value::allocate(dtype, &[1]).and_then(|value| unsafe { describe(value.0) });
    if made.is_ok_and(|(found, _)| found == dtype) {
        return Ok(());
    }
    Err(unsupported(format_args!(
        "ONNX Runtime {} has no tensors of {dtype}",
        library::started()?.version
    )))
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

    fn allocate(dtype: DType, shape: &[usize]) -> Result<Self> {
        let (code, mut allocator, mut value) =
            (element_types::code(dtype)?, ptr::null_mut(), Self::null());
        // SAFETY: the default allocator is never released, and a `usize` has the layout of an `i64`.
        unsafe {
            check((api().GetAllocatorWithDefaultOptions)(&mut allocator))?;
            check((api().CreateTensorAsOrtValue)(
                allocator,
                shape.as_ptr().cast(),
                shape.len(),
                code,
                &mut value.0,
            ))?;
        }
        Ok(value)
    }

    /// Wraps a CPU tensor. Only strings are copied.
    ///
    /// # Safety
    ///
    /// `tensor` is aligned, and outlives every use of the result, none of which writes to it.
    pub(crate) unsafe fn borrowing(tensor: &TensorRef) -> Result<Self> {
        if tensor.dtype() == DType::Str {
            let value = Self::allocate(DType::Str, tensor.shape())?;
            // SAFETY: the value is new, in CPU memory, and has the tensor's shape.
            return unsafe { fill(value.0, tensor) }.map(|()| value);
        }
        let bytes = tensor.as_bytes()?;
        if tensor.dtype() == DType::Bool {
            tensor.as_slice::<bool>()?;
        }
        let (element, described) = (element_types::code(tensor.dtype())?, tensor.as_dlpack());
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
pub(crate) enum Contents<'a> {
    Bytes(&'a [u8], DType, Vec<usize>),
    /// A copy, as the library keeps strings as C++ objects.
    Strings(Tensor),
}

impl Contents<'_> {
    /// # Safety
    ///
    /// `value` must be live and in CPU memory, and must not be written while the result exists.
    pub(crate) unsafe fn of(value: *const OrtValue) -> Result<Self> {
        // SAFETY: the caller's promise. A tensor's data is contiguous, and is null only if it is empty.
        unsafe {
            let (dtype, shape) = describe(value)?;
            let bytes = match dtype.byte_len(&shape)? {
                _ if dtype == DType::Str => return strings(value, &shape).map(Self::Strings),
                0 => &[],
                length => std::slice::from_raw_parts(data(value.cast_mut())?, length),
            };
            Ok(Self::Bytes(bytes, dtype, shape))
        }
    }

    pub(crate) fn view(&self) -> Result<View<'_>> {
        Ok(match self {
            Self::Bytes(bytes, dtype, shape) => View::from_bytes(bytes, *dtype, shape)?,
            Self::Strings(tensor) => tensor.view(),
        })
    }

    pub(crate) fn into_tensor(self) -> Result<Tensor> {
        Ok(match self {
            Self::Bytes(bytes, dtype, shape) => Tensor::from_bytes(bytes, dtype, &shape)?,
            Self::Strings(tensor) => tensor,
        })
    }
}

/// Copies `tensor` into `value`, if their types are equal. An op that was overridden since the session
/// was made may return another.
///
/// # Safety
///
/// `value` must be live, in CPU memory, of the tensor's shape, and the caller's alone to write.
pub(crate) unsafe fn fill(value: *mut OrtValue, tensor: &TensorRef) -> Result<()> {
    // SAFETY: the value is live.
    let ((dtype, _), found) = (unsafe { describe(value) }?, tensor.dtype());
    if found != dtype {
        return Err(format!("the op returned {found} where the model has {dtype}").into());
    }
    if dtype == DType::Str {
        for (index, text) in tensor.strings()?.into_iter().enumerate() {
            let mut room = ptr::null_mut();
            // Unlike the other ways to set a string, this one keeps a NUL inside it.
            // SAFETY: the shapes are equal, and the call gives the element room for the text.
            unsafe {
                check((api().GetResizedStringTensorElementBuffer)(
                    value,
                    index,
                    text.len(),
                    &mut room,
                ))?;
                room.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
            }
        }
    } else if let bytes @ [_, ..] = tensor.as_bytes()? {
        // SAFETY: the value has the tensor's type and shape, so it has room for its bytes.
        unsafe { data(value)?.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    Ok(())
}

/// # Safety
///
/// `value` must be a live tensor of strings, with this shape.
unsafe fn strings(value: *const OrtValue, shape: &[usize]) -> Result<Tensor> {
    let read = |index| {
        let mut length = 0;
        // SAFETY: the index is within the shape, and `bytes` has the length that the call is told.
        let bytes = unsafe {
            check((api().GetStringTensorElementLength)(
                value,
                index,
                &mut length,
            ))?;
            let mut bytes = vec![0u8; length];
            check((api().GetStringTensorElement)(
                value,
                length,
                index,
                bytes.as_mut_ptr().cast(),
            ))?;
            bytes
        };
        String::from_utf8(bytes).map_err(|_| {
            Error::new(
                Status::INVALID_DATA,
                format_args!("element {index} of a tensor of strings is not UTF-8"),
            )
        })
    };
    let texts = (0..shape.iter().product())
        .map(read)
        .collect::<Result<Vec<_>>>()?;
    Ok(Tensor::from_strings(texts, shape)?)
}

/// # Safety
///
/// `value` must be live.
unsafe fn data(value: *mut OrtValue) -> Result<*mut u8> {
    let mut data = ptr::null_mut();
    // SAFETY: the caller's promise.
    unsafe { check((api().GetTensorMutableData)(value, &mut data)) }?;
    Ok(data.cast())
}

/// # Safety
///
/// `value` must be live.
unsafe fn describe(value: *const OrtValue) -> Result<(DType, Vec<usize>)> {
    let (mut info, mut code, mut rank, mut sizes) = (ptr::null_mut(), 0i32, 0, Vec::new());
    // SAFETY: `info` is used only between its creation and its release, the enum of codes is
    // `repr(i32)`, and `sizes` has room.
    unsafe {
        check((api().GetTensorTypeAndShape)(value, &mut info))?;
        let described = check((api().GetTensorElementType)(info, (&raw mut code).cast()))
            .and_then(|()| check((api().GetDimensionsCount)(info, &mut rank)))
            .and_then(|()| {
                sizes.resize(rank, 0);
                check((api().GetDimensions)(info, sizes.as_mut_ptr(), rank))
            });
        (api().ReleaseTensorTypeAndShapeInfo)(info);
        described?;
    }
    let shape = sizes
        .into_iter()
        .map(usize::try_from)
        .collect::<Result<_, _>>()?;
    Ok((element_types::dtype(code)?, shape))
}
