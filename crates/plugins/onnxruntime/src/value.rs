//! Tensors, between opdock's forms and those of ONNX Runtime's C API.
#![allow(unsafe_code, reason = "calls the C API")]

use std::mem::MaybeUninit;
use std::ptr;

use opdock_onnx::unsupported;
use opdock_plugin::{DType, Error, Result, Status, Tensor, TensorRef, View};
use smallvec::SmallVec;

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

/// [`describe`] without an allocation, if the library is new enough for that.
///
/// # Safety
///
/// `value` must be live for `'a`.
#[inline]
unsafe fn outline<'a>(api: Api, value: *const Value) -> Result<Option<(DType, &'a [usize])>> {
    if api.minor() < 24 {
        return Ok(None);
    }
    let (mut code, mut sizes, mut rank) = (0, ptr::null(), 0);
    // SAFETY: the value owns the sizes. None is negative, and a `usize` has the layout of an `i64`.
    let shape = unsafe {
        api.GetTensorElementTypeAndShapeDataReference(value, &mut code, &mut sizes, &mut rank)?;
        sys::items(sizes.cast(), rank)
    };
    Ok(Some((element_types::dtype(code)?, shape)))
}

/// Lends `call` a node's inputs as tensors, with `None` for each that is null.
///
/// # Safety
///
/// Each value must be null, or else be live, in CPU memory, and unchanged until this returns.
#[inline]
pub(crate) unsafe fn lend<R>(
    api: Api,
    values: &[*const Value],
    call: impl FnOnce(&[Option<&TensorRef>]) -> Result<R>,
) -> Result<R> {
    let copies: Vec<Option<Contents<'_>>>;
    let mut views = SmallVec::<[Option<View<'_>>; 8]>::new();
    for &value in values {
        if value.is_null() {
            views.push(None);
            continue;
        }
        // SAFETY: the caller's promise. A tensor's data is contiguous.
        unsafe {
            let Some((dtype, shape)) = outline(api, value)?.filter(|it| it.0 != DType::Str) else {
                break;
            };
            let bytes = sys::items(data(api, value.cast_mut())?, dtype.byte_len(shape)?);
            views.push(Some(View::from_bytes(bytes, dtype, shape)?));
        }
    }
    if let rest @ [_, ..] = &values[views.len()..] {
        // SAFETY: the caller's promise.
        let read = |&value: &*const Value| unsafe {
            (!value.is_null())
                .then(|| Contents::of(api, value))
                .transpose()
        };
        copies = rest.iter().map(read).collect::<Result<_>>()?;
        for copy in &copies {
            views.push(copy.as_ref().map(Contents::view).transpose()?);
        }
    }
    let mut tensors = SmallVec::<[_; 8]>::new();
    views.iter().for_each(|view| tensors.push(view.as_deref()));
    call(&tensors)
}

/// The memory of a node's output, which must have this type.
///
/// # Safety
///
/// `context` must be that of a run of the node which lasts for `'a`, and must be asked for this
/// output only once. `dtype` must not be `str`.
#[inline]
pub(crate) unsafe fn output<'a>(
    api: Api,
    context: *mut KernelContext,
    index: usize,
    dtype: DType,
    shape: &[usize],
) -> Result<&'a mut [MaybeUninit<u8>]> {
    let (length, mut value) = (dtype.byte_len(shape)?, ptr::null_mut());
    // SAFETY: the caller's promise. The value has the shape that is asked for, so with that type
    // it has `length` bytes, which are the node's alone to write.
    unsafe {
        api.KernelContext_GetOutput(
            context,
            index,
            shape.as_ptr().cast(),
            shape.len(),
            &mut value,
        )?;
        if value.is_null() {
            return Err(format!("the node has no output {index}").into());
        }
        let declared = match outline(api, value)? {
            Some((declared, _)) => declared,
            None => describe(api, value)?.0,
        };
        if declared != dtype {
            return Err(format!("the op returned {dtype} where the model has {declared}").into());
        }
        Ok(match length {
            0 => &mut [],
            _ => std::slice::from_raw_parts_mut(data(api, value)?.cast(), length),
        })
    }
}
