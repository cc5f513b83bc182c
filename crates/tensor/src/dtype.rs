//! Element types.
#![allow(unsafe_code, reason = "`Element` promises a memory layout")]

use std::fmt;
use std::str::FromStr;

use opdock_abi::{self as abi, DLDataType};

use crate::{C64, C128, Error, F4E2M1x2, F8E4M3Fn, F8E5M2, F8E8M0, I4x2, U4x2};

macro_rules! dtypes {
    ($($variant:ident $name:literal $code:ident $bits:literal $alignment:literal,)+) => {
        /// The type of a tensor's elements.
        ///
        /// The 4-bit types are packed two to a byte, the first in its low bits. `str` is not plain
        /// data, and access by bytes refuses it. Tensors of both are always contiguous.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`.")] $variant,)+
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$(Self::$variant),+];

            /// The name that signatures use, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// The bits that one element takes in a tensor's memory.
            #[inline]
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)+ }
            }

            /// What the address of a tensor's first element must be a multiple of, for a kernel.
            #[inline]
            pub const fn alignment(self) -> usize {
                match self { $(Self::$variant => $alignment,)+ }
            }

            /// DLPack's description of this type.
            #[inline]
            pub const fn to_dlpack(self) -> DLDataType {
                const TYPES: &[DLDataType] =
                    &[$(DLDataType { code: abi::$code, bits: $bits, lanes: 1 },)+];
                TYPES[self as usize]
            }
        }
    };
}

dtypes! {
    Bool "bool" OPDOCK_DL_BOOL 8 1,
    I8 "i8" OPDOCK_DL_INT 8 1,
    I16 "i16" OPDOCK_DL_INT 16 2,
    I32 "i32" OPDOCK_DL_INT 32 4,
    I64 "i64" OPDOCK_DL_INT 64 8,
    U8 "u8" OPDOCK_DL_UINT 8 1,
    U16 "u16" OPDOCK_DL_UINT 16 2,
    U32 "u32" OPDOCK_DL_UINT 32 4,
    U64 "u64" OPDOCK_DL_UINT 64 8,
    F16 "f16" OPDOCK_DL_FLOAT 16 2,
    Bf16 "bf16" OPDOCK_DL_BFLOAT 16 2,
    F32 "f32" OPDOCK_DL_FLOAT 32 4,
    F64 "f64" OPDOCK_DL_FLOAT 64 8,
    F8E4M3Fn "f8e4m3fn" OPDOCK_DL_F8E4M3FN 8 1,
    F8E5M2 "f8e5m2" OPDOCK_DL_F8E5M2 8 1,
    F8E8M0 "f8e8m0" OPDOCK_DL_F8E8M0 8 1,
    F4E2M1 "f4e2m1" OPDOCK_DL_F4E2M1 4 1,
    I4 "i4" OPDOCK_DL_INT 4 1,
    U4 "u4" OPDOCK_DL_UINT 4 1,
    C64 "c64" OPDOCK_DL_COMPLEX 64 4,
    C128 "c128" OPDOCK_DL_COMPLEX 128 8,
    Str "str" OPDOCK_DL_OPAQUE 128 8,
}

impl DType {
    /// The bytes that one element takes, rounded up. For a whole tensor, use [`Self::byte_len`].
    #[inline]
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// The bytes that a contiguous tensor of this shape takes, unless no tensor can have the shape.
    #[inline]
    pub fn byte_len(self, shape: &[usize]) -> Result<usize, Error> {
        crate::layout::byte_len(self, shape)
    }

    /// Whether two elements share a byte.
    #[inline]
    pub(crate) const fn is_packed(self) -> bool {
        self.bits() < 8
    }

    /// The type that DLPack describes this way, if opdock has it.
    #[inline]
    pub fn from_dlpack(dtype: DLDataType) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|known| known.to_dlpack() == dtype)
    }

    pub(crate) fn names() -> String {
        Self::ALL
            .iter()
            .map(|dtype| dtype.name())
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl DType {
    /// What to write in place of a name that is no type's.
    pub(crate) fn instead_of(name: &str) -> String {
        let either = match &*name.to_ascii_lowercase() {
            "float" => "f32 or f64",
            "int" => "i32 or i64",
            "complex" => "c64 or c128",
            _ => return format!("the types are {}", Self::names()),
        };
        format!("its size differs between libraries, so write {either}")
    }
}

/// It takes a type's name in any letter case, and the names that NumPy, PyTorch and ONNX have for it,
/// such as `float32`, `torch.half` and `double`. Plain `float` and `int` differ between those, and are refused.
impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let lower = name.to_ascii_lowercase();
        let short = match lower.split_once('.').unwrap_or(("", &lower)) {
            (module, _) if !["", "torch", "np", "numpy", "jnp"].contains(&module) => "",
            ("torch", "float") => "f32",
            ("torch", "int") => "i32",
            (_, "half") => "f16",
            (_, "single") => "f32",
            (_, "double") => "f64",
            (_, "short") => "i16",
            (_, "long") => "i64",
            (_, "boolean" | "bool_") => "bool",
            (_, "string" | "str_") => "str",
            (_, "float8_e8m0fnu") => "f8e8m0",
            (_, "float4_e2m1fn") => "f4e2m1",
            (_, other) => other,
        };
        let words = [
            ("float", "f"),
            ("fp", "f"),
            ("uint", "u"),
            ("int", "i"),
            ("complex", "c"),
            ("_", ""),
        ];
        let short = (words.iter()).fold(short.to_owned(), |name, (long, short)| {
            name.replace(long, short)
        });
        let known = Self::ALL
            .iter()
            .copied()
            .find(|dtype| dtype.name() == short);
        known.ok_or_else(|| Error::UnknownType {
            name: name.to_owned(),
        })
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold. For a 4-bit type it is a pair of elements, so a slice has
/// half as many items as its tensor has elements, rounded up.
///
/// # Safety
///
/// The type has the size of [`Self::DTYPE`], at most its alignment, and no padding. Unless it is
/// `bool`, every bit pattern is a value. The trait is sealed.
pub unsafe trait Element:
    sealed::Sealed + Copy + Default + fmt::Debug + Send + Sync + 'static
{
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),+) => {$(
        impl sealed::Sealed for $rust {}
        // SAFETY: it consists of primitives of one type, and its layout is asserted below.
        unsafe impl Element for $rust {
            const DTYPE: DType = DType::$variant;
        }
        const _: () = assert!(size_of::<$rust>() == DType::$variant.size());
        const _: () = assert!(align_of::<$rust>() <= DType::$variant.alignment());
    )+};
}

elements!(bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, f32 => F32, f64 => F64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(F8E4M3Fn => F8E4M3Fn, F8E5M2 => F8E5M2, F8E8M0 => F8E8M0, C64 => C64, C128 => C128);
elements!(F4E2M1x2 => F4E2M1, I4x2 => I4, U4x2 => U4);
#[cfg(feature = "half")]
elements!(half::f16 => F16, half::bf16 => Bf16);
