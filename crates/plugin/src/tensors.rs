//! The types in which an op receives its tensors.
#![allow(unsafe_code, reason = "makes slices of tensors that the host checked")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use opdock_abi::{DLTensor, OPDOCK_DL_CPU, OpdockStr, borrow_slice};
use opdock_tensor::{DType, Element, View};

use crate::context::{len, shape};
use crate::strided::stride;
use crate::{Context, Error, Result, Status};

/// Marks a tensor in the CPU's memory.
#[derive(Debug)]
pub enum OnCpu {}

/// Marks a tensor in another device's memory.
#[derive(Debug)]
pub enum OnDevice {}

/// An input on the CPU: a row-major slice that knows its shape.
#[derive(Debug, Clone, Copy)]
pub struct Input<'a, T> {
    data: &'a [T],
    shape: &'a [usize],
}

impl<'a, T: Element> Input<'a, T> {
    /// The size of each dimension.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The input as a tensor, to pass to another op.
    pub fn view(&self) -> View<'a> {
        View::new(self.data, self.shape).expect("the host checked this shape")
    }
}

impl<T> Deref for Input<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.data
    }
}

/// An output or a `mut` input on the CPU: a row-major slice that knows its shape. Write every
/// element of an output, because the caller may supply one that holds anything.
#[derive(Debug)]
pub struct Output<'a, T> {
    data: &'a mut [T],
    shape: &'a [usize],
}

impl<'a, T> Output<'a, T> {
    /// The size of each dimension.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }
}

impl<T> Deref for Output<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.data
    }
}

impl<T> DerefMut for Output<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.data
    }
}

/// A tensor in the memory of a device other than the CPU. It is row-major unless it is `strided`.
#[derive(Debug, Clone, Copy)]
pub struct DeviceSlice<'a, T> {
    tensor: &'a DLTensor,
    element: PhantomData<T>,
}

impl<'a, T> DeviceSlice<'a, T> {
    /// The size of each dimension.
    pub fn shape(&self) -> &'a [usize] {
        // SAFETY: `read` and `write` are the only constructors, and take the host's tensors.
        unsafe { shape(self.tensor) }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        len(self.shape())
    }

    /// Whether some dimension is 0. Then [`Self::data`] may be null.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device's address or handle.
    pub fn data(&self) -> *mut c_void {
        self.tensor.data
    }

    /// The distance from [`Self::data`] to the first element. It is 0 on CUDA and HIP.
    pub fn byte_offset(&self) -> usize {
        self.tensor.byte_offset as usize
    }

    /// The step along an axis, in elements.
    ///
    /// # Panics
    ///
    /// If it has no such axis.
    pub fn stride(&self, axis: usize) -> i64 {
        // SAFETY: the tensor is the host's.
        unsafe { stride(self.tensor, axis) }
    }

    /// Whether the caller put this `host?` tensor in the CPU's memory.
    pub fn is_on_host(&self) -> bool {
        self.tensor.device.device_type == OPDOCK_DL_CPU
    }
}

/// A parameter type for an input with elements `T`.
#[diagnostic::on_unimplemented(
    message = "the signature declares an input of `{T}` here, which cannot be passed as `{Self}`",
    label = "does not match the signature",
    note = "on the CPU take `&[{T}]` or `Input<{T}>`, or `Strided<{T}>` if it is `strided`, and on another device `DeviceSlice<{T}>`"
)]
pub trait FromInput<'a, T, Place>: Sized {
    /// # Safety
    ///
    /// `tensor` is a checked argument with elements `T`, in `Place`, and is not written during `'a`.
    unsafe fn read(tensor: &'a DLTensor) -> Result<Self>;
}

/// A parameter type for an output or a `mut` input with elements `T`.
#[diagnostic::on_unimplemented(
    message = "the signature declares a written tensor of `{T}` here, which cannot be passed as `{Self}`",
    label = "does not match the signature",
    note = "on the CPU take `&mut [{T}]` or `Output<{T}>`, or `StridedMut<{T}>` if it is `strided`, and on another device `DeviceSlice<{T}>`"
)]
pub trait FromOutput<'a, T, Place>: Sized {
    /// # Safety
    ///
    /// `tensor` is a checked argument with elements `T`, in `Place`, and only the result reaches it.
    unsafe fn write(tensor: &'a DLTensor) -> Result<Self>;
}

/// The elements and the shape, once they are known to be valid values of `T`.
///
/// # Safety
///
/// `tensor` is a checked argument on the CPU with elements `T`.
#[inline(always)]
pub(crate) unsafe fn parts<T: Element>(tensor: &DLTensor) -> Result<(*mut [T], &[usize])> {
    // SAFETY: the host checked it.
    let shape = unsafe { shape(tensor) };
    let len = if T::DTYPE.bits() < 8 {
        len(shape).div_ceil(2)
    } else {
        len(shape)
    };
    if T::DTYPE == DType::Bool
        // SAFETY: a checked CPU tensor is `len` initialised elements, here of one byte each.
        && unsafe { slice::from_raw_parts(tensor.data.cast::<u8>(), len) }
            .iter()
            .any(|&byte| byte > 1)
    {
        return Err(Error::new(
            Status::INVALID_ARGUMENT,
            "a bool tensor holds a byte that is neither 0 nor 1",
        ));
    }
    Ok((
        ptr::slice_from_raw_parts_mut(tensor.data.cast(), len),
        shape,
    ))
}

impl<'a, T: Element> FromInput<'a, T, OnCpu> for Input<'a, T> {
    #[inline(always)]
    unsafe fn read(tensor: &'a DLTensor) -> Result<Self> {
        // SAFETY: the host checked alignment and layout, and nothing writes the elements.
        unsafe {
            parts(tensor).map(|(data, shape)| Self {
                data: &*data,
                shape,
            })
        }
    }
}

impl<'a, T: Element> FromInput<'a, T, OnCpu> for &'a [T] {
    #[inline(always)]
    unsafe fn read(tensor: &'a DLTensor) -> Result<Self> {
        // SAFETY: the same contract.
        unsafe { Input::read(tensor).map(|input| input.data) }
    }
}

impl<'a, T: Element> FromOutput<'a, T, OnCpu> for Output<'a, T> {
    #[inline(always)]
    unsafe fn write(tensor: &'a DLTensor) -> Result<Self> {
        // SAFETY: the host checked alignment and layout, and nothing else reaches the elements.
        unsafe {
            parts(tensor).map(|(data, shape)| Self {
                data: &mut *data,
                shape,
            })
        }
    }
}

impl<'a, T: Element> FromOutput<'a, T, OnCpu> for &'a mut [T] {
    #[inline(always)]
    unsafe fn write(tensor: &'a DLTensor) -> Result<Self> {
        // SAFETY: the same contract.
        unsafe { Output::write(tensor).map(|output| output.data) }
    }
}

/// `String` stands for the element type `str`.
impl<'a> FromInput<'a, String, OnCpu> for Vec<&'a str> {
    unsafe fn read(tensor: &'a DLTensor) -> Result<Self> {
        // SAFETY: a tensor of `str` is contiguous, and each element is an `OpdockStr` that is lent with it.
        let texts = unsafe { borrow_slice::<OpdockStr>(tensor.data.cast(), len(shape(tensor))) };
        // SAFETY: as above.
        texts
            .iter()
            .map(|text| Ok(str::from_utf8(unsafe { text.as_bytes() })?))
            .collect()
    }
}

impl<'a, T> FromInput<'a, T, OnDevice> for DeviceSlice<'a, T> {
    #[inline(always)]
    unsafe fn read(tensor: &'a DLTensor) -> Result<Self> {
        Ok(Self {
            tensor,
            element: PhantomData,
        })
    }
}

impl<'a, T> FromOutput<'a, T, OnDevice> for DeviceSlice<'a, T> {
    #[inline(always)]
    unsafe fn write(tensor: &'a DLTensor) -> Result<Self> {
        Ok(Self {
            tensor,
            element: PhantomData,
        })
    }
}

/// Tells the compiler the rank, if the signature fixes it, so that it counts elements without a branch.
///
/// # Safety
///
/// `tensor` has that rank.
#[inline(always)]
pub(crate) unsafe fn of_rank(tensor: &DLTensor, rank: Option<i32>) -> &DLTensor {
    // SAFETY: the caller's promise.
    unsafe { std::hint::assert_unchecked(rank.is_none_or(|rank| tensor.ndim == rank)) };
    tensor
}

macro_rules! takers {
    ($($required:ident, $optional:ident, $list:ident: $from:ident::$method:ident;)+) => {$(
        /// # Safety
        ///
        /// The signature has a required tensor of this kind, type and rank at `index`, which is taken once.
        #[inline(always)]
        pub unsafe fn $required<'a, T, Place, V: $from<'a, T, Place>>(call: &'a Context<'_>, index: usize, rank: Option<i32>) -> Result<V> {
            // SAFETY: the host checked the call against that signature.
            unsafe { V::$method(of_rank(call.tensor(index).unwrap_unchecked(), rank)) }
        }

        /// # Safety
        ///
        /// The signature has a tensor of this kind, type and rank at `index`, which is taken once.
        #[inline(always)]
        pub unsafe fn $optional<'a, T, Place, V: $from<'a, T, Place>>(call: &'a Context<'_>, index: usize, rank: Option<i32>) -> Result<Option<V>> {
            // SAFETY: the host checked the call against that signature.
            unsafe { call.tensor(index).map(|tensor| V::$method(of_rank(tensor, rank))).transpose() }
        }

        /// # Safety
        ///
        /// The signature has a list of tensors of this kind, type and rank at `index`, which is taken once.
        pub unsafe fn $list<'a, T, Place, V: $from<'a, T, Place>>(call: &'a Context<'_>, index: usize, rank: Option<i32>) -> Result<Vec<V>> {
            // SAFETY: the host checked the call against that signature.
            unsafe { call.items(index).iter().map(|item| V::$method(of_rank(item.ok_or_else(unshaped)?, rank))).collect() }
        }
    )+};
}

takers! {
    input, optional_input, input_list: FromInput::read;
    output, optional_output, output_list: FromOutput::write;
}

/// An output whose `?` the op's `check` has filled in.
///
/// # Safety
///
/// As for [`output`], except that the tensor may be null.
#[inline(always)]
pub unsafe fn shaped<'a, T, Place, V: FromOutput<'a, T, Place>>(
    call: &'a Context<'_>,
    index: usize,
    rank: Option<i32>,
) -> Result<V> {
    // SAFETY: the caller's promise.
    unsafe { optional_output(call, index, rank) }?.ok_or_else(unshaped)
}

#[cold]
pub(crate) fn unshaped() -> Error {
    "`check` gave no shape to an output with a `?`; call `set_shape` there, or take it as a `Deferred`".into()
}
