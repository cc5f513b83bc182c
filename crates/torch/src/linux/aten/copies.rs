//! Moving elements between layouts, types and devices.
#![allow(unsafe_code, reason = "copies through pointers")]

use std::sync::Arc;

use opdock_tensor::{DType, DeviceId, RawParts, View, ViewMut};

use super::numbers::Access;
use crate::platform::storage::Storage;
use crate::platform::tensor::{Dims, Tensor, measure, wrap};
use crate::platform::{Result, context};

/// The first of some elements on the CPU, and the step of each dimension in elements.
#[derive(Clone, Copy)]
struct Walk<'a>(*mut u8, DType, &'a [i64]);

/// # Safety
///
/// With `sizes`, none of which is 0, both walks must stay inside memory of their types.
unsafe fn copy(sizes: &[i64], to: Walk<'_>, from: Walk<'_>) -> Result {
    /// Calls `each` with the addresses of each pair of elements.
    fn zip(sizes: &[i64], to: Walk<'_>, from: Walk<'_>, each: &impl Fn(*mut u8, *mut u8)) {
        let Some((&size, inner)) = sizes.split_first() else {
            return each(to.0, from.0);
        };
        let at = |Walk(data, dtype, strides): Walk<'_>, index: i64| {
            data.wrapping_offset((index * strides[0]) as isize * dtype.size() as isize)
        };
        match inner {
            [] => (0..size).for_each(|index| each(at(to, index), at(from, index))),
            _ => (0..size).for_each(|index| {
                let [to, from] = [to, from].map(|walk| Walk(at(walk, index), walk.1, &walk.2[1..]));
                zip(inner, to, from, each);
            }),
        }
    }
    macro_rules! moves {
        ($bytes:expr) => {
            // SAFETY: the caller's promise.
            zip(sizes, to, from, &|to, from| unsafe {
                to.copy_from(from, $bytes)
            })
        };
    }
    match to.1.size() {
        _ if to.1 != from.1 => {
            let (write, read) = (Access::of(to.1)?.write, Access::of(from.1)?.read);
            // SAFETY: the caller's promise.
            zip(sizes, to, from, &|to, from| unsafe {
                write(to, read(from))
            });
        }
        // With a constant size, each copy is one load and one store.
        1 => moves!(1),
        2 => moves!(2),
        4 => moves!(4),
        8 => moves!(8),
        size => moves!(size),
    }
    Ok(())
}

impl Tensor {
    /// Overwrites its elements with those of `from`, which is broadcast and cast.
    pub(crate) fn copy_from(&self, from: &Self) -> Result {
        if self.count == 0 {
            return from.expand(&self.sizes).map(drop);
        }
        if self
            .sizes
            .iter()
            .zip(&self.strides)
            .any(|(&size, &stride)| size > 1 && stride == 0)
        {
            return Err(
                "more than one element of the written-to tensor refers to a single memory location"
                    .into(),
            );
        }
        if self.storage.overlaps(&from.storage) {
            return self.copy_from(&from.copy_as(from.dtype, from.device())?);
        }
        let is_alike = (self.dtype, &self.sizes) == (from.dtype, &from.sizes)
            && from.has_strides(&self.strides)
            && self.is_dense();
        if self.device() != DeviceId::CPU {
            if is_alike && [DeviceId::CPU, self.device()].contains(&from.device()) {
                return self.upload(from);
            }
            // What lies between the elements goes back as it was.
            let staged = match self.is_dense() {
                true => Self::empty_strided(
                    self.dtype,
                    &self.sizes,
                    self.strides.clone(),
                    DeviceId::CPU,
                )?,
                false => self.on_cpu()?,
            };
            return staged.copy_from(from).and_then(|()| self.upload(&staged));
        }
        let from = from.on_cpu()?.expand(&self.sizes)?;
        let (target, source) = (self.data()?, from.data()?);
        // SAFETY: both are on the CPU and have these sizes, and a tensor stays inside its storage.
        unsafe {
            if is_alike {
                target.copy_from(source, self.count as usize * self.dtype.size());
                return Ok(());
            }
            copy(
                &self.sizes,
                Walk(target, self.dtype, &self.strides),
                Walk(source, from.dtype, &from.strides),
            )
        }
    }

    /// A new contiguous tensor with its elements.
    pub(crate) fn copy_as(&self, dtype: DType, device: DeviceId) -> Result<Self> {
        let copy = Self::empty(dtype, &self.sizes, device)?;
        copy.copy_from(self).map(|()| copy)
    }

    /// A new storage with the same bytes.
    pub(crate) fn copy_of(storage: &Arc<Storage>) -> Result<Arc<Storage>> {
        let (sizes, strides) = (
            Dims::from_slice(&[storage.len as i64]),
            Dims::from_slice(&[1]),
        );
        let whole = Self::new(Arc::clone(storage), DType::U8, 0, sizes, strides)?;
        Ok(Arc::clone(
            &whole.copy_as(DType::U8, storage.device)?.storage,
        ))
    }

    /// Itself or a copy, contiguous and on the CPU.
    pub(super) fn packed(&self) -> Result<Self> {
        match self.device() == DeviceId::CPU && self.is_contiguous() {
            true => Ok(self.clone()),
            false => self.copy_as(self.dtype, DeviceId::CPU),
        }
    }

    /// Itself, or a copy on `device`.
    pub(super) fn on(self, device: DeviceId) -> Result<Self> {
        if self.device() == device {
            Ok(self)
        } else {
            self.copy_as(self.dtype, device)
        }
    }

    /// The number of bytes from its first element to the end of its last.
    fn extent(&self) -> Result<[usize; 1]> {
        Ok([measure(self.dtype, &self.sizes, &self.strides)?.1 as usize * self.dtype.size()])
    }

    fn bytes<'a>(&self, extent: &'a [usize]) -> Result<RawParts<'a>> {
        Ok(RawParts::new(
            self.data()?.cast(),
            DType::U8,
            self.device(),
            extent,
        ))
    }

    /// Itself, or a copy on the CPU with the same strides.
    pub(super) fn on_cpu(&self) -> Result<Self> {
        if self.device() == DeviceId::CPU {
            return Ok(self.clone());
        }
        let extent = self.extent()?;
        // SAFETY: those bytes are inside its storage.
        let copy = context::stream(self.device())?
            .download(&*unsafe { View::from_raw(self.bytes(&extent)?) }?)?;
        Self::new(
            Storage::of(copy),
            self.dtype,
            0,
            self.sizes.clone(),
            self.strides.clone(),
        )
    }

    /// Overwrites it, on a device, from a tensor with the same layout in other memory.
    fn upload(&self, from: &Self) -> Result {
        let (own, others) = (self.extent()?, from.extent()?);
        // SAFETY: the bytes of each are inside its storage, and the storages are apart.
        let (mut to, from) = unsafe {
            (
                ViewMut::from_raw(self.bytes(&own)?)?,
                View::from_raw(from.bytes(&others)?)?,
            )
        };
        Ok(context::stream(self.device())?.assign(&mut to, &from)?)
    }

    pub(crate) fn flip(&self, dims: &[i64]) -> Result<Self> {
        let (marks, from) = (self.marks(dims)?, self.on_cpu()?);
        let flipped = super::Placement::default().like(&from, None)?;
        if self.count != 0 {
            let (mut last, mut strides) = (from.data()?, from.strides.clone());
            for dim in (0..self.rank()).filter(|&dim| marks[dim]) {
                last = last.wrapping_add(
                    ((self.sizes[dim] - 1) * strides[dim]) as usize * self.dtype.size(),
                );
                strides[dim] = -strides[dim];
            }
            let to = Walk(flipped.data()?, self.dtype, &flipped.strides);
            // SAFETY: both are on the CPU, and the second walk reaches the elements of `from` backwards.
            unsafe { copy(&self.sizes, to, Walk(last, self.dtype, &strides)) }?;
        }
        flipped.on(self.device())
    }

    /// The slices of `dim` at these positions, in a new tensor on the CPU.
    fn gather(&self, dim: usize, positions: &[usize]) -> Result<Self> {
        let (from, mut sizes) = (self.packed()?, self.sizes.clone());
        let size = std::mem::replace(&mut sizes[dim], positions.len() as i64) as usize;
        assert!(positions.iter().all(|&position| position < size));
        let gathered = Self::empty(self.dtype, &sizes, DeviceId::CPU)?;
        if gathered.count != 0 {
            let (mut to, source) = (gathered.data()?, from.data()?);
            let slice = sizes[dim + 1..].iter().product::<i64>() as usize * self.dtype.size();
            for outer in 0..sizes[..dim].iter().product::<i64>() as usize {
                for position in positions {
                    // SAFETY: both are contiguous, and each position is below the size of `dim`.
                    unsafe {
                        to.copy_from_nonoverlapping(
                            source.add((outer * size + position) * slice),
                            slice,
                        );
                        to = to.add(slice);
                    }
                }
            }
        }
        Ok(gathered)
    }

    pub(super) fn index_select(&self, dim: i64, index: &Self) -> Result<Self> {
        let dim = wrap(dim, self.rank())?;
        if index.rank() > 1 || !matches!(index.dtype, DType::I32 | DType::I64) {
            return Err("index_select(): the index must be a vector of int32 or int64".into());
        }
        let position = |index: super::Number| {
            let position = usize::try_from(index.int()).ok();
            position
                .filter(|&it| it < self.sizes[dim] as usize)
                .ok_or("index out of range in self")
        };
        let positions = index
            .numbers()?
            .map(position)
            .collect::<Result<Vec<_>, _>>()?;
        self.gather(dim, &positions)?.on(self.device())
    }

    pub(super) fn masked_select(&self, mask: &Self) -> Result<Self> {
        if mask.dtype != DType::Bool {
            return Err("masked_select: expected BoolTensor for mask".into());
        }
        let sizes = super::compute::broadcast(&self.sizes, &mask.sizes)?;
        let mask = mask.expand(&sizes)?.numbers()?.enumerate();
        let positions: Vec<_> = mask
            .filter(|(_, it)| it.int() != 0)
            .map(|(at, _)| at)
            .collect();
        let flat = self.on_cpu()?.expand(&sizes)?.reshape(&[-1])?;
        flat.gather(0, &positions)?.on(self.device())
    }

    /// Surrounds it with `value`. `pads` has the two amounts for the last dimension, then for the one
    /// before, and so on. A negative amount cuts.
    pub(crate) fn pad(&self, pads: &[i64], value: f64) -> Result<Self> {
        let (pairs, []) = pads.as_chunks::<2>() else {
            return Err("Padding length must be divisible by 2".into());
        };
        let (mut kept, mut sizes) = (self.clone(), self.sizes.clone());
        for (dim, &[before, after]) in (1..).map(|dim: i64| -dim).zip(pairs) {
            let size = &mut sizes[wrap(dim, self.rank())?];
            let len = size
                .saturating_add(before.min(0))
                .saturating_add(after.min(0));
            kept = kept.narrow(dim, before.saturating_neg().max(0), len)?;
            *size = size.saturating_add(before).saturating_add(after);
        }
        let padded = super::Placement::default().or(self).full(&sizes, value)?;
        let mut inside = padded.clone();
        for (dim, &[before, _]) in (1..).map(|dim: i64| -dim).zip(pairs) {
            inside = inside.narrow(dim, before.max(0), kept.sizes[kept.dim(dim)?])?;
        }
        inside.copy_from(&kept).map(|()| padded)
    }
}
