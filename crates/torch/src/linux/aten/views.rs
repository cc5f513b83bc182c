//! Other descriptions of the same memory. [`Tensor::new`] checks that each stays inside it.

use std::sync::Arc;

use opdock_tensor::DType;

use crate::platform::Result;
use crate::platform::tensor::{Dims, Tensor, row_major, wrap};

impl Tensor {
    pub(crate) fn restrided(&self, sizes: Dims, strides: Dims, step: i64) -> Result<Self> {
        let offset = self.offset.saturating_add(step);
        Self::new(
            Arc::clone(&self.storage),
            self.dtype,
            offset,
            sizes,
            strides,
        )
    }

    fn dims(&self) -> (Dims, Dims) {
        (
            Dims::from_slice(&self.sizes),
            Dims::from_slice(&self.strides),
        )
    }

    pub(crate) fn select(&self, dim: i64, index: i64) -> Result<Self> {
        let (dim, (mut sizes, mut strides)) = (wrap(dim, self.rank())?, self.dims());
        let index = wrap(index, sizes.remove(dim) as usize).map_err(|_| {
            format!(
                "select(): index {index} out of range for tensor of size {:?} at dimension {dim}",
                self.sizes
            )
        })?;
        let step = strides.remove(dim) * index as i64;
        self.restrided(sizes, strides, step)
    }

    pub(crate) fn narrow(&self, dim: i64, start: i64, len: i64) -> Result<Self> {
        let (dim, (mut sizes, strides)) = (wrap(dim, self.rank())?, self.dims());
        let size = std::mem::replace(&mut sizes[dim], len);
        let first = if start < 0 { start + size } else { start };
        if first < 0 || len < 0 || first > size - len {
            return Err(format!(
                "start ({start}) + length ({len}) exceeds dimension size ({size})."
            )
            .into());
        }
        let step = strides[dim].saturating_mul(first);
        self.restrided(sizes, strides, step)
    }

    pub(crate) fn transpose(&self, a: i64, b: i64) -> Result<Self> {
        let (a, b, (mut sizes, mut strides)) = (self.dim(a)?, self.dim(b)?, self.dims());
        if a == b {
            return Ok(self.clone());
        }
        sizes.swap(a, b);
        strides.swap(a, b);
        self.restrided(sizes, strides, 0)
    }

    /// Which dimensions are among `dims`. None may be there twice.
    pub(super) fn marks(&self, dims: &[i64]) -> Result<Vec<bool>> {
        let mut marks = vec![false; self.rank().max(1)];
        for &dim in dims {
            if std::mem::replace(&mut marks[self.dim(dim)?], true) {
                return Err(format!("dim {dim} appears multiple times in the list of dims").into());
            }
        }
        marks.truncate(self.rank());
        Ok(marks)
    }

    pub(crate) fn permute(&self, dims: &[i64]) -> Result<Self> {
        if dims.len() != self.marks(dims)?.len() {
            return Err(format!(
                "permute: {dims:?} is no order of {} dimensions",
                self.rank()
            )
            .into());
        }
        let pick = |all: &Dims| {
            dims.iter()
                .map(|&dim| Ok(all[self.dim(dim)?]))
                .collect::<Result<_>>()
        };
        self.restrided(pick(&self.sizes)?, pick(&self.strides)?, 0)
    }

    pub(crate) fn unsqueeze(&self, dim: i64) -> Result<Self> {
        let (dim, (mut sizes, mut strides)) = (wrap(dim, self.rank() + 1)?, self.dims());
        strides.insert(
            dim,
            sizes
                .get(dim)
                .map_or(1, |size| size.saturating_mul(strides[dim])),
        );
        sizes.insert(dim, 1);
        self.restrided(sizes, strides, 0)
    }

    pub(crate) fn squeeze(&self, dim: i64) -> Result<Self> {
        match self.sizes.get(self.dim(dim)?) {
            Some(1) => self.select(dim, 0),
            _ => Ok(self.clone()),
        }
    }

    /// Broadcasts it. A size of -1 keeps its own.
    pub(crate) fn expand(&self, target: &[i64]) -> Result<Self> {
        if *self.sizes == *target {
            return Ok(self.clone());
        }
        let refusal = || {
            format!(
                "a tensor of size {:?} cannot be expanded to {target:?}",
                self.sizes
            )
        };
        let added = target.len().checked_sub(self.rank()).ok_or_else(refusal)?;
        let (mut sizes, mut strides) = (Dims::from_slice(target), Dims::from_elem(0, target.len()));
        for (dim, &own) in self.sizes.iter().enumerate() {
            match target[added + dim] {
                size if size == own || size == -1 => {
                    (sizes[added + dim], strides[added + dim]) = (own, self.strides[dim])
                }
                _ if own == 1 => {}
                _ => return Err(refusal().into()),
            }
        }
        self.restrided(sizes, strides, 0)
    }

    /// `asked`, with a value for its -1.
    fn complete(&self, asked: &[i64]) -> Result<Dims> {
        let mut sizes = Dims::from_slice(asked);
        let product = |sizes: &Dims| {
            let mut known = sizes.iter().filter(|&&size| size != -1);
            known.try_fold(1i64, |all, &size| {
                all.checked_mul(size).filter(|_| size >= 0)
            })
        };
        if let Some(open) = sizes.iter().position(|&size| size == -1) {
            sizes[open] = product(&sizes)
                .and_then(|known| self.count.checked_div(known))
                .unwrap_or(-1);
        }
        if sizes.contains(&-1) || product(&sizes) != Some(self.count) {
            return Err(format!(
                "shape '{asked:?}' is invalid for input of size {}",
                self.count
            )
            .into());
        }
        Ok(sizes)
    }

    /// The strides with which `sizes` reach the same elements in the same order, if any do.
    fn strides_for(&self, sizes: &[i64]) -> Option<Dims> {
        if self.is_contiguous() {
            return Some(row_major(sizes));
        }
        // A run is a stretch of dimensions with no gap between them. No new dimension may cross two.
        let dims = self.sizes.iter().zip(&self.strides).rev();
        let mut dims = dims.filter(|(size, _)| **size != 1).peekable();
        let (mut strides, mut left, mut step) = (Dims::from_slice(sizes), 1, 1i64);
        for (stride, &size) in strides.iter_mut().zip(sizes).rev() {
            if left == 1 && size != 1 {
                (left, step) = dims.next().map(|(&size, &stride)| (size, stride))?;
                while let Some((size, _)) =
                    dims.next_if(|(_, next)| Some(**next) == left.checked_mul(step))
                {
                    left *= size;
                }
            }
            if left % size != 0 {
                return None;
            }
            (*stride, left, step) = (step, left / size, step.saturating_mul(size));
        }
        Some(strides)
    }

    pub(crate) fn view(&self, sizes: &[i64]) -> Result<Self> {
        let sizes = self.complete(sizes)?;
        let strides = self.strides_for(&sizes).ok_or(
            "view size is not compatible with input tensor's size and stride. Use .reshape(...) instead.",
        )?;
        self.restrided(sizes, strides, 0)
    }

    pub(crate) fn reshape(&self, sizes: &[i64]) -> Result<Self> {
        let sizes = self.complete(sizes)?;
        match self.strides_for(&sizes) {
            Some(strides) => self.restrided(sizes, strides, 0),
            None => self.copy_as(self.dtype, self.device())?.view(&sizes),
        }
    }

    pub(crate) fn flatten(&self, first: i64, last: i64) -> Result<Self> {
        let (first, last) = (self.dim(first)?, self.dim(last)?);
        if first > last {
            return Err("flatten() has invalid args: start_dim cannot come after end_dim".into());
        }
        let Some(merged) = self.sizes.get(first..=last) else {
            return self.reshape(&[1]);
        };
        self.reshape(
            &[
                &self.sizes[..first],
                &[merged.iter().product()],
                &self.sizes[last + 1..],
            ]
            .concat(),
        )
    }

    /// The same bytes as elements of another type, which changes the last size if its width differs.
    pub(crate) fn view_as(&self, dtype: DType) -> Result<Self> {
        let ((mut sizes, mut strides), mut offset) = (self.dims(), self.offset);
        let (old, new) = (self.dtype.size() as i64, dtype.size() as i64);
        if old != new {
            let refusal = || format!("this tensor of {} has no layout as {dtype}", self.dtype);
            let Some((1, outer)) = strides.split_last_mut() else {
                return Err(refusal().into());
            };
            for count in outer
                .iter_mut()
                .chain(sizes.last_mut())
                .chain([&mut offset])
            {
                *count = count
                    .checked_mul(old)
                    .filter(|bytes| bytes % new == 0)
                    .ok_or_else(refusal)?
                    / new;
            }
        }
        Self::new(Arc::clone(&self.storage), dtype, offset, sizes, strides)
    }
}
