//! The `base::` ops. Each runs on the calling thread.

use opdock_plugin::{Uninit, op};

use crate::real::Real;
use crate::simd::Level;
use crate::{loops, stream};

/// Adds two tensors of one shape.
#[op("base::add<T: f32 | f64>(a: T[..s], b: T[..s]) -> (y: T[..s])")]
pub(crate) fn add<T: Real>(a: &[T], b: &[T], y: Uninit<'_, T>) {
    loops::add(Level::best(), a, b, y, size_of_val(a) >= stream::FROM_BYTES);
}

/// x / (1 + exp(-x)), element by element.
#[op("base::silu<T: f32 | f64>(x: T[..s]) -> (y: T[..s])")]
pub(crate) fn silu<T: Real>(x: &[T], y: Uninit<'_, T>) {
    loops::silu(Level::best(), x, y);
}

/// exp(x) / sum(exp(x)), over the last axis.
#[op("base::softmax<T: f32 | f64>(x: T[..s, n]) -> (y: T[..s, n])")]
pub(crate) fn softmax<T: Real>(x: &[T], n: usize, y: Uninit<'_, T>) {
    loops::softmax(Level::best(), x, n, y);
}

/// x / sqrt(mean(x * x) + eps) * weight, over the last axis.
#[op(
    "base::rms_norm<T: f32 | f64>(x: T[..s, n], weight: T[n], *, eps: float = 1e-6) -> (y: T[..s, n])"
)]
pub(crate) fn rms_norm<T: Real>(x: &[T], weight: &[T], eps: f64, y: Uninit<'_, T>) {
    loops::rms_norm(Level::best(), x, weight, eps, y);
}
