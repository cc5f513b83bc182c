//! Arithmetic on shapes and strides.

use crate::{DType, Error};

/// The most dimensions that a tensor can have. A later version may raise it.
pub const MAX_RANK: usize = 32;

/// The size in bytes of a contiguous tensor.
///
/// Zeros are skipped in the overflow check, so that in an empty tensor too every size fits an
/// `i64` and no product of sizes overflows in a kernel.
#[inline(always)]
pub(crate) fn byte_len(dtype: DType, shape: &[usize]) -> Result<usize, Error> {
    let mut is_empty = false;
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| {
        is_empty |= size == 0;
        bytes.checked_mul(size.max(1))
    });
    match bytes {
        Some(bytes) if bytes <= isize::MAX as usize && shape.len() <= MAX_RANK => Ok(match bytes {
            _ if is_empty => 0,
            elements if dtype.is_packed() => elements.div_ceil(2),
            _ => bytes,
        }),
        _ => Err(too_large(dtype, shape)),
    }
}

#[cold]
fn too_large(dtype: DType, shape: &[usize]) -> Error {
    if shape.len() > MAX_RANK {
        return Error::TooManyDimensions { rank: shape.len() };
    }
    let shape = shape.to_vec();
    Error::TooLarge { dtype, shape }
}

/// Checks that `found` bytes are exactly a contiguous tensor, and counts the error in `unit_size`.
#[inline]
pub(crate) fn expect_bytes(
    dtype: DType,
    shape: &[usize],
    found: usize,
    unit_size: usize,
) -> Result<(), Error> {
    if dtype == DType::Str {
        return Err(Error::StringsAsBytes);
    }
    let needed = byte_len(dtype, shape)?;
    if needed == found {
        return Ok(());
    }
    Err(Error::WrongLength {
        shape: shape.to_vec(),
        needed: needed / unit_size,
        found: found / unit_size,
        unit: if unit_size * 8 == dtype.bits() {
            "elements"
        } else {
            "bytes"
        },
    })
}

/// The strides of row-major order, for a shape that `byte_len` accepts.
pub(crate) fn row_major(shape: &[usize]) -> Vec<i64> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis].max(1) as i64;
    }
    strides
}

/// Whether `strides` visit the elements in row-major order, for a shape that `byte_len` accepts.
pub(crate) fn is_row_major(shape: &[usize], strides: &[i64]) -> bool {
    let mut expected = 1;
    shape.contains(&0)
        || shape.iter().zip(strides).rev().all(|(&size, &stride)| {
            // A stride is never applied along an axis of size 1.
            let matches = size == 1 || stride == expected;
            expected *= size as i64;
            matches
        })
}

/// The lowest and highest element offsets that a non-empty tensor reaches, unless they overflow.
pub(crate) fn reach(dtype: DType, shape: &[usize], strides: &[i64]) -> Option<(i64, i64)> {
    let (mut low, mut high) = (0i64, 0i64);
    for (&size, &stride) in shape.iter().zip(strides) {
        let step = stride.checked_mul(size as i64 - 1)?;
        let end = if step < 0 { &mut low } else { &mut high };
        *end = end.checked_add(step)?;
    }
    high.checked_sub(low)?
        .checked_add(1)?
        .checked_mul(dtype.size() as i64)?;
    Some((low, high))
}

/// Whether a non-empty tensor that `reach` accepts may reach one element twice. It does not if each
/// stride steps over all that the smaller ones reach.
pub(crate) fn repeats(shape: &[usize], strides: &[i64]) -> bool {
    let axes = || {
        let all = shape.iter().zip(strides).enumerate();
        all.filter(|(_, (size, _))| **size > 1)
            .map(|(axis, (&size, stride))| (stride.unsigned_abs(), axis, size as u64))
    };
    axes().any(|own| {
        let smaller = axes().filter(|&other| other < own);
        own.0 <= smaller.map(|(stride, _, size)| stride * (size - 1)).sum()
    })
}

/// Calls `visit` with the offset of each element of a non-empty tensor, in row-major order.
pub(crate) fn for_each_offset(shape: &[usize], strides: &[i64], mut visit: impl FnMut(isize)) {
    let mut index = [0; MAX_RANK];
    let mut offset = 0;
    'elements: loop {
        visit(offset as isize);
        for axis in (0..shape.len()).rev() {
            if index[axis] + 1 < shape[axis] {
                index[axis] += 1;
                offset += strides[axis];
                continue 'elements;
            }
            offset -= strides[axis] * index[axis] as i64;
            index[axis] = 0;
        }
        return;
    }
}
