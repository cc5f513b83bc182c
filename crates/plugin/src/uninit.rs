//! An output that the host need not zero, because the op writes it from start to end.
#![allow(unsafe_code, reason = "writes memory that is not initialised")]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;

use opdock_tensor::Element;

use crate::context::{len, shape};
use crate::tensors::{of_rank, unshaped};
use crate::{Context, Result};

/// An output on the CPU that is written in row-major order, and cannot be read before that.
///
/// Taking an output this way tells the host not to zero it. Whatever the op leaves unwritten is set
/// to zero when it returns.
///
/// ```
/// # use opdock_plugin::{Uninit, op};
/// #[op("demo::double(x: f32[..s]) -> (y: f32[..s])")]
/// fn double(x: &[f32], mut y: Uninit<f32>) {
///     y.append(x.iter().map(|x| 2.0 * x));
/// }
///
/// let mut y = [0.0; 2];
/// double(&[1.0, 2.0], Uninit::from(&mut y[..]));
/// assert_eq!(y, [2.0, 4.0]);
/// ```
// Invariant: only this reaches the `remaining` elements from `next` on during `'a`. They may be a
// caller's initialised buffer, so nothing but a value of `T` may be written to them.
#[derive(Debug)]
pub struct Uninit<'a, T> {
    next: *mut T,
    remaining: usize,
    /// Follows `remaining`, for the [`Unwritten`] that lent this.
    report: Option<&'a mut usize>,
    elements: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]` of plain data.
unsafe impl<T: Element> Send for Uninit<'_, T> {}

impl<'a, T: Element> Uninit<'a, T> {
    /// How many elements are still to be written.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// Writes the next elements, until `values` or the output ends. Returns those that it wrote.
    #[inline(always)]
    pub fn append(&mut self, values: impl IntoIterator<Item = T>) -> &'a mut [T] {
        let (first, mut count) = (self.next, 0);
        // SAFETY: the invariant, and only values are written through it.
        let slots =
            unsafe { slice::from_raw_parts_mut(first.cast::<MaybeUninit<T>>(), self.remaining) };
        for (slot, value) in slots.iter_mut().zip(values) {
            slot.write(value);
            count += 1;
        }
        // SAFETY: the loop wrote that many, and `self` no longer reaches them.
        unsafe {
            self.advance(count);
            slice::from_raw_parts_mut(first, count)
        }
    }

    /// The next element, for code that writes through a pointer and then calls [`Self::advance`].
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.next
    }

    /// Counts the next `count` elements as written.
    ///
    /// # Safety
    ///
    /// That many must remain, and each must hold a value.
    #[inline(always)]
    pub unsafe fn advance(&mut self, count: usize) {
        (self.next, self.remaining) = (self.next.wrapping_add(count), self.remaining - count);
        if let Some(report) = &mut self.report {
            **report = self.remaining;
        }
    }
}

/// For calling an op's function directly, as a test does.
impl<'a, T> From<&'a mut [T]> for Uninit<'a, T> {
    fn from(elements: &'a mut [T]) -> Self {
        Self {
            next: elements.as_mut_ptr(),
            remaining: elements.len(),
            report: None,
            elements: PhantomData,
        }
    }
}

/// Zeroes the end of an output when it is dropped. The op cannot reach it, and so cannot forget it.
#[derive(Debug)]
pub struct Unwritten<T> {
    end: *mut T,
    remaining: usize,
}

impl<T: Element> Unwritten<T> {
    /// # Safety
    ///
    /// The op must have a contiguous output on the CPU with this type and rank at `index`, which is
    /// taken once. The result must be dropped during the call.
    #[inline(always)]
    pub unsafe fn new(call: &Context<'_>, index: usize, rank: Option<i32>) -> Result<Self> {
        // SAFETY: the host checked the call against that signature.
        let (tensor, count) = unsafe {
            let tensor = of_rank(call.tensor(index).ok_or_else(unshaped)?, rank);
            (tensor, len(shape(tensor)))
        };
        let remaining = if T::DTYPE.bits() < 8 {
            count.div_ceil(2)
        } else {
            count
        };
        Ok(Self {
            end: tensor.data.cast::<T>().wrapping_add(remaining),
            remaining,
        })
    }

    /// The op's view of it.
    #[inline(always)]
    pub fn lend(&mut self) -> Uninit<'_, T> {
        let remaining = self.remaining;
        Uninit {
            next: self.end.wrapping_sub(remaining),
            remaining,
            report: Some(&mut self.remaining),
            elements: PhantomData,
        }
    }
}

impl<T> Drop for Unwritten<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.remaining != 0 {
            // SAFETY: these are the last elements of the output, which `append` has not lent, and
            // zero bits are a value of every element type.
            unsafe { self.end.sub(self.remaining).write_bytes(0, self.remaining) };
        }
    }
}
