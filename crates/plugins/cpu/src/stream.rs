//! Writes a result straight to memory. An ordinary store first reads the line that it will replace.
#![allow(unsafe_code, reason = "uses non-temporal stores")]

use crate::real::Real;

/// From this many bytes on, a result and its inputs outgrow the cache anyway.
pub(crate) const FROM_BYTES: usize = 8 << 20;

/// Has `fill` write each part of `y`, given where that part starts.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn write<T: Real>(y: &mut [T], fill: impl Fn(usize, &mut [T])) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    /// Whole cache lines of either type.
    const BLOCK: usize = 16;

    let (head, rest) = y.split_at_mut(y.as_ptr().align_offset(64).min(y.len()));
    let (blocks, tail) = rest.as_chunks_mut::<BLOCK>();
    fill(0, head);
    fill(head.len() + blocks.len() * BLOCK, tail);
    for (index, block) in blocks.iter_mut().enumerate() {
        let mut values = [T::narrow(0.0); BLOCK];
        fill(head.len() + index * BLOCK, &mut values);
        let (from, to) = (values.as_ptr(), block.as_mut_ptr());
        for part in 0..size_of_val(&values) / size_of::<__m128i>() {
            // SAFETY: both arrays have this part, and `block` starts a cache line. Nothing touches
            // it again before the fence.
            unsafe {
                let value = from.cast::<__m128i>().add(part).read_unaligned();
                _mm_stream_si128(to.cast::<__m128i>().add(part), value);
            }
        }
    }
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(crate) fn write<T: Real>(y: &mut [T], fill: impl Fn(usize, &mut [T])) {
    fill(0, y);
}
