//! The types in which an op receives its tensors.
#![allow(unsafe_code, reason = "makes slices of tensors that the host checked")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use opdock_abi::{DLTensor, read_sized};
use opdock_tensor::{DType, Element, View};

use crate::context::{len, shape};
use crate::error::{ask_host, offered};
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

/// A row-major tensor in the memory of a device other than the CPU.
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
}

/// An output with a `?` in its shape. The op must allocate it, once it knows the size.
#[derive(Debug)]
pub struct Deferred<'a, T, Place = OnCpu> {
    call: &'a Context<'a>,
    index: usize,
    marker: PhantomData<*mut (T, Place)>,
}

impl<'a, T: Element> Deferred<'a, T, OnCpu> {
    /// Has the host allocate the output with this whole shape.
    pub fn allocate(self, shape: &[usize]) -> Result<Output<'a, T>> {
        // SAFETY: the host made it just now, on the CPU, with the declared type `T`.
        unsafe { FromOutput::<T, OnCpu>::write(self.request(shape)?) }
    }
}

impl<'a, T: Element> Deferred<'a, T, OnDevice> {
    /// Has the host allocate the output with this whole shape.
    pub fn allocate(self, shape: &[usize]) -> Result<DeviceSlice<'a, T>> {
        Ok(DeviceSlice {
            tensor: self.request(shape)?,
            element: PhantomData,
        })
    }
}

impl<'a, T, Place> Deferred<'a, T, Place> {
    fn request(self, shape: &[usize]) -> Result<&'a DLTensor> {
        let call = self.call.call;
        // SAFETY: a frame points at its host's table.
        let allocate = offered(
            unsafe { read_sized(call.host) }.allocate_output,
            "allocate_output",
        )?;
        let mut output = ptr::null();
        // SAFETY: the call is running, on this thread. A size beyond `i64` reads as negative, which
        // the host refuses.
        ask_host(|error| unsafe {
            allocate(
                call,
                self.index,
                shape.as_ptr().cast(),
                shape.len(),
                &mut output,
                error,
            )
        })?;
        // SAFETY: on success the host stored a tensor that lasts for the call.
        Ok(unsafe { &*output })
    }
}

/// A parameter type for an input with elements `T`.
#[diagnostic::on_unimplemented(
    message = "the signature declares an input of `{T}` here, which cannot be passed as `{Self}`",
    label = "does not match the signature",
    note = "on the CPU take `&[{T}]` or `Input<{T}>`, and on another device `DeviceSlice<{T}>`"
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
    note = "on the CPU take `&mut [{T}]` or `Output<{T}>`, and on another device `DeviceSlice<{T}>`"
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
unsafe fn parts<T: Element>(tensor: &DLTensor) -> Result<(*mut [T], &[usize])> {
    // SAFETY: the host checked it.
    let shape = unsafe { shape(tensor) };
    let len = len(shape);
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
unsafe fn of_rank(tensor: &DLTensor, rank: Option<i32>) -> &DLTensor {
    // SAFETY: the caller's promise.
    unsafe { std::hint::assert_unchecked(rank.is_none_or(|rank| tensor.ndim == rank)) };
    tensor
}

macro_rules! takers {
    ($($required:ident, $optional:ident: $from:ident::$method:ident;)+) => {$(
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
    )+};
}

takers! {
    input, optional_input: FromInput::read;
    output, optional_output: FromOutput::write;
}

/// # Safety
///
/// Output `index` has a `?` and elements `T`, and the kernel runs in `Place`.
#[inline(always)]
pub unsafe fn deferred<'a, T, Place>(
    call: &'a Context<'a>,
    index: usize,
) -> Deferred<'a, T, Place> {
    Deferred {
        call,
        index,
        marker: PhantomData,
    }
}
