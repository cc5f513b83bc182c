//! Tensors, between opdock's forms and those of ONNX Runtime's C API.
#![allow(unsafe_code, reason = "calls the C API")]

use std::ptr;

use opdock_onnx::unsupported;
use opdock_plugin::tensor::RawParts;
use opdock_plugin::{DType, DeviceId, Error, Result, Status, Tensor, TensorRef, View};

use crate::element_types;
use crate::engine::Engine;
use crate::sys::{self, Api, KernelContext, MemoryInfo, Owned, Value};

/// Checks that the library has tensors of `dtype`, which depends on its version and on its build.
pub(crate) fn probe(engine: &Engine, dtype: DType) -> Result<()> {
    element_types::code(dtype)?;
    // Some versions take a code that they do not know for that of another type.
    // SAFETY: the value is live.
    let made = allocate(engine.api, dtype, &[1])
        .and_then(|value| unsafe { describe(engine.api, value.raw()) });
    if made.is_ok_and(|(found, _)| found == dtype) {
        return Ok(());
    }
    Err(unsupported(format_args!(
        "ONNX Runtime {} has no tensors of {dtype}",
        engine.version
    )))
}

fn allocate(api: Api, dtype: DType, shape: &[usize]) -> Result<Owned<Value>> {
    let (code, allocator) = (element_types::code(dtype)?, api.allocator()?);
    // SAFETY: a `usize` has the layout of an `i64`, and the call stores a new value.
    unsafe {
        Owned::make(api, |out| {
            api.CreateTensorAsOrtValue(allocator, shape.as_ptr().cast(), shape.len(), code, out)
        })
    }
}

/// A value over the memory of a contiguous tensor. Only strings are copied.
///
/// # Safety
///
/// `memory` must be live and describe where `tensor` is. The tensor must be aligned and outlive every
/// use of the result, and none may write to it unless the caller could.
pub(crate) unsafe fn borrowing(
    api: Api,
    tensor: &TensorRef,
    memory: *const MemoryInfo,
) -> Result<Owned<Value>> {
    if tensor.dtype() == DType::Str {
        let value = allocate(api, DType::Str, tensor.shape())?;
        // SAFETY: the value is new, in CPU memory, and has the tensor's shape.
        return unsafe { fill(api, value.raw(), tensor) }.map(|()| value);
    }
    if tensor.dtype() == DType::Bool && tensor.device() == opdock_plugin::DeviceId::CPU {
        tensor.as_slice::<bool>()?;
    }
    let (code, described) = (element_types::code(tensor.dtype())?, tensor.as_dlpack());
    // Only a tensor whose data is a handle keeps an offset.
    if described.byte_offset != 0 {
        return Err(unsupported("it starts in the middle of a device's buffer"));
    }
    let (data, length, rank) = (described.data, tensor.byte_len(), tensor.shape().len());
    // SAFETY: the caller's promise. The shape has that rank, and the new value copies it.
    unsafe {
        Owned::make(api, |out| {
            api.CreateTensorWithDataAsOrtValue(
                memory,
                data,
                length,
                described.shape,
                rank,
                code,
                out,
            )
        })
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
    pub(crate) unsafe fn of(api: Api, value: *const Value) -> Result<Self> {
        // SAFETY: the caller's promise. A tensor's data is contiguous, and is null only if it is empty.
        unsafe {
            let (dtype, shape) = describe(api, value)?;
            let bytes = match dtype.byte_len(&shape)? {
                _ if dtype == DType::Str => return strings(api, value, &shape).map(Self::Strings),
                0 => &[],
                length => std::slice::from_raw_parts(data(api, value.cast_mut())?, length),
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
pub(crate) unsafe fn fill(api: Api, value: *mut Value, tensor: &TensorRef) -> Result<()> {
    // SAFETY: the value is live.
    let ((dtype, _), found) = (unsafe { describe(api, value) }?, tensor.dtype());
    if found != dtype {
        return Err(format!("the op returned {found} where the model has {dtype}").into());
    }
    if !tensor.is_contiguous() {
        // SAFETY: the copy has the same shape.
        return unsafe { fill(api, value, &*tensor.to_contiguous()?) };
    }
    if dtype == DType::Str {
        for (index, text) in tensor.strings()?.into_iter().enumerate() {
            let mut room = ptr::null_mut();
            // Unlike the other ways to set a string, this one keeps a NUL inside it.
            // SAFETY: the shapes are equal, and the call gives the element room for the text.
            unsafe {
                api.GetResizedStringTensorElementBuffer(value, index, text.len(), &mut room)?;
                room.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
            }
        }
    } else if let bytes @ [_, ..] = tensor.as_bytes()? {
        // SAFETY: the value has the tensor's type and shape, so it has room for its bytes.
        unsafe { data(api, value)?.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
    Ok(())
}

/// # Safety
///
/// `value` must be a live tensor of strings, with this shape.
unsafe fn strings(api: Api, value: *const Value, shape: &[usize]) -> Result<Tensor> {
    let read = |index| {
        let mut length = 0;
        // SAFETY: the index is within the shape, and `bytes` has the length that the call is told.
        let bytes = unsafe {
            api.GetStringTensorElementLength(value, index, &mut length)?;
            let mut bytes = vec![0u8; length];
            api.GetStringTensorElement(value, length, index, bytes.as_mut_ptr().cast())?;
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
pub(crate) unsafe fn data(api: Api, value: *mut Value) -> Result<*mut u8> {
    let mut data = ptr::null_mut();
    // SAFETY: the caller's promise.
    unsafe { api.GetTensorMutableData(value, &mut data) }?;
    Ok(data.cast())
}

/// # Safety
///
/// `value` must be live.
pub(crate) unsafe fn describe(api: Api, value: *const Value) -> Result<(DType, Vec<usize>)> {
    let (mut code, mut rank, mut sizes) = (0, 0, Vec::new());
    // SAFETY: the value is live, the first call stores a new description, and `sizes` has room.
    unsafe {
        let info = Owned::make(api, |out| api.GetTensorTypeAndShape(value, out))?;
        api.GetTensorElementType(info.raw(), &mut code)?;
        api.GetDimensionsCount(info.raw(), &mut rank)?;
        sizes.resize(rank, 0);
        api.GetDimensions(info.raw(), sizes.as_mut_ptr(), rank)?;
    }
    let shape = sizes
        .into_iter()
        .map(usize::try_from)
        .collect::<Result<_, _>>()?;
    Ok((element_types::dtype(code)?, shape))
}

/// Whether the library is new enough for [`parts`].
#[inline(always)]
pub(crate) fn has_parts(api: Api) -> bool {
    api.minor() >= 24
}

/// Describes a value where it lies, with no allocation. It is `None` for strings, and unless the library
/// [has that](has_parts).
///
/// # Safety
///
/// `value` must be live for `'a`, and in CPU memory.
#[inline(always)]
pub(crate) unsafe fn parts<'a>(api: Api, value: *const Value) -> Result<Option<RawParts<'a>>> {
    if !has_parts(api) {
        return Ok(None);
    }
    let (mut code, mut sizes, mut rank) = (0, ptr::null(), 0);
    // SAFETY: the value owns the sizes. None is negative, and a `usize` has the layout of an `i64`.
    unsafe {
        api.GetTensorElementTypeAndShapeDataReference(value, &mut code, &mut sizes, &mut rank)?;
        let (dtype, shape) = (element_types::dtype(code)?, sys::items(sizes.cast(), rank));
        if dtype == DType::Str {
            return Ok(None);
        }
        let data = data(api, value.cast_mut())?.cast();
        Ok(Some(RawParts::new(data, dtype, DeviceId::CPU, shape)))
    }
}

/// # Safety
///
/// `context` must be that of a run of a node that has this input.
#[inline(always)]
pub(crate) unsafe fn input(
    api: Api,
    context: *mut KernelContext,
    index: usize,
) -> Result<*const Value> {
    let mut value = ptr::null();
    // SAFETY: the caller's promise.
    unsafe { api.KernelContext_GetInput(context, index, &mut value) }?;
    Ok(value)
}

/// A node's output, which has this shape and the type that the node's op declares.
///
/// # Safety
///
/// `context` must be that of a run of the node, and the shape must be one that a tensor can have.
#[inline(always)]
pub(crate) unsafe fn output(
    api: Api,
    context: *mut KernelContext,
    index: usize,
    shape: &[usize],
) -> Result<*mut Value> {
    let (sizes, mut value) = (shape.as_ptr().cast(), ptr::null_mut());
    // SAFETY: the caller's promise, and a `usize` has the layout of an `i64`.
    unsafe { api.KernelContext_GetOutput(context, index, sizes, shape.len(), &mut value) }?;
    match value.is_null() {
        true => Err("the node has no such output".into()),
        false => Ok(value),
    }
}
