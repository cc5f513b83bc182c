//! Tensors that own their memory.
#![allow(unsafe_code, reason = "keeps a raw description beside its owner")]

use std::alloc::{self, Layout};
use std::fmt;
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};

use crate::view::on_cpu;
use crate::{DType, Element, Error, RawParts, TensorRef, ViewMut, layout};

/// A tensor that owns its data, on any device.
pub struct Tensor {
    inner: TensorRef,
    // `inner` points into the heap blocks of these three, which do not move with the tensor.
    shape: Vec<usize>,
    _strides: Option<Vec<i64>>,
    _owner: Box<dyn Send + Sync>,
}

// The owner is only ever dropped, so a panic cannot expose it half-changed.
impl UnwindSafe for Tensor {}
impl RefUnwindSafe for Tensor {}

impl Tensor {
    /// A row-major CPU tensor that takes over `data`.
    pub fn new<T: Element>(mut data: Vec<T>, shape: &[usize]) -> Result<Self, Error> {
        layout::expect_bytes(T::DTYPE, shape, size_of_val(&data[..]), size_of::<T>())?;
        // SAFETY: the shape covers exactly the elements that `data` owns.
        unsafe { Self::from_raw(on_cpu(data.as_mut_ptr(), T::DTYPE, shape), data) }
    }

    /// A CPU tensor of zeros. Running out of memory is an error.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self, Error> {
        let bytes = layout::byte_len(dtype, shape)?;
        let mut words = zeroed_words(bytes.div_ceil(8)).ok_or(Error::OutOfMemory { bytes })?;
        // SAFETY: `words` owns at least `bytes` initialised bytes.
        unsafe { Self::from_raw(on_cpu(words.as_mut_ptr(), dtype, shape), words) }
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
        unsafe { Self::adopt(parts, false, Box::new(owner)) }
    }

    /// # Safety
    ///
    /// As for [`Self::from_raw`], but others may read the elements of a `read_only` tensor.
    pub(crate) unsafe fn adopt(
        parts: RawParts<'_>,
        read_only: bool,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self, Error> {
        let (shape, strides) = (parts.shape.to_vec(), parts.strides.map(<[i64]>::to_vec));
        let parts = RawParts {
            shape: &shape,
            strides: strides.as_deref(),
            ..parts
        };
        // SAFETY: the shape, the strides and the owner are stored beside `inner`.
        let inner = unsafe { TensorRef::new(parts, read_only) }?;
        Ok(Self {
            inner,
            shape,
            _strides: strides,
            _owner: owner,
        })
    }

    /// The same contiguous tensor with another shape. Nothing is copied.
    ///
    /// To keep the tensor when the shape may be wrong, try [`TensorRef::reshaped`] first.
    pub fn reshape(mut self, shape: &[usize]) -> Result<Self, Error> {
        let shape = shape.to_vec();
        // SAFETY: the result replaces `inner`, and its shape is stored beside it.
        self.inner = unsafe { self.inner.with_shape(&shape) }?;
        self.shape = shape;
        Ok(self)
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

/// Asks the allocator for zeros, which for a large block costs nothing until it is touched.
fn zeroed_words(count: usize) -> Option<Vec<u64>> {
    if count == 0 {
        return Some(Vec::new());
    }
    let layout = Layout::array::<u64>(count).ok()?;
    // SAFETY: the layout's size is not zero.
    let first = unsafe { alloc::alloc_zeroed(layout) }.cast::<u64>();
    // SAFETY: the global allocator gave `count` zeroed words with the layout that `Vec` would use.
    (!first.is_null()).then(|| unsafe { Vec::from_raw_parts(first, count, count) })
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
