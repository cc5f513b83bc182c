//! The arithmetic of the `base::` ops. Sums are kept in `f64`, so that a long row of `f32` loses no
//! precision.

use opdock_plugin::Uninit;

use crate::real::Real;
use crate::simd::Level;
use crate::stream;

/// How many partial results a reduction keeps: enough vectors that no step waits for the last.
const LANES: usize = 16;

/// Memory limits its speed, so a large result is worth writing `past_cache`.
pub(crate) fn add<T: Real>(level: Level, a: &[T], b: &[T], mut y: Uninit<'_, T>, past_cache: bool) {
    let fill = |start: usize, len: usize, y: &mut Uninit<'_, T>| {
        y.append(
            a[start..][..len]
                .iter()
                .zip(&b[start..][..len])
                .map(|(&a, &b)| a + b),
        );
    };
    level.run(
        #[inline(always)]
        || {
            if past_cache {
                stream::write(y, fill);
            } else {
                fill(0, a.len(), &mut y);
            }
        },
    );
}

pub(crate) fn silu<T: Real>(level: Level, x: &[T], mut y: Uninit<'_, T>) {
    level.run(
        #[inline(always)]
        || {
            _ = y.append(x.iter().map(
                #[inline(always)]
                |&x| x / (T::narrow(1.0) + (-x).exponential()),
            ))
        },
    );
}

pub(crate) fn softmax<T: Real>(level: Level, x: &[T], n: usize, mut y: Uninit<'_, T>) {
    // This passes over NaN, which reaches the whole row through the sum.
    let larger = |most: T, x: T| if x > most { x } else { most };
    level.run(
        #[inline(always)]
        || {
            for x in rows(x, n) {
                let largest = reduce(x, T::narrow(f64::NEG_INFINITY), |x| x, larger);
                let y = y.append(x.iter().map(
                    #[inline(always)]
                    |&x| (x - largest).exponential(),
                ));
                let sum = T::narrow(reduce(y, 0.0, T::into, |a: f64, b| a + b));
                for y in y {
                    *y = *y / sum;
                }
            }
        },
    );
}

pub(crate) fn rms_norm<T: Real>(
    level: Level,
    x: &[T],
    weight: &[T],
    eps: f64,
    mut y: Uninit<'_, T>,
) {
    level.run(
        #[inline(always)]
        || {
            for x in rows(x, weight.len()) {
                let squares = reduce(x, 0.0, |x| x.into() * x.into(), |a: f64, b| a + b);
                let scale = 1.0 / (squares / x.len() as f64 + eps).sqrt();
                y.append(
                    x.iter()
                        .zip(weight)
                        .map(|(&x, &weight)| T::narrow(x.into() * scale) * weight),
                );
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
fn rows<T>(x: &[T], n: usize) -> impl Iterator<Item = &[T]> {
    // With `n` = 0 it is empty, but a chunk's size may not be.
    x.chunks_exact(n.max(1))
}
