//! A tensor as a library sees it: sizes and strides over shared memory.
#![allow(unsafe_code, reason = "describes the same memory to the registry")]

use std::ops::Deref;
use std::sync::Arc;

use opdock_tensor::{DType, DeviceId, RawParts};
use smallvec::SmallVec;

use super::Result;
use super::storage::{Owner, Storage};

pub(super) type Dims = SmallVec<[i64; 5]>;

/// A library's handle is the pointer of one of these, so a new handle allocates nothing.
#[derive(Clone)]
pub(super) struct Tensor(pub(super) Arc<Layout>);

// Invariant: no size, stride or offset is negative, the number of bytes fits an `isize`, and each
// element lies inside the storage.
#[non_exhaustive]
pub(super) struct Layout {
    pub(super) storage: Arc<Storage>,
    pub(super) dtype: DType,
    /// In elements.
    pub(super) offset: i64,
    pub(super) sizes: Dims,
    pub(super) strides: Dims,
    pub(super) count: i64,
    /// One that is not stands for `None`, and is otherwise empty.
    pub(super) is_defined: bool,
}

impl Deref for Tensor {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.0
    }
}

/// The strides of row-major order.
pub(super) fn row_major(sizes: &[i64]) -> Dims {
    strides_in_order(sizes, (0..sizes.len()).rev())
}

/// The strides without gaps in which the dimensions vary in this order, the fastest first.
pub(super) fn strides_in_order(sizes: &[i64], order: impl Iterator<Item = usize>) -> Dims {
    let (mut strides, mut step) = (Dims::from_elem(0, sizes.len()), 1i64);
    for dim in order {
        strides[dim] = step;
        step = step.saturating_mul(sizes[dim].max(1));
    }
    strides
}

/// The number of elements, and how many there are from the first to the last, gaps included.
pub(super) fn measure(dtype: DType, sizes: &[i64], strides: &[i64]) -> Result<(i64, i64)> {
    let fits = |count: &i64| count.checked_mul(dtype.size() as i64).is_some();
    let mut dims = sizes.iter().zip(strides);
    let measured = dims.try_fold((1i64, 1i64), |(count, span), (&size, &stride)| {
        let reach = (size.max(1) - 1)
            .checked_mul(stride)
            .filter(|_| size >= 0 && stride >= 0)?;
        Some((count.checked_mul(size.max(1))?, span.checked_add(reach)?))
    });
    match measured.filter(|(count, span)| fits(count) && fits(span) && sizes.len() == strides.len())
    {
        Some(_) if sizes.contains(&0) => Ok((0, 0)),
        Some(measured) => Ok(measured),
        None => {
            Err(format!("no tensor has the sizes {sizes:?} and the strides {strides:?}").into())
        }
    }
}

impl Tensor {
    pub(super) fn new(
        storage: Arc<Storage>,
        dtype: DType,
        offset: i64,
        sizes: Dims,
        strides: Dims,
    ) -> Result<Self> {
        let (count, span) = measure(dtype, &sizes, &strides)?;
        let room = (storage.len / dtype.size()) as i64;
        if offset < 0 || count != 0 && span > room - offset {
            return Err(format!(
                "the sizes {sizes:?} and the strides {strides:?} at offset {offset} leave a storage of {room} elements"
            )
            .into());
        }
        let is_defined = true;
        Ok(Self(Arc::new(Layout {
            storage,
            dtype,
            offset,
            sizes,
            strides,
            count,
            is_defined,
        })))
    }

    /// A new tensor, of zeros if it is on the CPU.
    pub(super) fn empty_strided(
        dtype: DType,
        sizes: &[i64],
        strides: Dims,
        device: DeviceId,
    ) -> Result<Self> {
        let storage = Storage::new(dtype, measure(dtype, sizes, &strides)?.1 as usize, device)?;
        Self::new(storage, dtype, 0, Dims::from_slice(sizes), strides)
    }

    pub(super) fn empty(dtype: DType, sizes: &[i64], device: DeviceId) -> Result<Self> {
        Self::empty_strided(dtype, sizes, row_major(sizes), device)
    }

    pub(super) fn undefined() -> Result<Self> {
        let mut tensor = Self::empty(DType::F32, &[0], DeviceId::CPU)?;
        Arc::get_mut(&mut tensor.0).expect("it is new").is_defined = false;
        Ok(tensor)
    }

    /// Takes over a contiguous tensor that may be written.
    pub(super) fn of(tensor: opdock_tensor::Tensor) -> Result<Self> {
        let sizes: Dims = tensor.shape().iter().map(|&size| size as i64).collect();
        let (dtype, strides) = (tensor.dtype(), row_major(&sizes));
        Self::new(Storage::of(tensor), dtype, 0, sizes, strides)
    }

    /// A tensor over memory of the caller's. Where a stride is negative it has the elements in
    /// reverse, and those dimensions are returned with it.
    ///
    /// # Safety
    ///
    /// `parts` must be those of a tensor, whose memory from the first element to the last stays valid
    /// until the result's storage is dropped or [moved](Storage::move_to).
    pub(super) unsafe fn borrow(parts: RawParts<'_>) -> Result<(Self, Vec<i64>)> {
        let sizes: Dims = parts.shape.iter().map(|&size| size as i64).collect();
        let given = parts.strides.filter(|_| !sizes.contains(&0));
        let mut strides = given.map_or_else(|| row_major(&sizes), Dims::from_slice);
        let (mut data, mut reversed) =
            (parts.data.wrapping_byte_add(parts.byte_offset), Vec::new());
        for (dim, stride) in strides.iter_mut().enumerate().filter(|(_, it)| **it < 0) {
            data = data.wrapping_byte_offset(
                (*stride * (sizes[dim] - 1)) as isize * parts.dtype.size() as isize,
            );
            *stride = stride.saturating_abs();
            reversed.push(dim as i64);
        }
        let len = measure(parts.dtype, &sizes, &strides)?.1 as usize * parts.dtype.size();
        // SAFETY: the caller's promise, and `data` is now the element with the lowest address.
        let storage =
            unsafe { Storage::over(data, len, parts.device, Owner::Caller(Default::default())) };
        Ok((
            Self::new(storage, parts.dtype, 0, sizes, strides)?,
            reversed,
        ))
    }

    /// The tensor for the registry, without a copy. It comes back if anything else can reach its memory,
    /// or if the registry could not use its layout.
    pub(super) fn release(self) -> Result<Result<opdock_tensor::Tensor, Self>> {
        let shape: SmallVec<[usize; 5]> = self.sizes.iter().map(|&size| size as usize).collect();
        let is_owned = match &self.storage.owner {
            Owner::Host(whole) if self.device() != DeviceId::CPU => {
                self.is_contiguous()
                    && (whole.dtype(), whole.len()) == (self.dtype, self.count as usize)
            }
            Owner::Heap(_) | Owner::Host(_) => true,
            // A deleter may do nothing, or only keep another tensor alive.
            Owner::Library(_) | Owner::Caller(_) => false,
        };
        let is_alone = Arc::strong_count(&self.0) == 1 && Arc::strong_count(&self.storage) == 1;
        if !is_owned || !is_alone || self.repeats() {
            return Ok(Err(self));
        }
        let data = self.data()?.cast();
        let Layout {
            storage,
            dtype,
            strides,
            ..
        } = Arc::into_inner(self.0).expect("it is alone");
        let storage = Arc::into_inner(storage).expect("it is alone");
        let mut parts = RawParts::new(data, dtype, storage.device, &shape);
        parts.strides = Some(&strides);
        Ok(Ok(match storage.owner {
            // The device's pool knows this very tensor.
            Owner::Host(whole) if storage.device != DeviceId::CPU => whole.reshape(&shape)?,
            // SAFETY: by the invariants the elements are initialised and inside the memory, which
            // the owner keeps and nothing else refers to.
            owner => unsafe { opdock_tensor::Tensor::from_raw(parts, owner) }?,
        }))
    }
}

impl Layout {
    pub(super) fn device(&self) -> DeviceId {
        self.storage.device
    }

    pub(super) fn rank(&self) -> usize {
        self.sizes.len()
    }

    /// The first element, which is null if there is none.
    pub(super) fn data(&self) -> Result<*mut u8> {
        match self.count {
            0 => Ok(std::ptr::null_mut()),
            _ => Ok(self
                .storage
                .data()?
                .wrapping_add(self.offset as usize * self.dtype.size())),
        }
    }

    /// The index of a dimension that may be counted from the back. A scalar is taken to have one.
    pub(super) fn dim(&self, dim: i64) -> Result<usize> {
        wrap(dim, self.rank().max(1))
    }

    /// Whether it has these strides, wherever a stride matters.
    pub(super) fn has_strides(&self, strides: &[i64]) -> bool {
        let mut dims = self.sizes.iter().zip(self.strides.iter().zip(strides));
        self.count == 0 || dims.all(|(&size, (own, other))| size == 1 || own == other)
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.has_strides(&row_major(&self.sizes))
    }

    /// Its dimensions, from the one that varies fastest.
    pub(super) fn order(&self) -> SmallVec<[usize; 5]> {
        let mut order: SmallVec<_> = (0..self.rank()).rev().collect();
        order.sort_by_key(|&dim| self.strides[dim]);
        order
    }

    /// Whether its elements fill a range of memory exactly once, in any order.
    pub(super) fn is_dense(&self) -> bool {
        self.has_strides(&strides_in_order(&self.sizes, self.order().into_iter()))
    }

    /// Whether two of its indices may reach one element.
    pub(super) fn repeats(&self) -> bool {
        let mut dims = self.order().into_iter().filter(|&dim| self.sizes[dim] > 1);
        let span = dims.try_fold(1, |span, dim| {
            (self.strides[dim] >= span).then(|| span + (self.sizes[dim] - 1) * self.strides[dim])
        });
        self.count != 0 && span.is_none()
    }
}

/// An index below `count`, from one that may be counted from the back.
pub(super) fn wrap(dim: i64, count: usize) -> Result<usize> {
    let count = count as i64;
    if dim < -count || dim >= count {
        let (least, most) = (-count, count - 1);
        return Err(format!(
            "Dimension out of range (expected to be in range of [{least}, {most}], but got {dim})"
        )
        .into());
    }
    Ok(if dim < 0 { dim + count } else { dim } as usize)
}
