//! One element of any type, and the way from elements to a tensor and back.

use anyhow::{Result, anyhow, bail};
use half::{bf16, f16};
use opdock::tensor::{DType, F4E2M1x2, F8E4M3Fn, F8E5M2, F8E8M0, I4x2, Tensor, TensorRef, U4x2};

#[derive(Debug, Clone, PartialEq)]
pub enum Scalar {
    Bool(bool),
    Int(i128),
    Float(f64),
    /// The real and the imaginary part.
    Complex([f64; 2]),
    Text(String),
}

/// A function that gives the element of a contiguous CPU tensor at a row-major index.
pub fn elements(tensor: &TensorRef) -> Result<impl Fn(usize) -> Scalar> {
    let dtype = tensor.dtype();
    let (texts, bytes) = match dtype {
        DType::Str => (tensor.strings()?, &[][..]),
        _ => (Vec::new(), tensor.as_bytes()?),
    };
    Ok(move |index: usize| match dtype {
        DType::Str => Scalar::Text(texts[index].to_owned()),
        _ if dtype.bits() == 4 => Scalar::decode(dtype, &[bytes[index / 2] >> (index % 2 * 4)]),
        _ => Scalar::decode(dtype, &bytes[index * dtype.size()..][..dtype.size()]),
    })
}

/// A tensor of these values, if each fits `dtype`. `name` gives the words for the one that does not.
pub fn collect<'a>(
    values: &[Scalar],
    dtype: DType,
    shape: &[usize],
    name: impl Fn(usize) -> &'a str,
) -> Result<Tensor> {
    let (mut texts, mut bytes) = (Vec::new(), Vec::new());
    for (index, value) in values.iter().enumerate() {
        match (value, dtype) {
            (Scalar::Text(text), DType::Str) => texts.push(text),
            (_, DType::Str) => bail!("{} needs quotes to be a str", name(index)),
            _ => (value.encode(dtype, &mut bytes))
                .map_err(|fault| anyhow!("{} {fault} {dtype}", name(index)))?,
        }
    }
    if dtype.bits() == 4 {
        let pack = |pair: &[u8]| pair[0] & 0xf | pair.get(1).map_or(0, |high| high << 4);
        bytes = bytes.chunks(2).map(pack).collect();
    }
    Ok(match dtype {
        DType::Str => Tensor::from_strings(texts, shape)?,
        _ => Tensor::from_bytes(&bytes, dtype, shape)?,
    })
}

impl Scalar {
    /// Reads an element from just its bytes, which are in the machine's order. One of 4 bits is in
    /// the low half of a byte.
    fn decode(dtype: DType, bytes: &[u8]) -> Self {
        macro_rules! read {
            ($ty:ty) => {
                read!($ty, bytes)
            };
            ($ty:ty, $bytes:expr) => {
                <$ty>::from_ne_bytes($bytes.try_into().expect("one number's bytes")).into()
            };
        }
        match dtype {
            DType::Bool => Self::Bool(bytes[0] != 0),
            DType::I4 => Self::Int(I4x2(bytes[0]).unpack()[0].into()),
            DType::I8 => Self::Int(read!(i8)),
            DType::I16 => Self::Int(read!(i16)),
            DType::I32 => Self::Int(read!(i32)),
            DType::I64 => Self::Int(read!(i64)),
            DType::U4 => Self::Int(U4x2(bytes[0]).unpack()[0].into()),
            DType::U8 => Self::Int(read!(u8)),
            DType::U16 => Self::Int(read!(u16)),
            DType::U32 => Self::Int(read!(u32)),
            DType::U64 => Self::Int(read!(u64)),
            DType::F4E2M1 => Self::Float(F4E2M1x2(bytes[0]).unpack()[0].into()),
            DType::F8E4M3Fn => Self::Float(F8E4M3Fn(bytes[0]).to_f32().into()),
            DType::F8E5M2 => Self::Float(F8E5M2(bytes[0]).to_f32().into()),
            DType::F8E8M0 => Self::Float(F8E8M0(bytes[0]).to_f32().into()),
            DType::F16 => Self::Float(read!(f16)),
            DType::Bf16 => Self::Float(read!(bf16)),
            DType::F32 => Self::Float(read!(f32)),
            DType::F64 => Self::Float(read!(f64)),
            DType::C64 => Self::Complex([read!(f32, bytes[..4]), read!(f32, bytes[4..])]),
            DType::C128 => Self::Complex([read!(f64, bytes[..8]), read!(f64, bytes[8..])]),
            _ => unreachable!("a test reads every element type"),
        }
    }

    /// Appends this value as [`Self::decode`] reads it, or says why it is not of `dtype`.
    ///
    /// A float is rounded to the nearest of its type, as any decimal must be. Nothing else changes.
    fn encode(&self, dtype: DType, bytes: &mut Vec<u8>) -> Result<(), &'static str> {
        const OUT_OF_RANGE: &str = "is out of range for";
        macro_rules! write {
            ($ty:ty, $value:expr) => {
                bytes.extend(<$ty>::try_from($value).or(Err(OUT_OF_RANGE))?.to_ne_bytes())
            };
        }
        match (self, dtype) {
            (&Self::Bool(value), DType::Bool) => bytes.push(value.into()),
            (&Self::Int(value @ (0 | 1)), DType::Bool) => write!(u8, value),
            (Self::Bool(_), _) => return Err("is a bool, not"),
            (Self::Text(_), _) => return Err("is a string, not"),
            (_, DType::C64 | DType::C128) => {
                let parts = match self {
                    Self::Complex(parts) => parts.map(Self::Float),
                    real => [real.clone(), Self::Int(0)],
                };
                return (parts.iter()).try_for_each(|number| number.encode(part(dtype), bytes));
            }
            (Self::Complex(_), _) => return Err("is a complex number, not"),
            (&Self::Int(value @ -8..8), DType::I4) => write!(i8, value),
            (&Self::Int(value), DType::I8) => write!(i8, value),
            (&Self::Int(value), DType::I16) => write!(i16, value),
            (&Self::Int(value), DType::I32) => write!(i32, value),
            (&Self::Int(value), DType::I64) => write!(i64, value),
            (&Self::Int(value @ 0..16), DType::U4) => write!(u8, value),
            (&Self::Int(value), DType::U8) => write!(u8, value),
            (&Self::Int(value), DType::U16) => write!(u16, value),
            (&Self::Int(value), DType::U32) => write!(u32, value),
            (&Self::Int(value), DType::U64) => write!(u64, value),
            (&Self::Int(value), _) => {
                let rounded = round(value as f64, dtype).ok_or(OUT_OF_RANGE)?;
                if rounded.is_finite() && rounded as i128 != value {
                    return Err("has no exact value in");
                }
                return Self::Float(value as f64).encode(dtype, bytes);
            }
            (&Self::Float(value), _) => {
                let rounded = round(value, dtype).ok_or("is a float, not")?;
                if rounded.is_finite() != value.is_finite() || (rounded == 0.0) != (value == 0.0) {
                    return Err(OUT_OF_RANGE);
                }
                match dtype {
                    DType::F16 => bytes.extend(f16::from_f64(rounded).to_ne_bytes()),
                    DType::Bf16 => bytes.extend(bf16::from_f64(rounded).to_ne_bytes()),
                    DType::F32 => bytes.extend((rounded as f32).to_ne_bytes()),
                    DType::F64 => bytes.extend(rounded.to_ne_bytes()),
                    _ => bytes.push(narrow_code(rounded, dtype).ok_or(OUT_OF_RANGE)?),
                }
            }
        }
        Ok(())
    }
}

/// The bits of `value` in a float type of at most 8 bits, if that has the value.
fn narrow_code(value: f64, dtype: DType) -> Option<u8> {
    // The bit patterns are tried in this order so that the first NaN among them is the usual one.
    let mut codes = (0..0x80).rev().chain(0x80..=0xff);
    codes.find(|&code| {
        matches!(Scalar::decode(dtype, &[code]), Scalar::Float(known)
            if known.to_bits() == value.to_bits() || known.is_nan() && value.is_nan())
    })
}

/// The type of the real and the imaginary part of a complex type. Any other type gives itself.
pub fn part(dtype: DType) -> DType {
    match dtype {
        DType::C64 => DType::F32,
        DType::C128 => DType::F64,
        other => other,
    }
}

/// The nearest value of `dtype`, if that is a float type. For a type of at most 8 bits, it is the
/// nearest with that precision, and may be out of range.
pub fn round(value: f64, dtype: DType) -> Option<f64> {
    let narrow = |fraction_bits: i32, least_exponent: i32| {
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        let unit = 2f64.powi(exponent.clamp(least_exponent, 1023) - fraction_bits);
        (value / unit).round_ties_even() * unit
    };
    Some(match dtype {
        DType::F4E2M1 => narrow(1, 0),
        DType::F8E4M3Fn => narrow(3, -6),
        DType::F8E5M2 => narrow(2, -14),
        DType::F8E8M0 => narrow(0, -127),
        DType::F16 => f16::from_f64(value).into(),
        DType::Bf16 => bf16::from_f64(value).into(),
        DType::F32 => (value as f32).into(),
        DType::F64 => value,
        _ => return None,
    })
}

/// The float type as which the numbers of `dtype` are printed. Those of at most 8 bits are printed
/// in full, because the shortest decimal would mislead: for 448 in `f8e4m3fn` it is 450.
pub fn printed_as(dtype: DType) -> DType {
    if dtype.bits() <= 8 {
        DType::F64
    } else {
        part(dtype)
    }
}

/// The `f64` that prints as the shortest decimal that reads back as `value` in `dtype`.
pub fn shortest(value: f64, dtype: DType) -> f64 {
    let dtype = printed_as(dtype);
    if dtype == DType::F64 {
        return value;
    }
    // `{:e}` alone would not do: it knows no 16-bit floats, and breaks a tie upwards where NumPy goes to even.
    // For f32 it does know how many digits are needed, which saves trying fewer.
    let least = match dtype {
        DType::F32 => format!("{:e}", value.abs() as f32)
            .find('e')
            .unwrap_or(0)
            .saturating_sub(2),
        _ => 0,
    };
    (least..9)
        .filter_map(|digits| format!("{value:.digits$e}").parse().ok())
        .find(|&short| round(short, dtype) == Some(value))
        .unwrap_or(value)
}
