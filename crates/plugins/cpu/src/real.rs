//! What the ops need of `f32` and `f64`, in a form that vectorises.

use std::ops::{Add, Div, Mul, Neg, Sub};

use opdock_plugin::Element;

pub(crate) trait Real:
    Element
    + PartialOrd
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    fn narrow(value: f64) -> Self;

    /// e to this power, within 2 units in the last place. The standard library's is a call.
    fn exponential(self) -> Self;
}

/// 1 / k! for each k.
const TAYLOR: [f64; 14] = {
    let (mut terms, mut factorial, mut k) = ([1.0; 14], 1.0, 1);
    while k < terms.len() {
        factorial *= k as f64;
        terms[k] = 1.0 / factorial;
        k += 1;
    }
    terms
};

/// ln 2 to 16 bits, so that its product with any exponent is exact, and the rest of it.
const LN_2: (f64, f64) = (45_426.0 / 65_536.0, 1.428_606_820_309_417_3e-6);

macro_rules! real {
    // Beyond `limit` in either direction, the result is 0 or infinity.
    ($real:ident, degree: $degree:literal, limit: $limit:literal) => {
        impl Real for $real {
            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn exponential(self) -> Self {
                const FRACTION: u32 = $real::MANTISSA_DIGITS - 1;
                /// Adding it rounds to a whole number, and leaves that in the lowest bits.
                const SHIFT: $real = (3u64 << (FRACTION - 1)) as $real;
                const BIAS: $real = ($real::MAX_EXP - 1) as $real;
                let round = |value: Self| (value + SHIFT) - SHIFT;
                let two_to = |n: Self| Self::from_bits((n + (SHIFT + BIAS)).to_bits() << FRACTION);

                // NaN fails both comparisons, and passes through. What is sure to vanish is not
                // computed, because underflow is slow on some CPUs and masks are full of -inf.
                let vanishes = self < -$limit;
                let x = if self > $limit { $limit } else { self };
                let x = if vanishes { 0.0 } else { x };

                // e^x = 2^n * e^r, with r at most ln(2) / 2 from zero.
                let n = round(x * std::$real::consts::LOG2_E);
                let r = (x - n * LN_2.0 as Self) - n * LN_2.1 as Self;
                let mut sum = TAYLOR[$degree] as Self;
                for term in TAYLOR[..$degree].iter().rev() {
                    sum = sum * r + *term as Self;
                }
                // In two steps, because 2^n itself may be out of range.
                let half = round(n * 0.5);
                let result = sum * two_to(half) * two_to(n - half);
                if vanishes { 0.0 } else { result }
            }
        }
    };
}

real!(f32, degree: 7, limit: 104.0);
real!(f64, degree: 13, limit: 746.0);
