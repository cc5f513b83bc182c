//! Single elements of any real type, for the ops that compute.
#![allow(unsafe_code, reason = "reads and writes elements through pointers")]

use std::cmp::Ordering;

use half::{bf16, f16};
use opdock_tensor::{DType, DeviceId};

use crate::platform::Result;
use crate::platform::tensor::Tensor;

/// It holds every value of every type exactly.
#[derive(Clone, Copy)]
pub(crate) enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    pub(crate) fn float(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub(crate) fn int(self) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => value as i128,
        }
    }

    fn single(self) -> f32 {
        match self {
            Self::Int(value) => value as f32,
            Self::Float(value) => value as f32,
        }
    }

    /// Integers wrap when they are stored.
    pub(super) fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Self::Int(a.wrapping_add(b)),
            _ => Self::Float(self.float() + other.float()),
        }
    }

    /// PyTorch's order, in which a NaN is above all else and the two zeros are equal.
    pub(super) fn order(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(&b),
            _ => {
                let (a, b) = (self.float(), other.float());
                a.partial_cmp(&b)
                    .unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
            }
        }
    }
}

/// The functions that read and write an element of one type, at an address that need not be aligned.
pub(super) struct Access {
    pub(super) read: unsafe fn(*const u8) -> Number,
    pub(super) write: unsafe fn(*mut u8, Number),
}

impl Access {
    pub(super) fn of(dtype: DType) -> Result<Self> {
        macro_rules! access {
            ($ty:ty, $read:expr, $write:expr) => {{
                unsafe fn read(at: *const u8) -> Number {
                    // SAFETY: the caller passes an element of this type, all of whose bits are values.
                    ($read)(unsafe { at.cast::<$ty>().read_unaligned() })
                }
                unsafe fn write(at: *mut u8, value: Number) {
                    let value: $ty = ($write)(value);
                    // SAFETY: the caller passes an element of this type.
                    unsafe { at.cast::<$ty>().write_unaligned(value) }
                }
                Self { read, write }
            }};
            ($ty:ty) => {
                access!($ty, |it: $ty| Number::Int(it.into()), |it: Number| it.int() as $ty)
            };
        }
        Ok(match dtype {
            DType::Bool => access!(u8, |it: u8| Number::Int((it != 0).into()), |it: Number| (it
                .float()
                != 0.0)
                .into()),
            DType::I8 => access!(i8),
            DType::I16 => access!(i16),
            DType::I32 => access!(i32),
            DType::I64 => access!(i64),
            DType::U8 => access!(u8),
            DType::U16 => access!(u16),
            DType::U32 => access!(u32),
            DType::U64 => access!(u64),
            DType::F16 => access!(f16, |it: f16| Number::Float(it.into()), |it: Number| {
                f16::from_f32(it.single())
            }),
            DType::Bf16 => access!(bf16, |it: bf16| Number::Float(it.into()), |it: Number| {
                bf16::from_f32(it.single())
            }),
            DType::F32 => access!(f32, |it: f32| Number::Float(it.into()), Number::single),
            DType::F64 => access!(f64, Number::Float, Number::float),
            _ => {
                return Err(format!(
                    "the shim can copy tensors of {dtype}, but not compute with them"
                )
                .into());
            }
        })
    }
}

pub(super) fn is_float(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::Bf16 | DType::F32 | DType::F64)
}

impl Tensor {
    /// Its elements in row-major order.
    pub(crate) fn numbers(&self) -> Result<impl Iterator<Item = Number> + use<>> {
        let (packed, read) = (self.packed()?, Access::of(self.dtype)?.read);
        let (data, count) = (packed.data()?, packed.count as usize);
        // SAFETY: `packed` has that many elements in a row on the CPU, and the closure keeps it.
        Ok((0..count).map(move |index| unsafe { read(data.add(index * packed.dtype.size())) }))
    }

    /// A new tensor on the CPU with these elements in row-major order.
    pub(crate) fn from_numbers(
        dtype: DType,
        sizes: &[i64],
        numbers: impl IntoIterator<Item = Number>,
    ) -> Result<Self> {
        let (tensor, write) = (
            Self::empty(dtype, sizes, DeviceId::CPU)?,
            Access::of(dtype)?.write,
        );
        let data = tensor.data()?;
        for (index, number) in (0..tensor.count as usize).zip(numbers) {
            // SAFETY: the tensor has that many elements in a row on the CPU.
            unsafe { write(data.add(index * dtype.size()), number) };
        }
        Ok(tensor)
    }
}
