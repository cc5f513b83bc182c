//! Ops with signatures like those of real kernels. Each touches one element of each tensor, so that
//! timing it times the call. `peers/tvm_ffi.cpp` does the same work.

use std::ops::{Add, Mul};

use opdock_plugin::{Element, op, plugin};

/// Sets the first element of y to that of x, plus one.
#[op("bench::first(x: f32[n]) -> (y: f32[n])")]
fn first(x: &[f32], y: &mut [f32]) {
    if let (Some(x), Some(y)) = (x.first(), y.first_mut()) {
        *y = x + 1.0;
    }
}

/// The same work, with no checks.
///
/// # Safety
///
/// `x` and `y` each point to `len` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_first_raw(x: *const f32, y: *mut f32, len: usize) {
    if len != 0 {
        // SAFETY: the caller's promise.
        unsafe { *y = *x + 1.0 };
    }
}

/// Adds one to every element. Of these ops, only this one's time grows with its tensors.
#[op("bench::increment(x: f32[n]) -> (y: f32[n])")]
fn increment(x: &[f32], y: &mut [f32]) {
    for (x, y) in x.iter().zip(y) {
        *y = x + 1.0;
    }
}

trait Real: Element + Add<Output = Self> + Mul<Output = Self> {
    fn of(value: f64) -> Self;
}

impl Real for f32 {
    fn of(value: f64) -> Self {
        value as Self
    }
}

impl Real for f64 {
    fn of(value: f64) -> Self {
        value
    }
}

#[op(
    "bench::norm<T: f32 | f64>(x: T[..s, n], weight: T[n], bias: T[n], *, eps: float = 1e-5) -> (y: T[..s, n])"
)]
fn norm<T: Real>(x: &[T], weight: &[T], bias: &[T], eps: f64, y: &mut [T]) {
    if let Some(y) = y.first_mut() {
        *y = x[0] * weight[0] + bias[0] + T::of(eps);
    }
}

#[op(
    "bench::attention<T: f32 | f64>(q: T[t, h, d], k: T[u, g, d], v: T[u, g, d], q_lens: i32[b], k_lens: i32[b], \
      slopes?: f32[h], *, scale: float, causal: bool = false) -> (out: T[t, h, d], lse: f32[h, t])"
)]
#[expect(clippy::too_many_arguments, reason = "as many as a real kernel has")]
fn attention<T: Real>(
    q: &[T],
    k: &[T],
    v: &[T],
    q_lens: &[i32],
    k_lens: &[i32],
    slopes: Option<&[f32]>,
    scale: f64,
    causal: bool,
    out: &mut [T],
    lse: &mut [f32],
) {
    if !out.is_empty() && !k.is_empty() && !q_lens.is_empty() {
        out[0] = q[0] * k[0] * T::of(scale) + v[0];
        lse[0] = if causal { q_lens[0] } else { k_lens[0] } as f32
            + slopes.map_or(0.0, |slopes| slopes[0]);
    }
}

#[op(
    "bench::gated(x: f32[..s, 2 * d], scales: f32[cdiv(d, group)], *, group: int) -> (y: f32[..s, d])"
)]
fn gated(x: &[f32], scales: &[f32], d: usize, _group: i64, y: &mut [f32]) {
    if let Some(y) = y.first_mut() {
        *y = x[0] * x[d] + scales[0];
    }
}

plugin! { name: "bench", ops: [first, increment, norm, attention, gated] }
