//! Writes a result straight to memory. An ordinary store first reads the line that it will replace.
#![allow(unsafe_code, reason = "uses non-temporal stores")]

use opdock_plugin::Uninit;

use crate::real::Real;

/// From this many bytes on, a result and its inputs outgrow the cache anyway.
pub(crate) const FROM_BYTES: usize = 8 << 20;

/// Has `fill` append each part of `y`, given where that part starts and how long it is.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn write<T: Real>(
    mut y: Uninit<'_, T>,
    fill: impl Fn(usize, usize, &mut Uninit<'_, T>),
) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    /// Whole cache lines of either type.
    const BLOCK: usize = 16;

    let len = y.remaining();
    fill(0, y.as_mut_ptr().align_offset(64).min(len), &mut y);
    while y.remaining() >= BLOCK && y.as_mut_ptr().addr().is_multiple_of(64) {
        let mut values = [T::narrow(0.0); BLOCK];
        fill(
            len - y.remaining(),
            BLOCK,
            &mut values.as_mut_slice().into(),
        );
        let (from, to) = (
            values.as_ptr().cast::<__m128i>(),
            y.as_mut_ptr().cast::<__m128i>(),
        );
        // SAFETY: `y` has room for the block, which starts a cache line, and the loop writes all of
        // it. Nothing touches it again before the fence.
        unsafe {
            for part in 0..size_of_val(&values) / size_of::<__m128i>() {
                _mm_stream_si128(to.add(part), from.add(part).read_unaligned());
            }
            y.advance(BLOCK);
        }
    }
    // SAFETY: every x86-64 CPU has SSE.
    unsafe { _mm_sfence() };
    fill(len - y.remaining(), y.remaining(), &mut y);
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub(crate) fn write<T: Real>(
    mut y: Uninit<'_, T>,
    fill: impl Fn(usize, usize, &mut Uninit<'_, T>),
) {
    fill(0, y.remaining(), &mut y);
}
