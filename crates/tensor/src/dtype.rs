//! Element types.
#![allow(unsafe_code, reason = "`Element` promises a memory layout")]

use std::fmt;
use std::str::FromStr;

use opdock_abi::{
    DLDataType, OPDOCK_DL_BFLOAT, OPDOCK_DL_BOOL, OPDOCK_DL_FLOAT, OPDOCK_DL_INT, OPDOCK_DL_UINT,
};

use crate::Error;

macro_rules! dtypes {
    ($($variant:ident $name:literal $code:ident $size:literal,)+) => {
        /// The type of a tensor's elements. A type that is added later need not be plain data, and
        /// then access by bytes refuses it.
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

            /// The bytes that one element takes in a tensor's memory.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)+ }
            }

            /// DLPack's description of this type.
            #[inline]
            pub const fn to_dlpack(self) -> DLDataType {
                let code = match self { $(Self::$variant => $code,)+ };
                DLDataType { code, bits: self.size() as u8 * 8, lanes: 1 }
            }
        }
    };
}

dtypes! {
    Bool "bool" OPDOCK_DL_BOOL 1,
    I8 "i8" OPDOCK_DL_INT 1,
    I16 "i16" OPDOCK_DL_INT 2,
    I32 "i32" OPDOCK_DL_INT 4,
    I64 "i64" OPDOCK_DL_INT 8,
    U8 "u8" OPDOCK_DL_UINT 1,
    U16 "u16" OPDOCK_DL_UINT 2,
    U32 "u32" OPDOCK_DL_UINT 4,
    U64 "u64" OPDOCK_DL_UINT 8,
    F16 "f16" OPDOCK_DL_FLOAT 2,
    Bf16 "bf16" OPDOCK_DL_BFLOAT 2,
    F32 "f32" OPDOCK_DL_FLOAT 4,
    F64 "f64" OPDOCK_DL_FLOAT 8,
}

impl DType {
    /// The type that DLPack describes this way, if opdock has it.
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

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.iter().copied().find(|dtype| dtype.name() == name);
        known.ok_or_else(|| Error::UnknownType {
            name: name.to_owned(),
        })
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold.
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
        // SAFETY: a primitive or a transparent wrapper of one, whose size is asserted below.
        unsafe impl Element for $rust {
            const DTYPE: DType = DType::$variant;
        }
        const _: () = assert!(size_of::<$rust>() == DType::$variant.size());
    )+};
}

elements!(bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, f32 => F32, f64 => F64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);
#[cfg(feature = "half")]
elements!(half::f16 => F16, half::bf16 => Bf16);
