//! The arithmetic of the `base::` ops. Sums are kept in `f64`, so that a long row of `f32` loses no
//! precision.

use crate::real::Real;
use crate::simd::Level;
use crate::stream;

/// How many partial results a reduction keeps: enough vectors that no step waits for the last.
const LANES: usize = 16;

/// Memory limits its speed, so a large result is worth writing `past_cache`.
pub(crate) fn add<T: Real>(level: Level, a: &[T], b: &[T], y: &mut [T], past_cache: bool) {
    let fill = |start: usize, y: &mut [T]| {
        let (a, b) = (&a[start..][..y.len()], &b[start..][..y.len()]);
        for ((y, &a), &b) in y.iter_mut().zip(a).zip(b) {
            *y = a + b;
        }
    };
    level.run(
        #[inline(always)]
        || {
            if past_cache {
                stream::write(y, fill);
            } else {
                fill(0, y);
            }
        },
    );
}

pub(crate) fn silu<T: Real>(level: Level, x: &[T], y: &mut [T]) {
    level.run(
        #[inline(always)]
        || {
            for (y, &x) in y.iter_mut().zip(x) {
                *y = x / (T::narrow(1.0) + (-x).exponential());
            }
        },
    );
}

pub(crate) fn softmax<T: Real>(level: Level, x: &[T], n: usize, y: &mut [T]) {
    // This passes over NaN, which reaches the whole row through the sum.
    let larger = |most: T, x: T| if x > most { x } else { most };
    level.run(
        #[inline(always)]
        || {
            for (x, y) in rows(x, y, n) {
                let largest = reduce(x, T::narrow(f64::NEG_INFINITY), |x| x, larger);
                for (y, &x) in y.iter_mut().zip(x) {
                    *y = (x - largest).exponential();
                }
                let sum = T::narrow(reduce(y, 0.0, T::into, |a: f64, b| a + b));
                for y in y {
                    *y = *y / sum;
                }
            }
        },
    );
}

pub(crate) fn rms_norm<T: Real>(level: Level, x: &[T], weight: &[T], eps: f64, y: &mut [T]) {
    level.run(
        #[inline(always)]
        || {
            for (x, y) in rows(x, y, weight.len()) {
                let squares = reduce(x, 0.0, |x| x.into() * x.into(), |a: f64, b| a + b);
                let scale = 1.0 / (squares / x.len() as f64 + eps).sqrt();
                for ((y, &x), &weight) in y.iter_mut().zip(x).zip(weight) {
                    *y = T::narrow(x.into() * scale) * weight;
                }
            }
        },
    );
}

/// Combines the terms of `values`, in an order that depends only on how many there are.
#[inline(always)]
fn reduce<T: Copy, R: Copy>(
    values: &[T],
    identity: R,
    term: impl Fn(T) -> R,
    combine: impl Fn(R, R) -> R,
) -> R {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut result = identity;
    if !chunks.is_empty() {
        let mut lanes = [identity; LANES];
        for chunk in chunks {
            for (lane, &value) in lanes.iter_mut().zip(chunk) {
                *lane = combine(*lane, term(value));
            }
        }
        result = lanes.into_iter().fold(identity, &combine);
    }
    rest.iter().map(|&value| term(value)).fold(result, combine)
}

#[inline(always)]
fn rows<'a, T>(
    x: &'a [T],
    y: &'a mut [T],
    n: usize,
) -> impl Iterator<Item = (&'a [T], &'a mut [T])> {
    // With `n` = 0 both are empty, but a chunk's size may not be.
    x.chunks_exact(n.max(1)).zip(y.chunks_exact_mut(n.max(1)))
}
