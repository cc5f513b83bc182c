//! The element types that a signature can name.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ElementType {
    /// One byte that holds 0 or 1.
    Bool,
    /// An 8-bit signed integer.
    I8,
    /// A 16-bit signed integer.
    I16,
    /// A 32-bit signed integer.
    I32,
    /// A 64-bit signed integer.
    I64,
    /// An 8-bit unsigned integer.
    U8,
    /// A 16-bit unsigned integer.
    U16,
    /// A 32-bit unsigned integer.
    U32,
    /// A 64-bit unsigned integer.
    U64,
    /// An IEEE 754 half-precision float.
    F16,
    /// The upper half of a single-precision float.
    Bf16,
    /// An IEEE 754 single-precision float.
    F32,
    /// An IEEE 754 double-precision float.
    F64,
    /// An 8-bit float with 4 bits of exponent, and no infinities.
    F8E4M3Fn,
    /// An 8-bit float with 5 bits of exponent.
    F8E5M2,
    /// An 8-bit power of two.
    F8E8M0,
    /// A 4-bit float, two to a byte.
    F4E2M1,
    /// A 4-bit signed integer, two to a byte.
    I4,
    /// A 4-bit unsigned integer, two to a byte.
    U4,
    /// A complex number of two `f32`.
    C64,
    /// A complex number of two `f64`.
    C128,
    /// UTF-8 text, on the CPU only.
    Str,
}

impl ElementType {
    /// Every element type.
    pub const ALL: &[Self] = &[
        Self::Bool,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::F16,
        Self::Bf16,
        Self::F32,
        Self::F64,
        Self::F8E4M3Fn,
        Self::F8E5M2,
        Self::F8E8M0,
        Self::F4E2M1,
        Self::I4,
        Self::U4,
        Self::C64,
        Self::C128,
        Self::Str,
    ];

    /// The name in a signature, such as `f32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::F8E4M3Fn => "f8e4m3fn",
            Self::F8E5M2 => "f8e5m2",
            Self::F8E8M0 => "f8e8m0",
            Self::F4E2M1 => "f4e2m1",
            Self::I4 => "i4",
            Self::U4 => "u4",
            Self::C64 => "c64",
            Self::C128 => "c128",
            Self::Str => "str",
        }
    }

    /// Whether ABI 1.0 has it. The other names were free then, so a type variable may have one.
    pub(crate) fn is_in_abi_1_0(self) -> bool {
        self <= Self::F64
    }

    /// The type that has this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.name() == name)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
