//! CPU tensors that start at an aligned address, and copies to and from them.
#![allow(
    unsafe_code,
    reason = "places a tensor inside a block, and follows strides"
)]

use std::ffi::c_void;

use opdock_tensor::{DType, DeviceId, Error, RawParts, Tensor, TensorRef};

/// A CPU tensor whose first element is at a multiple of `alignment`. It has the type and the shape
/// of `like`, and also its strides, as a signature may have promised those to the function.
pub(crate) fn aligned_zeros(like: RawParts<'_>, alignment: usize) -> Result<Tensor, Error> {
    let (dtype, shape) = (like.dtype, like.shape);
    let too_large = || Error::TooLarge {
        dtype,
        shape: shape.to_vec(),
    };
    let bytes = dtype.byte_len(shape)?;
    let strides = like.strides.filter(|_| bytes != 0);
    let (before, after) = match strides {
        Some(strides) => reach(dtype, shape, strides).ok_or_else(too_large)?,
        None => (0, bytes),
    };
    let padded = [after, alignment]
        .into_iter()
        .try_fold(before, usize::checked_add);
    let block = Tensor::zeros(DType::U8, &[padded.ok_or_else(too_large)?])?;
    let lowest = block.raw_parts().data.wrapping_byte_add(before);
    let first = lowest.map_addr(|address| address.next_multiple_of(alignment));
    let mut parts = RawParts::new(first, dtype, DeviceId::CPU, shape);
    parts.strides = strides;
    // SAFETY: the block has `before` bytes before `first` and `after` bytes from there on, and only
    // the result reaches it.
    unsafe { Tensor::from_raw(parts, block) }
}

/// How many bytes a strided tensor spans before its first element, and how many from that element
/// on. The tensor must not be empty. A tensor of 4-bit elements is never strided.
fn reach(dtype: DType, shape: &[usize], strides: &[i64]) -> Option<(usize, usize)> {
    let (mut before, mut after) = (0, dtype.size());
    for (&size, &stride) in shape.iter().zip(strides) {
        let end = if stride < 0 { &mut before } else { &mut after };
        let step = usize::try_from(stride.unsigned_abs()).ok()?;
        *end = (size - 1)
            .checked_mul(step)?
            .checked_mul(dtype.size())?
            .checked_add(*end)?;
    }
    Some((before, after))
}

/// Copies the elements, and not the gaps between them, which may belong to another tensor.
///
/// # Safety
///
/// `from` and `to` must be the first elements of two separate CPU tensors with the type, the shape
/// and the strides of `layout`. Nothing else may use the one at `to`.
pub(crate) unsafe fn copy_elements(layout: &TensorRef, from: *const c_void, to: *mut c_void) {
    let Some(strides) = layout.strides() else {
        // SAFETY: both are contiguous, and have this many bytes.
        return unsafe { to.copy_from_nonoverlapping(from, layout.byte_len()) };
    };
    let size = layout.dtype().size();
    for mut element in 0..layout.len() {
        let mut offset = 0;
        for (&len, &stride) in layout.shape().iter().zip(strides).rev() {
            offset += (element % len) as isize * stride as isize * size as isize;
            element /= len;
        }
        // SAFETY: both tensors have an element at this offset.
        unsafe {
            to.byte_offset(offset)
                .copy_from_nonoverlapping(from.byte_offset(offset), size)
        };
    }
}
