//! Made-up elements.

use anyhow::Result;
use opdock::{DType, Tensor};

use crate::tensors::scalar::{self, Scalar, part, round};

/// SplitMix64. A seed gives the same numbers on every run, so a failure can be repeated.
pub struct Random(pub u64);

impl Random {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.bits() % end as u64) as usize
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Floats {
    /// From the first number up to the second.
    Between(f64, f64),
    /// With an infinity, a NaN or only zeros in some rows of 100.
    Special,
    /// Only -2, -1, 0, 1 and 2, so that many are zero or equal.
    Tied,
}

/// A tensor whose integers are from 0 up to `bound`, or without one of their type's whole range.
pub fn tensor(
    random: &mut Random,
    dtype: DType,
    shape: &[usize],
    floats: Floats,
    bound: Option<usize>,
) -> Result<Tensor> {
    let range = integer_range(dtype);
    let element = |index| match (range, bound) {
        // The greatest index is the likeliest to go wrong.
        (Some((_, most)), Some(bound)) if index == 1 => Scalar::Int(most.min(bound as i128 - 1)),
        (Some((_, most)), Some(bound)) => Scalar::Int(most.min(random.below(bound) as i128)),
        (Some(range), None) => Scalar::Int(any_integer(random, range)),
        (None, _) if dtype == DType::Bool => Scalar::Bool(random.below(2) == 1),
        (None, _) => of_type(dtype, float(random, floats, index)),
    };
    let values: Vec<_> = (0..shape.iter().product()).map(element).collect();
    scalar::collect(&values, dtype, shape, |_| "a made-up value")
}

/// The least and the greatest value of an integer type.
pub fn integer_range(dtype: DType) -> Option<(i128, i128)> {
    use DType::*;
    match dtype {
        I4 | I8 | I16 | I32 | I64 => Some((-1 << (dtype.bits() - 1), !(-1 << (dtype.bits() - 1)))),
        U4 | U8 | U16 | U32 | U64 => Some((0, !(-1 << dtype.bits()))),
        _ => None,
    }
}

/// Each number of digits is about as likely as another, and the ends of the range are frequent.
fn any_integer(random: &mut Random, (least, most): (i128, i128)) -> i128 {
    let any = least + (i128::from(random.bits()) & (most - least));
    match random.below(16) {
        0 => least,
        1 => most,
        2..6 => any,
        _ => any >> random.below(most.ilog2() as usize + 1),
    }
}

fn float(random: &mut Random, floats: Floats, index: usize) -> f64 {
    let fraction = (random.bits() >> 11) as f64 / (1u64 << 53) as f64;
    match (floats, index / 100, index % 100) {
        (Floats::Between(low, high), ..) => low + fraction * (high - low),
        (Floats::Tied, ..) => (5.0 * fraction).floor() - 2.0,
        (Floats::Special, 1, 70) => f64::INFINITY,
        (Floats::Special, 2, 70) => f64::NEG_INFINITY,
        (Floats::Special, 3, 70) => f64::NAN,
        (Floats::Special, 4, _) => 0.0,
        (Floats::Special, ..) => 2.0 * fraction - 1.0,
    }
}

fn of_type(dtype: DType, value: f64) -> Scalar {
    match (dtype, round(value, part(dtype))) {
        (DType::C64 | DType::C128, Some(real)) => Scalar::Complex([real, real.fract()]),
        (DType::F8E8M0, Some(value)) => Scalar::Float(value.abs().max(f32::EPSILON.into())),
        (_, Some(value)) => Scalar::Float(value),
        (_, None) => Scalar::Text(format!("{value:.2}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_reach_both_ends_of_their_type_and_every_length_between() {
        let (random, floats) = (&mut Random(0), Floats::Special);
        let made = tensor(random, DType::I64, &[5000], floats, None).unwrap();
        let made = made.as_slice::<i64>().unwrap();
        assert!([i64::MIN, -1, 0, i64::MAX].iter().all(|n| made.contains(n)));
        assert!((0..63).all(|bits| made.iter().any(|n| n.checked_ilog2() == Some(bits))));
        let made = tensor(random, DType::U64, &[100], floats, None).unwrap();
        assert!(made.as_slice().unwrap().contains(&u64::MAX));
    }
}
