//! What a kernel can be given.

use std::ffi::c_void;
use std::{ptr, slice};

use opdock_plugin::{DType, DeviceSlice, Element, Error, Result, Status};

/// An argument of a kernel.
///
/// | In Rust | In CUDA and HIP | In OpenCL |
/// |---|---|---|
/// | `DeviceSlice<T>` | `T *` | Two parameters: `global T *`, and a `ulong` with the index of the first element |
/// | `Option<DeviceSlice<T>>` | The same, or null | The same, or null and 0 |
/// | `i8` to `i64`, `u8` to `u64`, `f32`, `f64` | The same type | The same type |
/// | `usize` | `size_t` | `ulong` |
/// | `&[u8]` | A struct or a vector with these bytes | The same |
pub trait Argument: Sealed {}

impl<T: Sealed> Argument for T {}

pub trait Sealed {
    fn value(&self) -> Result<Value<'_>>;
}

#[derive(Debug)]
pub enum Value<'a> {
    /// Its element type, its address or buffer, and the offset of its first element in bytes.
    Tensor(DType, *mut c_void, usize),
    /// Its type, unless it is only bytes.
    Plain(Option<DType>, &'a [u8]),
}

impl<T: Element> Sealed for DeviceSlice<'_, T> {
    fn value(&self) -> Result<Value<'_>> {
        if self.is_on_host() {
            let message = "a `host?` tensor is in the CPU's memory, which the kernel cannot read";
            return Err(Error::new(Status::INVALID_ARGUMENT, message));
        }
        Ok(Value::Tensor(T::DTYPE, self.data(), self.byte_offset()))
    }
}

impl<T: Element> Sealed for Option<DeviceSlice<'_, T>> {
    fn value(&self) -> Result<Value<'_>> {
        let absent = Value::Tensor(T::DTYPE, ptr::null_mut(), 0);
        self.as_ref().map_or(Ok(absent), Sealed::value)
    }
}

impl Sealed for &[u8] {
    fn value(&self) -> Result<Value<'_>> {
        Ok(Value::Plain(None, self))
    }
}

macro_rules! numbers {
    ($($ty:ty: $dtype:ident),+) => {$(
        impl Sealed for $ty {
            fn value(&self) -> Result<Value<'_>> {
                // SAFETY: a number has no padding, and is borrowed for as long as its bytes.
                let bytes = unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) };
                Ok(Value::Plain(Some(DType::$dtype), bytes))
            }
        }
    )+};
}

// Plugins are only for 64-bit targets.
numbers!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, usize: U64, f32: F32, f64: F64);

pub(crate) fn mismatch(parameters: &str, arguments: &str) -> Error {
    let message = format!("it takes ({parameters}), but was given ({arguments})");
    Error::new(Status::INVALID_ARGUMENT, message)
}
