//! A tensor summed up in two words, so that a call checks it in a few instructions.
#![allow(missing_docs, reason = "shared with opdock-registry only")]

use crate::{DType, DeviceKind, MAX_RANK};

/// One of these bits is set, for the element type.
pub const DTYPES: u64 = (1 << 24) - 1;
/// One of these bits is set, for the rank.
pub const RANKS: u64 = ((1 << (MAX_RANK + 1)) - 1) << 24;
/// Stands for the class of an optional tensor that is not there.
pub const ABSENT: u64 = 1 << 58;
/// The sizes do not fit in a shape key.
pub const NO_KEY: u64 = 1 << 59;
pub const STRIDED: u64 = 1 << 60;
pub const MISALIGNED: u64 = 1 << 61;
pub const READ_ONLY: u64 = 1 << 62;
pub const OFF_CPU: u64 = 1 << 63;

const _: () = assert!(DType::ALL.len() <= 24 && RANKS < ABSENT);

#[inline]
pub const fn of(dtype: DType) -> u64 {
    1 << dtype as u32
}

#[inline]
pub const fn of_rank(rank: usize) -> u64 {
    1 << (24 + rank)
}

/// Whether the data pointers of this kind's tensors can be compared as addresses.
#[inline]
pub fn has_addresses(kind: DeviceKind) -> bool {
    kind.has_addresses()
}

/// The sizes packed side by side, so that two shapes of one rank are equal when their keys are.
#[inline]
pub(crate) fn shape_key(shape: &[usize]) -> Option<u64> {
    if let [size] = *shape {
        return Some(size as u64);
    }
    let width = 63 / shape.len().max(1) as u8;
    shape.iter().try_fold(0, |key, &size| {
        (size >> width == 0).then_some(key << width | size as u64)
    })
}
