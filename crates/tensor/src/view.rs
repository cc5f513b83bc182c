//! Borrowed tensors.
#![allow(unsafe_code, reason = "ties raw descriptions to borrows")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;

use crate::{DType, DeviceId, Element, Error, RawParts, Tensor, TensorRef, class, layout};

/// A tensor that borrows its data and its shape.
#[derive(Debug)]
pub struct View<'a>(TensorRef, PhantomData<&'a [u8]>);

impl<'a> View<'a> {
    /// Views `data` as a row-major tensor.
    #[inline(always)]
    pub fn new<T: Element>(data: &'a [T], shape: &'a [usize]) -> Result<Self, Error> {
        // SAFETY: both are borrowed for `'a`, and a view only reads.
        Ok(unsafe { Self::wrap(TensorRef::of_slice(ptr::from_ref(data).cast_mut(), shape)?) })
    }

    /// Views bytes, in the machine's byte order and with any alignment, as a row-major tensor.
    pub fn from_bytes(bytes: &'a [u8], dtype: DType, shape: &'a [usize]) -> Result<Self, Error> {
        layout::expect_bytes(dtype, shape, bytes.len(), 1)?;
        let parts = on_cpu(bytes.as_ptr().cast_mut(), dtype, shape);
        // SAFETY: the shape covers exactly `bytes`, which is borrowed for `'a`.
        unsafe { TensorRef::new(parts, 0).map(|inner| Self::wrap(inner)) }
    }

    /// A view whose element `[i, j, ..]` is element `first + i * strides[0] + j * strides[1] + ..`
    /// of the contiguous tensor `base`. Strides may be zero or negative.
    pub fn strided(
        base: &'a TensorRef,
        first: usize,
        shape: &'a [usize],
        strides: &'a [i64],
    ) -> Result<Self, Error> {
        // SAFETY: the view borrows `base`, `shape` and `strides` for `'a`, and only reads.
        unsafe { within(base, first, shape, strides).map(|inner| Self::wrap(inner)) }
    }

    /// Views memory that something else manages, such as a framework's GPU buffer.
    ///
    /// # Safety
    ///
    /// During `'a`, every element that `parts` reaches is on the stated device, may be read from
    /// any thread and is not written. On the CPU, the elements are initialised. On another device,
    /// the memory also outlives the work that is queued on it.
    #[inline]
    pub unsafe fn from_raw(parts: RawParts<'a>) -> Result<Self, Error> {
        // SAFETY: the caller vouches for the elements, and `parts` borrows the rest for `'a`.
        unsafe { TensorRef::new(parts, class::RAW).map(|inner| Self::wrap(inner)) }
    }

    /// [`Self::from_raw`] for contiguous CPU memory, in a few instructions. It is `None` for `str`, and
    /// for memory that is empty, null or misaligned.
    ///
    /// # Safety
    ///
    /// As for [`Self::from_raw`], and `bytes` must be [`DType::byte_len`] of the shape. No call will
    /// look for overlap with the result.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn plain(
        data: *mut c_void,
        bytes: usize,
        dtype: DType,
        shape: &'a [usize],
    ) -> Option<Self> {
        let is_aligned = data.addr() & (dtype.alignment() - 1) == 0;
        // With both below 2^63, the end of the memory does not wrap.
        let is_plain = data.addr().cast_signed() > 0 && bytes != 0 && dtype != DType::Str;
        // SAFETY: the caller's promise, and `data` is aligned and not null.
        (is_aligned && is_plain)
            .then(|| unsafe { Self::wrap(TensorRef::plain(data, bytes, dtype, shape)) })
    }

    /// # Safety
    ///
    /// What `inner` describes stays valid and unwritten during `'a`.
    #[inline]
    pub(crate) unsafe fn wrap(inner: TensorRef) -> Self {
        Self(inner, PhantomData)
    }
}

impl Clone for View<'_> {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: the copy has the same lifetime, and neither writes.
        unsafe { Self::wrap(self.0.alias()) }
    }
}

/// A tensor that borrows its data exclusively, so that a kernel can write to it.
#[derive(Debug)]
pub struct ViewMut<'a>(TensorRef, PhantomData<&'a mut [u8]>);

impl<'a> ViewMut<'a> {
    /// Views `data` as a row-major tensor.
    #[inline(always)]
    pub fn new<T: Element>(data: &'a mut [T], shape: &'a [usize]) -> Result<Self, Error> {
        // SAFETY: both are borrowed for `'a`, and `data` exclusively.
        Ok(unsafe { Self::wrap(TensorRef::of_slice(ptr::from_mut(data), shape)?) })
    }

    /// [`View::strided`] for writing. The strides must not reach any element twice.
    pub fn strided(
        base: &'a mut impl Writable,
        first: usize,
        shape: &'a [usize],
        strides: &'a [i64],
    ) -> Result<Self, Error> {
        // SAFETY: the view borrows `base` exclusively for `'a`, and keeps its read-only mark.
        let view = unsafe { Self::wrap(within(base, first, shape, strides)?) };
        if view.class() & class::REPEATS != 0 {
            return Err(Error::RepeatedElements {
                shape: shape.to_vec(),
                strides: strides.to_vec(),
            });
        }
        Ok(view)
    }

    /// Views memory that something else manages, such as a framework's GPU buffer.
    ///
    /// # Safety
    ///
    /// As for [`View::from_raw`], except that this view may write the elements, and that nothing
    /// else reads or writes them while it does, or while a slice from it exists. A call checks its
    /// own arguments for overlap before it touches them.
    #[inline]
    pub unsafe fn from_raw(parts: RawParts<'a>) -> Result<Self, Error> {
        // SAFETY: the caller vouches for the elements, and `parts` borrows the rest for `'a`.
        unsafe { TensorRef::new(parts, class::RAW).map(|inner| Self::wrap(inner)) }
    }

    /// # Safety
    ///
    /// What `inner` describes stays valid, and is accessed only through the result, during `'a`.
    #[inline]
    pub(crate) unsafe fn wrap(inner: TensorRef) -> Self {
        Self(inner, PhantomData)
    }

    /// The elements of a contiguous CPU tensor.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Error> {
        // SAFETY: this view's access is exclusive.
        unsafe { self.0.as_mut_slice() }
    }

    /// The elements of a contiguous CPU tensor, for as long as they are borrowed.
    #[inline]
    pub fn into_slice<T: Element>(mut self) -> Result<&'a mut [T], Error> {
        let elements = ptr::from_mut(self.as_mut_slice()?);
        // SAFETY: the elements are borrowed for `'a`, and the view that could reach them is gone.
        Ok(unsafe { &mut *elements })
    }

    /// The bytes of a contiguous CPU tensor of any type but `bool`.
    pub fn as_bytes_mut(&mut self) -> Result<&mut [u8], Error> {
        if self.dtype() == DType::Bool {
            return Err(Error::BoolAsBytes);
        }
        // SAFETY: this view's access is exclusive, and its elements are not `bool`.
        unsafe { self.0.as_bytes_mut() }
    }
}

impl Deref for View<'_> {
    type Target = TensorRef;

    #[inline]
    fn deref(&self) -> &TensorRef {
        &self.0
    }
}

impl Deref for ViewMut<'_> {
    type Target = TensorRef;

    #[inline]
    fn deref(&self) -> &TensorRef {
        &self.0
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::Tensor {}
    impl Sealed for crate::ViewMut<'_> {}
}

/// [`Tensor`] or [`ViewMut`]: an exclusive borrow of one is the right to write its elements, unless
/// it [is read-only](TensorRef::is_read_only).
pub trait Writable: sealed::Sealed + Deref<Target = TensorRef> {}

impl Writable for Tensor {}
impl Writable for ViewMut<'_> {}

/// Describes the elements of `base` that [`View::strided`] names.
///
/// # Safety
///
/// The result must not outlive the arguments, and may be written only if `base` may be.
unsafe fn within(
    base: &TensorRef,
    first: usize,
    shape: &[usize],
    strides: &[i64],
) -> Result<TensorRef, Error> {
    let dtype = base.dtype();
    if !base.is_contiguous() {
        return Err(Error::NotContiguous);
    }
    if dtype.is_packed() {
        return Err(Error::NeverStrided { dtype });
    }
    let mut parts = RawParts {
        shape,
        strides: Some(strides),
        ..base.raw_parts()
    };
    if layout::byte_len(dtype, shape)? != 0 {
        let inside = |(low, high): (i64, i64)| {
            first as i128 + i128::from(low) >= 0
                && first as i128 + i128::from(high) < base.len() as i128
        };
        if !layout::reach(dtype, shape, strides).is_some_and(inside) {
            return Err(Error::BadStrides {
                shape: shape.to_vec(),
                strides: strides.to_vec(),
            });
        }
        parts.byte_offset += first * dtype.size();
    }
    // SAFETY: every element that the strides reach is in `base`, and `new` refuses strides of
    // another length than the shape.
    unsafe { TensorRef::new(parts, base.marks()) }
}

#[inline]
pub(crate) fn on_cpu<T>(data: *mut T, dtype: DType, shape: &[usize]) -> RawParts<'_> {
    RawParts::new(data.cast(), dtype, DeviceId::CPU, shape)
}
