//! Tensors on the CPU that may have gaps, or another order than row-major.
//!
//! They hold raw pointers, because one slice over all their elements would also cover the rows of
//! another argument that lie in the gaps.
#![allow(unsafe_code, reason = "follows the strides that the host checked")]

use std::marker::PhantomData;
use std::ops::Deref;
use std::slice;

use opdock_abi::DLTensor;
use opdock_tensor::Element;

use crate::Result;
use crate::context::{len, shape};
use crate::tensors::{FromInput, FromOutput};

/// Marks a `strided` tensor in the CPU's memory.
#[derive(Debug)]
pub enum StridedOnCpu {}

/// An input that is declared `strided`, on the CPU. A *row* is a run along the last axis, and rows
/// are numbered in row-major order. A method panics for an index that is out of range.
// Invariant: `tensor` is a checked argument on the CPU with elements `T`, which are whole bytes. It
// is not `Clone`, since a `StridedMut` lends one.
#[derive(Debug)]
pub struct Strided<'a, T> {
    tensor: &'a DLTensor,
    elements: PhantomData<&'a [T]>,
}

// SAFETY: it stands for a `&[T]` of plain data, and the description is never written.
unsafe impl<T: Element> Send for Strided<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Element> Sync for Strided<'_, T> {}

impl<'a, T: Element> Strided<'a, T> {
    /// The size of each dimension.
    pub fn shape(&self) -> &'a [usize] {
        // SAFETY: the invariant.
        unsafe { shape(self.tensor) }
    }

    /// The step along an axis, in elements.
    pub fn stride(&self, axis: usize) -> i64 {
        // SAFETY: the invariant.
        unsafe { stride(self.tensor, axis) }
    }

    /// The number of rows. A scalar has one.
    pub fn rows(&self) -> usize {
        self.shape().split_last().map_or(1, |(_, outer)| len(outer))
    }

    /// One element.
    pub fn get(&self, index: &[usize]) -> T {
        // SAFETY: `element` points at one of the tensor's elements.
        unsafe { *self.element(index) }
    }

    /// One row, unless its elements have gaps. `where stride(x, -1) == 1` rules that out.
    pub fn row(&self, row: usize) -> Option<&[T]> {
        // SAFETY: `run` gives adjacent elements of the tensor.
        self.run(row)
            .map(|(first, len)| unsafe { slice::from_raw_parts(first, len) })
    }

    fn element(&self, index: &[usize]) -> *mut T {
        let shape = self.shape();
        let is_inside =
            index.len() == shape.len() && index.iter().zip(shape).all(|(at, size)| at < size);
        assert!(
            is_inside,
            "index {index:?} is out of range for shape {shape:?}"
        );
        let steps = index
            .iter()
            .enumerate()
            .map(|(axis, &at)| at as isize * self.stride(axis) as isize);
        self.tensor.data.cast::<T>().wrapping_offset(steps.sum())
    }

    /// The first element of a row and its length, if the elements are adjacent.
    fn run(&self, row: usize) -> Option<(*mut T, usize)> {
        assert!(
            row < self.rows(),
            "row {row} is out of range for shape {:?}",
            self.shape()
        );
        let (&len, outer) = self.shape().split_last().unwrap_or((&1, &[]));
        let (mut first, mut rest) = (self.tensor.data.cast::<T>(), row);
        for (axis, &size) in outer.iter().enumerate().rev() {
            first = first.wrapping_offset((rest % size) as isize * self.stride(axis) as isize);
            rest /= size;
        }
        (len <= 1 || self.stride(outer.len()) == 1).then_some((first, len))
    }
}

/// An output or a `mut` input that is declared `strided`, on the CPU. It reads as a [`Strided`].
// Invariant: as for `Strided`, and nothing else reaches the elements.
#[derive(Debug)]
pub struct StridedMut<'a, T>(Strided<'a, T>);

impl<T: Element> StridedMut<'_, T> {
    /// Writes one element.
    pub fn set(&mut self, index: &[usize], value: T) {
        // SAFETY: `element` points at one of the tensor's elements, and access is exclusive.
        unsafe { *self.element(index) = value };
    }

    /// [`Strided::row`] for writing.
    pub fn row_mut(&mut self, row: usize) -> Option<&mut [T]> {
        // SAFETY: `run` gives adjacent elements of the tensor, and access is exclusive.
        self.run(row)
            .map(|(first, len)| unsafe { slice::from_raw_parts_mut(first, len) })
    }
}

impl<'a, T> Deref for StridedMut<'a, T> {
    type Target = Strided<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a, T: Element> FromInput<'a, T, StridedOnCpu> for Strided<'a, T> {
    #[inline(always)]
    unsafe fn read(tensor: &'a DLTensor) -> Result<Self> {
        if T::DTYPE.bits() < 8 {
            return Err(format!(
                "a tensor of {} is always contiguous, so do not declare it `strided`",
                T::DTYPE
            )
            .into());
        }
        Ok(Self {
            tensor,
            elements: PhantomData,
        })
    }
}

impl<'a, T: Element> FromOutput<'a, T, StridedOnCpu> for StridedMut<'a, T> {
    #[inline(always)]
    unsafe fn write(tensor: &'a DLTensor) -> Result<Self> {
        // SAFETY: this contract includes that one.
        unsafe { Strided::read(tensor).map(Self) }
    }
}

/// # Safety
///
/// `tensor` must come from the host.
#[inline]
pub(crate) unsafe fn stride(tensor: &DLTensor, axis: usize) -> i64 {
    // SAFETY: the caller's promise.
    let shape = unsafe { shape(tensor) };
    assert!(axis < shape.len(), "shape {shape:?} has no axis {axis}");
    if tensor.strides.is_null() {
        return len(&shape[axis + 1..]) as i64;
    }
    // SAFETY: there is a stride for each axis.
    unsafe { *tensor.strides.add(axis) }
}
