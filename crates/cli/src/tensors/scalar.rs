//! One element of any type, and its bytes.

use half::{bf16, f16};
use opdock::tensor::DType;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar {
    Bool(bool),
    Int(i128),
    Float(f64),
}

impl Scalar {
    /// Reads an element from just its bytes, which are in the machine's order.
    pub fn decode(dtype: DType, bytes: &[u8]) -> Self {
        macro_rules! read {
            ($ty:ty) => {
                <$ty>::from_ne_bytes(bytes.try_into().expect("one element's bytes")).into()
            };
        }
        match dtype {
            DType::Bool => Self::Bool(bytes[0] != 0),
            DType::I8 => Self::Int(read!(i8)),
            DType::I16 => Self::Int(read!(i16)),
            DType::I32 => Self::Int(read!(i32)),
            DType::I64 => Self::Int(read!(i64)),
            DType::U8 => Self::Int(read!(u8)),
            DType::U16 => Self::Int(read!(u16)),
            DType::U32 => Self::Int(read!(u32)),
            DType::U64 => Self::Int(read!(u64)),
            DType::F16 => Self::Float(read!(f16)),
            DType::Bf16 => Self::Float(read!(bf16)),
            DType::F32 => Self::Float(read!(f32)),
            DType::F64 => Self::Float(read!(f64)),
            _ => unreachable!("a test reads every element type"),
        }
    }

    /// Appends this value as an element of `dtype`, or says why it is not one.
    ///
    /// A float is rounded to the nearest of its type, as any decimal must be. Nothing else changes.
    pub fn encode(self, dtype: DType, bytes: &mut Vec<u8>) -> Result<(), &'static str> {
        const OUT_OF_RANGE: &str = "is out of range for";
        macro_rules! write {
            ($ty:ty, $value:expr) => {
                bytes.extend(<$ty>::try_from($value).or(Err(OUT_OF_RANGE))?.to_ne_bytes())
            };
        }
        match (self, dtype) {
            (Self::Bool(value), DType::Bool) => bytes.push(value.into()),
            (Self::Int(value @ (0 | 1)), DType::Bool) => write!(u8, value),
            (Self::Bool(_), _) => return Err("is a bool, not"),
            (Self::Int(value), DType::I8) => write!(i8, value),
            (Self::Int(value), DType::I16) => write!(i16, value),
            (Self::Int(value), DType::I32) => write!(i32, value),
            (Self::Int(value), DType::I64) => write!(i64, value),
            (Self::Int(value), DType::U8) => write!(u8, value),
            (Self::Int(value), DType::U16) => write!(u16, value),
            (Self::Int(value), DType::U32) => write!(u32, value),
            (Self::Int(value), DType::U64) => write!(u64, value),
            (Self::Int(value), _) => {
                let rounded = round(value as f64, dtype).ok_or(OUT_OF_RANGE)?;
                if rounded.is_finite() && rounded as i128 != value {
                    return Err("has no exact value in");
                }
                return Self::Float(value as f64).encode(dtype, bytes);
            }
            (Self::Float(value), _) => {
                let rounded = round(value, dtype).ok_or("is a float, not")?;
                if rounded.is_finite() != value.is_finite() || (rounded == 0.0) != (value == 0.0) {
                    return Err(OUT_OF_RANGE);
                }
                match dtype {
                    DType::F16 => bytes.extend(f16::from_f64(rounded).to_ne_bytes()),
                    DType::Bf16 => bytes.extend(bf16::from_f64(rounded).to_ne_bytes()),
                    DType::F32 => bytes.extend((rounded as f32).to_ne_bytes()),
                    _ => bytes.extend(rounded.to_ne_bytes()),
                }
            }
        }
        Ok(())
    }
}

/// The nearest value of `dtype`, if that is a float type.
pub fn round(value: f64, dtype: DType) -> Option<f64> {
    match dtype {
        DType::F16 => Some(f16::from_f64(value).into()),
        DType::Bf16 => Some(bf16::from_f64(value).into()),
        DType::F32 => Some((value as f32).into()),
        DType::F64 => Some(value),
        _ => None,
    }
}

/// The `f64` that prints as the shortest decimal that reads back as `value` in `dtype`.
pub fn shortest(value: f64, dtype: DType) -> f64 {
    if dtype == DType::F64 {
        return value;
    }
    // Not `{:e}` alone: it knows no 16-bit floats, and breaks a tie upwards where NumPy goes to even.
    (0..9)
        .filter_map(|digits| format!("{value:.digits$e}").parse().ok())
        .find(|&short| round(short, dtype) == Some(value))
        .unwrap_or(value)
}
