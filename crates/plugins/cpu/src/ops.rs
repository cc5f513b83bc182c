//! The `base::` ops. Sums are kept in `f64`, so that a long row of `f32` loses no precision.

use std::ops::{Add, Div, Mul, Neg, Sub};

use opdock_plugin::{Element, op};

/// Adds two tensors of one shape.
#[op("base::add<T: f32 | f64>(a: T[..s], b: T[..s]) -> (y: T[..s])")]
pub(crate) fn add<T: Real>(a: &[T], b: &[T], y: &mut [T]) {
    for ((y, &a), &b) in y.iter_mut().zip(a).zip(b) {
        *y = a + b;
    }
}

/// x / (1 + exp(-x)), element by element.
#[op("base::silu<T: f32 | f64>(x: T[..s]) -> (y: T[..s])")]
pub(crate) fn silu<T: Real>(x: &[T], y: &mut [T]) {
    for (y, &x) in y.iter_mut().zip(x) {
        *y = x / (T::narrow(1.0) + (-x).exp());
    }
}

/// exp(x) / sum(exp(x)), over the last axis.
#[op("base::softmax<T: f32 | f64>(x: T[..s, n]) -> (y: T[..s, n])")]
pub(crate) fn softmax<T: Real>(x: &[T], n: usize, y: &mut [T]) {
    for (x, y) in rows(x, y, n) {
        let largest = x.iter().copied().fold(T::narrow(f64::NEG_INFINITY), T::max);
        let mut sum = 0.0;
        for (y, &x) in y.iter_mut().zip(x) {
            *y = (x - largest).exp();
            sum += (*y).into();
        }
        let sum = T::narrow(sum);
        y.iter_mut().for_each(|y| *y = *y / sum);
    }
}

/// x / sqrt(mean(x * x) + eps) * weight, over the last axis.
#[op(
    "base::rms_norm<T: f32 | f64>(x: T[..s, n], weight: T[n], *, eps: float = 1e-6) -> (y: T[..s, n])"
)]
pub(crate) fn rms_norm<T: Real>(x: &[T], weight: &[T], n: usize, eps: f64, y: &mut [T]) {
    for (x, y) in rows(x, y, n) {
        let squares: f64 = x.iter().map(|&x| x.into() * x.into()).sum();
        let scale = 1.0 / (squares / n as f64 + eps).sqrt();
        for ((y, &x), &weight) in y.iter_mut().zip(x).zip(weight) {
            *y = T::narrow(x.into() * scale) * weight;
        }
    }
}

fn rows<'a, T>(
    x: &'a [T],
    y: &'a mut [T],
    n: usize,
) -> impl Iterator<Item = (&'a [T], &'a mut [T])> {
    // With `n` = 0 both are empty, but a chunk's size may not be.
    x.chunks_exact(n.max(1)).zip(y.chunks_exact_mut(n.max(1)))
}

pub(crate) trait Real:
    Element
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    fn narrow(value: f64) -> Self;
    fn exp(self) -> Self;
    fn max(self, other: Self) -> Self;
}

macro_rules! reals {
    ($($real:ty),+) => {$(
        impl Real for $real {
            fn narrow(value: f64) -> Self {
                value as Self
            }

            fn exp(self) -> Self {
                self.exp()
            }

            fn max(self, other: Self) -> Self {
                self.max(other)
            }
        }
    )+};
}

reals!(f32, f64);
