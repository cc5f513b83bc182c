//! A tensor summed up in one word, so that a call checks it in a few instructions.
#![allow(missing_docs, reason = "shared with opdock-registry only")]

use crate::{DType, MAX_RANK};

/// One of these bits is set, for the element type.
pub const DTYPES: u64 = (1 << 24) - 1;
/// One of these bits is set, for the rank.
pub const RANKS: u64 = ((1 << (MAX_RANK + 1)) - 1) << 24;
/// No tensor has this bit, so a call may use it for itself.
pub const SPARE: u64 = 1 << 57;
/// It was described by raw parts, so the borrow checker has not kept it apart from other tensors.
pub const RAW: u64 = 1 << 58;
/// Its strides may reach one element twice.
pub const REPEATS: u64 = 1 << 59;
pub const STRIDED: u64 = 1 << 60;
pub const MISALIGNED: u64 = 1 << 61;
pub const READ_ONLY: u64 = 1 << 62;
pub const OFF_CPU: u64 = 1 << 63;

const _: () = assert!(DType::ALL.len() <= 24 && RANKS < SPARE);

#[inline]
pub const fn of(dtype: DType) -> u64 {
    1 << dtype as u32
}

#[inline]
pub const fn of_rank(rank: usize) -> u64 {
    1 << (24 + rank)
}
