//! Tensors that own their memory.
#![allow(unsafe_code, reason = "keeps a raw description beside its owner")]

use std::alloc::{self, Layout};
use std::fmt;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;

use crate::view::on_cpu;
use crate::{DType, Element, Error, RawParts, TensorRef, ViewMut, class, layout};

/// A tensor that owns its data, on any device.
pub struct Tensor {
    inner: TensorRef,
    // `inner` points into the heap blocks of these two, which do not move with the tensor.
    _block: Option<Block>,
    kept: Option<Box<Kept>>,
}

/// What a tensor keeps alive, when that is not all in its [`Block`].
#[derive(Default)]
struct Kept {
    shape: Vec<usize>,
    strides: Option<Vec<i64>>,
    _owner: Option<Box<dyn Send + Sync>>,
    on_export: Option<fn(&TensorRef)>,
}

impl Kept {
    fn new(parts: RawParts<'_>, owner: Option<Box<dyn Send + Sync>>) -> Box<Self> {
        Box::new(Self {
            shape: parts.shape.to_vec(),
            strides: parts.strides.map(<[i64]>::to_vec),
            _owner: owner,
            on_export: None,
        })
    }
}

// The owner is only ever dropped, so a panic cannot expose it half-changed.
impl UnwindSafe for Tensor {}
impl RefUnwindSafe for Tensor {}

impl Tensor {
    /// A row-major CPU tensor that takes over `data`.
    pub fn new<T: Element>(mut data: Vec<T>, shape: &[usize]) -> Result<Self, Error> {
        layout::expect_bytes(T::DTYPE, shape, size_of_val(&data[..]), size_of::<T>())?;
        // SAFETY: the shape covers exactly the elements that `data` owns.
        unsafe {
            Self::adopt(
                on_cpu(data.as_mut_ptr(), T::DTYPE, shape),
                0,
                Box::new(data),
            )
        }
    }

    /// A CPU tensor of zeros, or of empty strings. Running out of memory is an error.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        // SAFETY: the elements are initialised.
        unsafe { Self::allocate(dtype, shape, true) }
    }

    /// [`Self::zeros`], with the choice to leave the elements uninitialised.
    ///
    /// # Safety
    ///
    /// Unless `zeroed`, the caller must write every byte through the data pointer before anything
    /// reads the elements or borrows them as a slice. `str` is always zeroed.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn allocate(dtype: DType, shape: &[usize], zeroed: bool) -> Result<Self, Error> {
        /// What `malloc` gives at no extra cost.
        const ALIGNMENT: usize = 16;
        /// What a large tensor's elements start on. XLA and TVM copy a tensor that has less.
        const WIDE_ALIGNMENT: usize = 64;
        let bytes = layout::byte_len(dtype, shape)?;
        let is_small = bytes <= 1024;
        // Asking the allocator for that alignment would cost it the zeros that it gets for free.
        let slack = if is_small {
            0
        } else {
            WIDE_ALIGNMENT - ALIGNMENT
        };
        let header = size_of_val(shape).max(1).next_multiple_of(ALIGNMENT);
        let no_room = || Error::OutOfMemory { bytes };
        let layout =
            Layout::from_size_align(header + slack + bytes, ALIGNMENT).map_err(|_| no_room())?;
        // Zeros in a large block cost nothing until touched, but `calloc` is slow for a small one.
        let zeroed = zeroed || dtype == DType::Str;
        // SAFETY: the layout's size is not zero.
        let start = unsafe {
            match zeroed && !is_small {
                true => alloc::alloc_zeroed(layout),
                false => alloc::alloc(layout),
            }
        };
        let block = Block(NonNull::new(start).ok_or_else(no_room)?, layout);
        // SAFETY: the block has room for the shape and then `bytes`, both aligned, with at most `slack`
        // between them, and is stored beside `inner`. A zeroed `OpdockStr` is an empty string.
        let inner = unsafe {
            let gap = (start.addr() + header).wrapping_neg() & slack;
            let (kept, data) = (start.cast::<usize>(), start.add(header + gap));
            if zeroed && is_small {
                data.write_bytes(0, bytes);
            }
            kept.copy_from_nonoverlapping(shape.as_ptr(), shape.len());
            let shape = std::slice::from_raw_parts(kept, shape.len());
            TensorRef::plain(data.cast(), bytes, dtype, shape)
        };
        Ok(Self {
            inner,
            _block: Some(block),
            kept: None,
        })
    }

    /// A tensor with the type, device and layout of `other`, and no memory. It counts as empty.
    ///
    /// # Safety
    ///
    /// The result must reach only code that does not read its elements.
    #[doc(hidden)]
    pub unsafe fn outline(other: &TensorRef) -> Self {
        let kept = Kept::new(other.raw_parts(), None);
        // SAFETY: the caller's promise, and the copies are stored beside `inner`.
        let inner = unsafe { other.outline(&kept.shape, kept.strides.as_deref()) };
        Self {
            inner,
            _block: None,
            kept: Some(kept),
        }
    }

    /// A row-major CPU tensor with a copy of `bytes`, which are in the machine's byte order.
    pub fn from_bytes(bytes: &[u8], dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        layout::expect_bytes(dtype, shape, bytes.len(), 1)?;
        let mut tensor = Self::zeros(dtype, shape)?;
        tensor.as_bytes_mut()?.copy_from_slice(bytes);
        Ok(tensor)
    }

    /// A tensor over memory that `owner` releases when it is dropped, also on an error.
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, and wherever it is moved, every element that `parts` reaches is on
    /// the stated device, may be read and written from any thread, and is accessed only through the
    /// result. On the CPU, the elements are initialised. On another device, the memory outlives the
    /// work that is queued on it.
    pub unsafe fn from_raw(
        parts: RawParts<'_>,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(parts, class::RAW, Box::new(owner)) }
    }

    /// # Safety
    ///
    /// As for [`Self::from_raw`], but others may read the elements if `marks` has `READ_ONLY`.
    pub(crate) unsafe fn adopt(
        parts: RawParts<'_>,
        marks: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self, Error> {
        let kept = Kept::new(parts, Some(owner));
        let parts = RawParts {
            shape: &kept.shape,
            strides: kept.strides.as_deref(),
            ..parts
        };
        // SAFETY: the shape, the strides and the owner are stored beside `inner`.
        let inner = unsafe { TensorRef::new(parts, marks) }?;
        Ok(Self {
            inner,
            _block: None,
            kept: Some(kept),
        })
    }

    /// The same contiguous tensor with another shape. Nothing is copied.
    ///
    /// To keep the tensor when the shape may be wrong, try [`TensorRef::reshaped`] first.
    pub fn reshape(mut self, shape: &[usize]) -> Result<Self, Error> {
        let shape = shape.to_vec();
        // SAFETY: the result replaces `inner`, and its shape is stored beside it.
        self.inner = unsafe { self.inner.with_shape(&shape) }?;
        self.kept.get_or_insert_default().shape = shape;
        Ok(self)
    }

    /// Sets what is called if the tensor is given away through DLPack, after which its owner cannot
    /// know where work on it is queued. Shared with opdock-device and opdock-tvm-ffi only.
    #[doc(hidden)]
    #[must_use]
    pub fn on_export(mut self, notify: Option<fn(&TensorRef)>) -> Self {
        if let Some(kept) = &mut self.kept {
            kept.on_export = notify;
        }
        self
    }

    pub(crate) fn notify_export(&self) {
        if let Some(notify) = self.kept.as_ref().and_then(|kept| kept.on_export) {
            notify(self);
        }
    }

    /// An exclusive view of the whole tensor.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        // SAFETY: the view borrows `self` exclusively, and keeps its read-only mark.
        unsafe { ViewMut::wrap(self.inner.alias()) }
    }

    /// The elements of a contiguous CPU tensor.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Error> {
        // SAFETY: a tensor that is not read-only is the only way to its elements.
        unsafe { self.inner.as_mut_slice() }
    }

    /// The bytes of a contiguous CPU tensor, in the machine's byte order.
    #[inline]
    pub fn as_bytes_mut(&mut self) -> Result<&mut [u8], Error> {
        // SAFETY: a tensor that is not read-only is the only way to its elements, and it checks
        // them each time that it gives them out as `bool`.
        unsafe { self.inner.as_bytes_mut() }
    }
}

/// One allocation with a shape and then the elements, since an op's output is made on every call.
struct Block(NonNull<u8>, Layout);

// SAFETY: it owns its allocation, as a `Box<[u8]>` does.
unsafe impl Send for Block {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Block {}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `Tensor::allocate` got it from the global allocator with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

impl Deref for Tensor {
    type Target = TensorRef;

    #[inline]
    fn deref(&self) -> &TensorRef {
        &self.inner
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?})", self.inner)
    }
}
