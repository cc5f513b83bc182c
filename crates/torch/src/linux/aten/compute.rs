//! Sorting, reductions, subtraction and matrix products.
#![allow(unsafe_code, reason = "hands matrices to matrixmultiply")]

use std::cmp::Ordering;

use opdock_tensor::{DType, DeviceId};

use super::Number;
use super::numbers::is_float;
use crate::platform::Result;
use crate::platform::tensor::{Dims, Tensor};

/// The sizes to which tensors of both broadcast.
pub(super) fn broadcast(a: &[i64], b: &[i64]) -> Result<Dims> {
    let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut sizes = Dims::from_slice(longer);
    for (size, &other) in sizes.iter_mut().rev().zip(shorter.iter().rev()) {
        match *size {
            1 => *size = other,
            own if own == other || other == 1 => {}
            _ => return Err(format!("the sizes {a:?} and {b:?} do not broadcast").into()),
        }
    }
    Ok(sizes)
}

impl Tensor {
    /// The values in order and where each came from. Equal values keep their order.
    pub(super) fn sort(&self, dim: i64, descending: bool) -> Result<[Self; 2]> {
        let lines = self.transpose(dim, -1)?;
        let len = lines.sizes.last().map_or(1, |&len| len.max(1));
        let mut pairs: Vec<_> = lines.numbers()?.zip((0..len).cycle()).collect();
        for line in pairs.chunks_mut(len as usize) {
            line.sort_by(|a, b| {
                if descending {
                    b.0.order(a.0)
                } else {
                    a.0.order(b.0)
                }
            });
        }
        let values = Self::from_numbers(self.dtype, &lines.sizes, pairs.iter().map(|it| it.0))?;
        let indices = pairs.iter().map(|it| Number::Int(it.1.into()));
        let indices = Self::from_numbers(DType::I64, &lines.sizes, indices)?;
        let finish = |it: Self| it.transpose(dim, -1)?.packed()?.on(self.device());
        Ok([finish(values)?, finish(indices)?])
    }

    /// Folds the elements along `dims`, or along all if there are none. `None` from `fold` is an error.
    fn reduce(
        &self,
        dims: &[i64],
        keep: bool,
        fold: impl Fn(&mut dyn Iterator<Item = Number>) -> Option<Number>,
    ) -> Result<Self> {
        let marks = self.marks(dims)?;
        let is_reduced = |&dim: &i64| dims.is_empty() || marks[dim as usize];
        let (reduced, kept): (Vec<_>, Vec<_>) = (0..self.rank() as i64).partition(is_reduced);
        let size = |&dim: &i64| self.sizes[dim as usize];
        let sizes: Dims = match keep {
            true => (0..self.rank() as i64)
                .map(|dim| if is_reduced(&dim) { 1 } else { size(&dim) })
                .collect(),
            false => kept.iter().map(size).collect(),
        };
        let len = reduced.iter().map(size).product::<i64>() as usize;
        if len == 0 && fold(&mut std::iter::empty()).is_none() {
            return Err("Expected reduction dim to have non-zero size.".into());
        }
        let mut numbers = self.permute(&[kept, reduced].concat())?.numbers()?;
        let results = std::iter::from_fn(|| fold(&mut numbers.by_ref().take(len)));
        Self::from_numbers(self.dtype, &sizes, results)?.on(self.device())
    }

    pub(super) fn sum(&self, dims: &[i64], keep: bool, dtype: Option<DType>) -> Result<Self> {
        let dtype = dtype.unwrap_or(if is_float(self.dtype) {
            self.dtype
        } else {
            DType::I64
        });
        let terms = if dtype == self.dtype {
            self.clone()
        } else {
            self.copy_as(dtype, self.device())?
        };
        terms.reduce(dims, keep, |terms| {
            Some(terms.fold(Number::Int(0), |sum, it| sum.plus(it)))
        })
    }

    pub(crate) fn amax(&self, dims: &[i64], keep: bool) -> Result<Self> {
        self.reduce(dims, keep, |numbers| numbers.max_by(|a, b| a.order(*b)))
    }

    /// `self - factor * other`. PyTorch's shim makes the factor a float, so the result must be one too.
    pub(crate) fn subtract(&self, other: &Self, factor: f64) -> Result<Self> {
        // A float goes before an integer, then a tensor before a scalar, and then the wider type.
        let weight = |it: &Self| (is_float(it.dtype), it.rank() != 0, it.dtype.size());
        let dtype = match weight(self).cmp(&weight(other)) {
            Ordering::Greater => self.dtype,
            Ordering::Equal if self.dtype != other.dtype && is_float(self.dtype) => DType::F32,
            _ => other.dtype,
        };
        if !is_float(dtype) || [self.dtype, other.dtype].contains(&DType::Bool) {
            return Err(format!(
                "subtract takes floats, but got {} and {}",
                self.dtype, other.dtype
            )
            .into());
        }
        let sizes = broadcast(&self.sizes, &other.sizes)?;
        let numbers = |it: &Self| it.copy_as(dtype, DeviceId::CPU)?.expand(&sizes)?.numbers();
        let differences = numbers(self)?.zip(numbers(other)?);
        let differences = differences.map(|(a, b)| Number::Float(a.float() - factor * b.float()));
        let device = if self.device() == DeviceId::CPU {
            other.device()
        } else {
            self.device()
        };
        Self::from_numbers(dtype, &sizes, differences)?.on(device)
    }

    pub(super) fn mm(&self, other: &Self) -> Result<Self> {
        match (self.rank(), other.rank()) {
            (2, 2) => self.matmul(other),
            _ => Err("mm: both tensors must be matrices".into()),
        }
    }

    pub(super) fn matmul(&self, other: &Self) -> Result<Self> {
        if self.dtype != other.dtype {
            return Err(format!(
                "matmul takes one type, but got {} and {}",
                self.dtype, other.dtype
            )
            .into());
        }
        let (m, k, n) = match (&self.sizes[..], &other.sizes[..]) {
            _ if !is_float(self.dtype) => {
                return Err(format!("the shim has no matmul for {}", self.dtype).into());
            }
            ([], _) | (_, []) => {
                return Err("both arguments to matmul need to be at least 1D".into());
            }
            ([_], _) => {
                let dim = if other.rank() == 1 { -1 } else { -2 };
                return self.unsqueeze(0)?.matmul(other)?.select(dim, 0);
            }
            (_, [_]) => return self.matmul(&other.unsqueeze(1)?)?.select(-1, 0),
            (&[.., m, k], &[.., rows, n]) if k == rows => (m, k, n),
            (&[.., m, k], &[.., rows, n]) => {
                return Err(format!(
                    "mat1 and mat2 shapes cannot be multiplied ({m}x{k} and {rows}x{n})"
                )
                .into());
            }
        };
        let batch = broadcast(
            &self.sizes[..self.rank() - 2],
            &other.sizes[..other.rank() - 2],
        )?;
        let dtype = if self.dtype == DType::F64 {
            DType::F64
        } else {
            DType::F32
        };
        let operand = |it: &Self, matrix: [i64; 2]| {
            // The product reads through typed pointers, and a library's own memory may be misaligned.
            let is_usable = it.dtype == dtype && it.data()?.addr().is_multiple_of(dtype.size());
            let it = if is_usable {
                it.on_cpu()?
            } else {
                it.copy_as(dtype, DeviceId::CPU)?
            };
            it.expand(&[&batch[..], &matrix].concat())
        };
        let product = Self::empty(dtype, &[&batch[..], &[m, n]].concat(), DeviceId::CPU)?;
        if product.count != 0 && k != 0 {
            multiply(&operand(self, [m, k])?, &operand(other, [k, n])?, &product)?;
        }
        match dtype == self.dtype {
            true => product.on(self.device()),
            false => product.copy_as(self.dtype, self.device()),
        }
    }
}

/// Fills `c`, a new tensor of `f32` or `f64` on the CPU, with the products of matrices that fit it.
fn multiply(a: &Tensor, b: &Tensor, c: &Tensor) -> Result {
    let (&[m, k], &[_, n]) = (&a.sizes[..], &b.sizes[..]) else {
        let each = |at| multiply(&a.select(0, at)?, &b.select(0, at)?, &c.select(0, at)?);
        return (0..c.sizes[0]).try_for_each(each);
    };
    let [m, k, n] = [m, k, n].map(|size| size as usize);
    let [[a0, a1], [b0, b1], [c0, c1]] =
        [a, b, c].map(|it| [0, 1].map(|dim| it.strides[dim] as isize));
    let (x, y, z) = (a.data()?, b.data()?, c.data()?);
    macro_rules! run {
        ($gemm:path) => {
            // SAFETY: each matrix is aligned and inside its storage, and `c` shares no element with any.
            unsafe { $gemm(m, k, n, 1.0, x.cast(), a0, a1, y.cast(), b0, b1, 0.0, z.cast(), c0, c1) }
        };
    }
    match c.dtype {
        DType::F64 => run!(matrixmultiply::dgemm),
        _ => run!(matrixmultiply::sgemm),
    }
    Ok(())
}
