//! The checked description that views and owned tensors share.
#![allow(unsafe_code, reason = "turns a checked description into slices")]

use std::ffi::c_void;
use std::{fmt, ptr, slice};

use opdock_abi::{DLDevice, DLTensor, OPDOCK_DL_CPU, borrow_slice};

use crate::{DType, DeviceId, DeviceKind, Element, Error, Tensor, View, class, layout};

/// Any tensor, borrowed for reading: what [`View`], [`ViewMut`](crate::ViewMut) and [`Tensor`]
/// dereference to.
// Invariants: `dl` points at a shape and strides that live as long as `self`; `layout::byte_len`
// accepts the shape; `dl.strides` is null exactly when the tensor is contiguous; on the CPU,
// `dl.data` is the first element and is not null. No `&mut TensorRef` or clone ever leaves this
// crate, since either would let a description outlive its owner.
#[repr(C)]
pub struct TensorRef {
    dl: DLTensor,
    bytes: usize,
    class: u64,
    device: DeviceId,
    dtype: DType,
}

// SAFETY: it stands for a `&[T]` or `&mut [T]` of plain data, or for device memory that the raw
// constructors require to be usable from any thread.
unsafe impl Send for TensorRef {}
// SAFETY: as for `Send`; a shared reference only reads.
unsafe impl Sync for TensorRef {}

/// An unchecked description of memory, for the `from_raw` constructors.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RawParts<'a> {
    /// An address, or on some devices an opaque handle.
    pub data: *mut c_void,
    /// The distance from `data` to the first element.
    pub byte_offset: usize,
    /// The element type. An element of `str` is an `OpdockStr`, and the bytes that it points at
    /// must last, unchanged, as long as the element must.
    pub dtype: DType,
    /// Where the data is.
    pub device: DeviceId,
    /// The size of each dimension.
    pub shape: &'a [usize],
    /// The step of each dimension in elements, or `None` for row-major order without gaps.
    pub strides: Option<&'a [i64]>,
}

impl<'a> RawParts<'a> {
    /// Describes a contiguous tensor that starts at `data`. Set the fields for anything else.
    #[inline]
    pub fn new(data: *mut c_void, dtype: DType, device: DeviceId, shape: &'a [usize]) -> Self {
        Self {
            data,
            byte_offset: 0,
            dtype,
            device,
            shape,
            strides: None,
        }
    }
}

impl TensorRef {
    /// Checks `parts`. `marks` may hold the [`class`] bits `READ_ONLY` and `RAW`.
    ///
    /// # Safety
    ///
    /// The shape, the strides and every element that they reach stay valid while the result
    /// exists, and on the CPU those elements are initialised.
    #[inline]
    pub(crate) unsafe fn new(parts: RawParts<'_>, marks: u64) -> Result<Self, Error> {
        let RawParts {
            mut data,
            mut byte_offset,
            dtype,
            mut device,
            shape,
            strides,
        } = parts;
        let bytes = layout::byte_len(dtype, shape)?;
        if let Some(strides) = strides
            && (strides.len() != shape.len()
                || bytes != 0 && layout::reach(dtype, shape, strides).is_none())
        {
            return Err(Error::BadStrides {
                shape: shape.to_vec(),
                strides: strides.to_vec(),
            });
        }
        let strides = strides.filter(|strides| !layout::is_row_major(shape, strides));
        if data.is_null() && bytes != 0 {
            return Err(Error::NullData);
        }
        if strides.is_some() && (dtype.is_packed() || dtype == DType::Str) {
            return Err(Error::NeverStrided { dtype });
        }

        let on_cpu = device.kind() == DeviceKind::CPU;
        if dtype == DType::Str && !on_cpu {
            return Err(Error::StringsOffCpu { device });
        }
        let mut position = byte_offset;
        if device.kind().has_addresses() {
            data = data.wrapping_byte_add(std::mem::take(&mut byte_offset));
            position = data.addr();
        }
        if position.checked_add(bytes).is_none() && strides.is_none() {
            return Err(Error::TooLarge {
                dtype,
                shape: shape.to_vec(),
            });
        }
        let misaligned = bytes != 0 && !position.is_multiple_of(dtype.alignment());
        if on_cpu {
            device = DeviceId::CPU;
            if bytes == 0 {
                data = ptr::dangling_mut::<u64>().cast();
            }
        }

        let repeats = strides.is_some_and(|strides| layout::repeats(shape, strides));
        let flag = |set: bool, bit: u64| if set { bit } else { 0 };
        let class = class::of(dtype)
            | class::of_rank(shape.len())
            | marks
            | flag(repeats, class::REPEATS)
            | flag(strides.is_some(), class::STRIDED)
            | flag(misaligned, class::MISALIGNED)
            | flag(dtype == DType::Str, class::READ_ONLY)
            | flag(!on_cpu, class::OFF_CPU);
        let dl = DLTensor {
            data,
            device: device.to_dlpack(),
            ndim: shape.len() as i32,
            dtype: dtype.to_dlpack(),
            // Every size fits an `i64`, so the two types have the same bits.
            shape: shape.as_ptr().cast::<i64>().cast_mut(),
            strides: strides.map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut()),
            byte_offset: byte_offset as u64,
        };
        Ok(Self {
            dl,
            bytes,
            class,
            dtype,
            device,
        })
    }

    /// [`Self::new`] for a slice, in a few instructions.
    ///
    /// # Safety
    ///
    /// `elements` is an initialised slice, and it and `shape` stay valid while the result exists.
    #[inline(always)]
    pub(crate) unsafe fn of_slice<T: Element>(
        elements: *mut [T],
        shape: &[usize],
    ) -> Result<Self, Error> {
        let (dtype, bytes) = (T::DTYPE, elements.len() * size_of::<T>());
        let count = shape
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size));
        // A product that equals the length of a slice with elements is within every limit.
        if count != Some(elements.len())
            || elements.is_empty()
            || shape.len() > crate::MAX_RANK
            || dtype.is_packed()
        {
            crate::cold_path();
            layout::expect_bytes(dtype, shape, bytes, size_of::<T>())?;
        }
        // SAFETY: the shape covers exactly the slice, and the caller vouches for both.
        Ok(unsafe { Self::plain(elements.cast(), bytes, dtype, shape) })
    }

    /// A contiguous, aligned CPU tensor, with nothing checked.
    ///
    /// # Safety
    ///
    /// As for [`Self::new`]. `bytes` must be `layout::byte_len` of the shape, and `data` must be
    /// aligned and not null.
    #[inline(always)]
    pub(crate) unsafe fn plain(
        data: *mut c_void,
        bytes: usize,
        dtype: DType,
        shape: &[usize],
    ) -> Self {
        Self {
            dl: DLTensor {
                data,
                device: DLDevice {
                    device_type: OPDOCK_DL_CPU,
                    device_id: 0,
                },
                ndim: shape.len() as i32,
                dtype: dtype.to_dlpack(),
                shape: shape.as_ptr().cast::<i64>().cast_mut(),
                strides: ptr::null_mut(),
                byte_offset: 0,
            },
            bytes,
            class: class::of(dtype)
                | class::of_rank(shape.len())
                | if dtype == DType::Str {
                    class::READ_ONLY
                } else {
                    0
                },
            dtype,
            device: DeviceId::CPU,
        }
    }

    /// The type, device and layout of `self` over no memory, at another copy of its shape and strides.
    ///
    /// # Safety
    ///
    /// As for [`Tensor::outline`], and `shape` and `strides` must equal those of `self` and outlive the result.
    pub(crate) unsafe fn outline(&self, shape: &[usize], strides: Option<&[i64]>) -> Self {
        let dl = DLTensor {
            data: ptr::null_mut(),
            shape: shape.as_ptr().cast_mut().cast(),
            strides: strides.map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut()),
            byte_offset: 0,
            ..self.dl
        };
        Self {
            dl,
            bytes: 0,
            class: self.class & !class::RAW,
            ..*self
        }
    }

    /// The bits of its class that another description of the same memory inherits.
    pub(crate) fn marks(&self) -> u64 {
        self.class & (class::READ_ONLY | class::RAW)
    }

    /// A second description of the same memory.
    ///
    /// # Safety
    ///
    /// The result does not outlive what `self` describes, and is written only if `self` may be.
    #[inline]
    pub(crate) unsafe fn alias(&self) -> Self {
        Self { ..*self }
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the data is.
    #[inline]
    pub fn device(&self) -> DeviceId {
        self.device
    }

    /// The size of each dimension. A scalar has none.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        // SAFETY: `new` took both from a `&[usize]` that lives as long as `self`.
        unsafe { slice::from_raw_parts(self.dl.shape.cast(), self.dl.ndim as u32 as usize) }
    }

    /// The step of each dimension in elements, or `None` when the tensor is contiguous.
    #[inline]
    pub fn strides(&self) -> Option<&[i64]> {
        // SAFETY: `new` stored null, or one stride a dimension from a slice as long-lived as `self`.
        (!self.is_contiguous())
            .then(|| unsafe { borrow_slice(self.dl.strides, self.shape().len()) })
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        if self.dtype.is_packed() {
            return self.shape().iter().product();
        }
        self.bytes >> self.dtype.size().trailing_zeros()
    }

    /// Whether some dimension is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// The size of all elements together, in bytes.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.bytes
    }

    /// Whether the elements are in row-major order without gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.class & class::STRIDED == 0
    }

    /// Whether the owner of the memory forbids writing to it.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.class & class::READ_ONLY != 0
    }

    #[doc(hidden)]
    #[inline]
    pub fn class(&self) -> u64 {
        self.class
    }

    /// The tensor as DLPack describes it. Null strides mean that it is contiguous.
    #[inline]
    pub fn as_dlpack(&self) -> &DLTensor {
        &self.dl
    }

    /// The pointer and everything else that describes the tensor.
    #[inline]
    pub fn raw_parts(&self) -> RawParts<'_> {
        RawParts {
            byte_offset: self.dl.byte_offset as usize,
            strides: self.strides(),
            ..RawParts::new(self.dl.data, self.dtype, self.device, self.shape())
        }
    }

    /// A view of the whole tensor.
    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: the view borrows `self`, and only reads.
        unsafe { View::wrap(self.alias()) }
    }

    /// A view of the same elements with another shape.
    pub fn reshaped<'a>(&'a self, shape: &'a [usize]) -> Result<View<'a>, Error> {
        // SAFETY: the view borrows `self` and `shape`, and only reads.
        unsafe { self.with_shape(shape).map(|inner| View::wrap(inner)) }
    }

    /// # Safety
    ///
    /// As for [`Self::alias`], and `shape` outlives the result.
    pub(crate) unsafe fn with_shape(&self, shape: &[usize]) -> Result<Self, Error> {
        if !self.is_contiguous() {
            return Err(Error::NotContiguous);
        }
        layout::byte_len(self.dtype, shape)?;
        let needed = shape.iter().product();
        if needed != self.len() {
            return Err(Error::WrongLength {
                shape: shape.to_vec(),
                needed,
                found: self.len(),
                unit: "elements",
            });
        }
        // SAFETY: the new shape covers exactly the bytes that the old one did.
        unsafe {
            Self::new(
                RawParts {
                    shape,
                    ..self.raw_parts()
                },
                self.marks(),
            )
        }
    }

    /// The elements of a contiguous CPU tensor.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T], Error> {
        let first = self.typed::<T>()?;
        // SAFETY: `typed` checked the device, layout, type, alignment and values.
        Ok(unsafe { slice::from_raw_parts(first, self.bytes / size_of::<T>()) })
    }

    /// The bytes of a contiguous CPU tensor, in the machine's byte order.
    #[inline]
    pub fn as_bytes(&self) -> Result<&[u8], Error> {
        self.require_cpu()?;
        if !self.is_contiguous() {
            return Err(Error::NotContiguous);
        }
        if self.dtype == DType::Str {
            return Err(Error::StringsAsBytes);
        }
        // SAFETY: a contiguous CPU tensor is `bytes` initialised bytes at a non-null `data`.
        Ok(unsafe { slice::from_raw_parts(self.dl.data.cast(), self.bytes) })
    }

    /// A copy of a CPU tensor's elements, in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>, Error> {
        match self.as_slice() {
            Err(Error::NotContiguous | Error::Misaligned { .. }) => self.to_contiguous()?.to_vec(),
            elements => elements.map(<[T]>::to_vec),
        }
    }

    /// A contiguous, aligned copy of a CPU tensor. Unless it holds `str`, it is writable.
    pub fn to_contiguous(&self) -> Result<Tensor, Error> {
        self.require_cpu()?;
        if self.dtype == DType::Str {
            return Tensor::from_strings(self.strings()?, self.shape());
        }
        let Some(strides) = self.strides() else {
            return Tensor::from_bytes(self.as_bytes()?, self.dtype, self.shape());
        };
        let mut copy = Tensor::zeros(self.dtype, self.shape())?;
        let size = self.dtype.size();
        let mut targets = copy.as_bytes_mut()?.chunks_exact_mut(size);
        layout::for_each_offset(self.shape(), strides, |offset| {
            let source = self
                .dl
                .data
                .cast::<u8>()
                .wrapping_offset(offset * size as isize);
            // SAFETY: every element that the shape and strides reach is initialised.
            let element = unsafe { slice::from_raw_parts(source, size) };
            targets
                .next()
                .expect("the shapes are equal")
                .copy_from_slice(element);
        });
        Ok(copy)
    }

    /// Checks that each element is 0 or 1, if this is a CPU tensor of `bool` that is not contiguous.
    /// It reads what a stride of 0 repeats only once, as a broadcast mask may be huge.
    #[doc(hidden)]
    pub fn check_strided_bools(&self) -> Result<(), Error> {
        self.require_cpu()?;
        let Some(strides) = self
            .strides()
            .filter(|_| self.dtype == DType::Bool && !self.is_empty())
        else {
            return Ok(());
        };
        let mut shape = [1; crate::MAX_RANK];
        for axis in (0..strides.len()).filter(|&axis| strides[axis] != 0) {
            shape[axis] = self.shape()[axis];
        }
        let (mut index, mut invalid) = (0, None);
        layout::for_each_offset(&shape[..strides.len()], strides, |offset| {
            // SAFETY: every element that the shape and strides reach is an initialised byte.
            let byte = unsafe { *self.dl.data.cast::<u8>().wrapping_offset(offset) };
            invalid = invalid.or((byte > 1).then_some((index, byte)));
            index += 1;
        });
        invalid.map_or(Ok(()), |(index, byte)| {
            Err(Error::InvalidBool { index, byte })
        })
    }

    #[inline]
    fn require_cpu(&self) -> Result<(), Error> {
        match self.class & class::OFF_CPU {
            0 => Ok(()),
            _ => Err(Error::NotOnCpu {
                device: self.device,
            }),
        }
    }

    /// The first element, when the tensor is a valid `[T]` in host memory.
    #[inline]
    fn typed<T: Element>(&self) -> Result<*mut T, Error> {
        if self.dtype != T::DTYPE {
            return Err(Error::WrongType {
                found: self.dtype,
                requested: T::DTYPE,
            });
        }
        let bytes = self.as_bytes()?;
        if self.class & class::MISALIGNED != 0 {
            return Err(Error::Misaligned { dtype: self.dtype });
        }
        if T::DTYPE == DType::Bool
            && let Some(index) = bytes.iter().position(|&byte| byte > 1)
        {
            return Err(Error::InvalidBool {
                index,
                byte: bytes[index],
            });
        }
        Ok(self.dl.data.cast())
    }

    /// # Safety
    ///
    /// `self` has exclusive access to its elements, unless it is marked read-only.
    #[inline]
    pub(crate) unsafe fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], Error> {
        let first = self.typed::<T>()?;
        if self.is_read_only() {
            return Err(Error::ReadOnly);
        }
        // SAFETY: `typed` checked the device, layout, type, alignment and values; access is exclusive.
        Ok(unsafe { slice::from_raw_parts_mut(first, self.bytes / size_of::<T>()) })
    }

    /// # Safety
    ///
    /// As for [`Self::as_mut_slice`], and nothing will read the bytes as `bool` without a check.
    #[inline]
    pub(crate) unsafe fn as_bytes_mut(&mut self) -> Result<&mut [u8], Error> {
        let len = self.as_bytes()?.len();
        if self.is_read_only() {
            return Err(Error::ReadOnly);
        }
        // SAFETY: `as_bytes` checked the device and layout; access is exclusive.
        Ok(unsafe { slice::from_raw_parts_mut(self.dl.data.cast(), len) })
    }
}

impl fmt::Debug for TensorRef {
    /// Such as `f32[2, 3] on cpu`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.shape().iter().map(usize::to_string).collect();
        write!(f, "{}[{}] on {}", self.dtype, sizes.join(", "), self.device)
    }
}
