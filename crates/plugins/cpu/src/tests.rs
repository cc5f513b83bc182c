//! The loops against their definitions in scalar `f64`, at each level and each length.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::loops;
use crate::real::Real;
use crate::simd::Level;

/// Past two turns of the most unrolled loop, and so through every remainder.
const LONGEST: usize = 131;
const ROWS: usize = 3;

trait Precision: Real {
    const EPSILON: f64;
    /// The smallest normal number.
    const TINY: f64;
}

impl Precision for f32 {
    const EPSILON: f64 = f32::EPSILON as f64;
    const TINY: f64 = f32::MIN_POSITIVE as f64;
}

impl Precision for f64 {
    const EPSILON: f64 = f64::EPSILON;
    const TINY: f64 = f64::MIN_POSITIVE;
}

/// Mostly ordinary numbers. In some cases, a few are huge, tiny, infinite or NaN.
fn values() -> impl Strategy<Value = Vec<f64>> {
    let special = [
        0.0,
        1e-42,
        88.5,
        104.5,
        709.5,
        1e30,
        3e38,
        f64::INFINITY,
        f64::NAN,
    ];
    let special = (prop::sample::select(special.to_vec()), any::<bool>())
        .prop_map(|(value, negative)| if negative { -value } else { value });
    let len = 2 * ROWS * LONGEST;
    prop_oneof![
        vec(-4.0..4.0, len),
        vec(-120.0..120.0, len),
        vec(prop_oneof![60 => -20.0..20.0, 1 => special.clone()], len),
        vec(prop_oneof![3 => -20.0..20.0, 1 => special], len),
    ]
}

/// Gives `check` two matrices of `ROWS` rows, for each length of row.
fn at_each_length<T: Real>(check: fn(&[T], &[T], usize)) {
    let mut runner = TestRunner::new(Config {
        cases: 16,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&values(), |values| {
        let values: Vec<_> = values.into_iter().map(T::narrow).collect();
        for n in 0..=LONGEST {
            // The start moves too, and with it the alignment.
            let (a, b) = values[LONGEST - n..].split_at(ROWS * n);
            check(a, &b[..ROWS * n], n);
        }
        Ok(())
    });
    outcome.unwrap();
}

/// What `run` writes, which must be the same bits at every level.
fn at_each_level<T: Real>(len: usize, run: impl Fn(Level, &mut [T])) -> Vec<f64> {
    let [baseline, best] = Level::all().map(|level| {
        let mut y = vec![T::narrow(12_345.0); len];
        run(level, &mut y);
        widen(&y)
    });
    for (a, b) in baseline.iter().zip(&best) {
        let same = a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        assert!(same, "{a:e} and {b:e} differ by level");
    }
    best
}

fn widen<T: Real>(values: &[T]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// Allows `epsilons` of relative error, and `floor` of absolute error.
#[track_caller]
fn assert_close<T: Precision>(found: f64, expected: f64, epsilons: f64, floor: f64) {
    let rounded: f64 = T::narrow(expected).into();
    let close = if rounded.is_finite() {
        found == rounded
            || (found - expected).abs() <= epsilons * T::EPSILON * expected.abs() + floor
    } else {
        found == rounded || found.is_nan() && rounded.is_nan()
    };
    assert!(close, "{found:e} is not {expected:e}");
}

#[test]
fn add_is_correctly_rounded() {
    fn check<T: Precision>(a: &[T], b: &[T], n: usize) {
        for past_cache in [false, true] {
            // The result starts at each place in a cache line.
            let skip = n % 16;
            let y = at_each_level(skip + a.len(), |level, y| {
                loops::add(level, a, b, (&mut y[skip..]).into(), past_cache);
            });
            for ((&y, a), b) in y[skip..].iter().zip(widen(a)).zip(widen(b)) {
                assert_close::<T>(y, a + b, 0.0, 0.0);
            }
        }
    }
    at_each_length(check::<f32>);
    at_each_length(check::<f64>);
}

#[test]
fn silu_follows_its_definition() {
    fn check<T: Precision>(x: &[T], _: &[T], _: usize) {
        let y = at_each_level(x.len(), |level, y| loops::silu(level, x, y.into()));
        for (y, x) in y.into_iter().zip(widen(x)) {
            // Where exp(-x) overflows, the result is zero.
            assert_close::<T>(y, x / (1.0 + (-x).exp()), 3.0, 25.0 * T::TINY);
        }
    }
    at_each_length(check::<f32>);
    at_each_length(check::<f64>);
}

#[test]
fn softmax_follows_its_definition() {
    fn check<T: Precision>(x: &[T], _: &[T], n: usize) {
        let y = at_each_level(x.len(), |level, y| loops::softmax(level, x, n, y.into()));
        for (y, x) in y.chunks(n.max(1)).zip(widen(x).chunks(n.max(1))) {
            let largest = x.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let sum: f64 = x.iter().map(|x| (x - largest).exp()).sum();
            for (&y, x) in y.iter().zip(x) {
                // The subtraction rounds, and exp turns that into a relative error.
                let epsilons = 8.0 + (largest - x).min(1e3) / 2.0;
                assert_close::<T>(y, (x - largest).exp() / sum, epsilons, T::TINY * T::EPSILON);
            }
        }
    }
    at_each_length(check::<f32>);
    at_each_length(check::<f64>);
}

#[test]
fn rms_norm_follows_its_definition() {
    fn check<T: Precision>(x: &[T], weight: &[T], n: usize) {
        let (weight, eps) = (&weight[..n], [1e-6, 0.0, 2.5][n % 3]);
        let y = at_each_level(x.len(), |level, y| {
            loops::rms_norm(level, x, weight, eps, y.into())
        });
        for (y, x) in y.chunks(n.max(1)).zip(widen(x).chunks(n.max(1))) {
            let root = (x.iter().map(|x| x * x).sum::<f64>() / n as f64 + eps).sqrt();
            for ((&y, x), weight) in y.iter().zip(x).zip(widen(weight)) {
                // The quotient is rounded to `T` before it is weighted, and may underflow.
                let quotient: f64 = T::narrow(x / root).into();
                let floor = T::TINY * T::EPSILON * weight.abs().max(1.0);
                assert_close::<T>(y, quotient * weight, 8.0, floor);
            }
        }
    }
    at_each_length(check::<f32>);
    at_each_length(check::<f64>);
}

#[test]
fn the_exponential_is_within_two_units_over_its_whole_range() {
    fn check<T: Precision>(x: T) {
        let (found, expected) = (x.exponential().into(), x.into().exp());
        // A unit in the last place is half to all of an epsilon.
        assert_close::<T>(found, expected, 1.0, T::TINY * T::EPSILON);
    }
    for bits in (0..=u32::MAX).step_by(16_411) {
        check(f32::from_bits(bits));
        check(f64::from_bits(u64::from(bits) << 32 | u64::from(bits)));
    }
    for step in -100_000..=100_000 {
        check(step as f32 * 0.001_1);
        check(f64::from(step) * 0.007_6);
    }
    for x in [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
        check(x);
        check(x as f32);
    }
}
