//! The values of attributes, as callers give them and as kernels get them.

mod lowered;

use opdock_schema::{AttrType, Value};
use opdock_tensor::DType;

pub(crate) use lowered::{Lowered, Slots};

/// The borrowed value of an attribute.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Attr<'a> {
    /// An `int`. It is also accepted for a `float` that holds it exactly.
    Int(i64),
    /// A `float`.
    Float(f64),
    /// A `bool`.
    Bool(bool),
    /// A `string`.
    String(&'a str),
    /// An `int[]`.
    Ints(&'a [i64]),
    /// A `float[]`.
    Floats(&'a [f64]),
    /// A `bool[]`.
    Bools(&'a [bool]),
    /// A `string[]`.
    Strings(&'a [String]),
    /// A `bytes`. A `string` is also accepted for one.
    Bytes(&'a [u8]),
    /// No value, for an attribute of this type that is declared with `?`. Giving it is like giving none.
    Absent(AttrType),
}

/// A type that [`Args::attr`](crate::Args::attr) can return.
pub trait FromAttr<'a>: Sized {
    /// The value, if it has this type.
    fn from_attr(attr: Attr<'a>) -> Option<Self>;
}

macro_rules! conversions {
    ($($variant:ident: $rust:ty),+) => {
        impl Attr<'_> {
            /// The type, as a signature declares it.
            #[inline]
            pub fn ty(&self) -> AttrType {
                match self {
                    $(Self::$variant(_) => AttrType::$variant,)+
                    Self::Bytes(_) => AttrType::Bytes,
                    Self::Absent(ty) => *ty,
                }
            }
        }
        $(
            impl<'a> From<$rust> for Attr<'a> {
                #[inline]
                fn from(value: $rust) -> Self {
                    Self::$variant(value)
                }
            }

            impl<'a> FromAttr<'a> for $rust {
                fn from_attr(attr: Attr<'a>) -> Option<Self> {
                    if let Attr::$variant(value) = attr { Some(value) } else { None }
                }
            }
        )+
    };
}

conversions!(
    Int: i64, Float: f64, Bool: bool, String: &'a str,
    Ints: &'a [i64], Floats: &'a [f64], Bools: &'a [bool], Strings: &'a [String]
);

macro_rules! widenings {
    ($($variant:ident: $rust:ty),+) => {$(
        impl From<$rust> for Attr<'_> {
            #[inline]
            fn from(value: $rust) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

widenings!(Int: i32, Int: u32, Float: f32);

impl<'a, T, const N: usize> From<&'a [T; N]> for Attr<'a>
where
    &'a [T]: Into<Self>,
{
    #[inline]
    fn from(items: &'a [T; N]) -> Self {
        items.as_slice().into()
    }
}

impl<'a> From<&'a Value> for Attr<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Int(value) => Self::Int(*value),
            Value::Float(value) => Self::Float(*value),
            Value::Bool(value) => Self::Bool(*value),
            Value::String(text) => Self::String(text),
            Value::Ints(items) => Self::Ints(items),
            Value::Floats(items) => Self::Floats(items),
            Value::Bools(items) => Self::Bools(items),
            Value::Strings(items) => Self::Strings(items),
            Value::Bytes(items) => Self::Bytes(items),
            _ => unreachable!("opdock-schema is pinned to this crate's version"),
        }
    }
}

impl From<DType> for Attr<'_> {
    /// The value of an attribute that chooses a type, which is its name.
    #[inline]
    fn from(dtype: DType) -> Self {
        Self::String(dtype.name())
    }
}

impl<'a> FromAttr<'a> for DType {
    fn from_attr(attr: Attr<'a>) -> Option<Self> {
        <&str>::from_attr(attr)?.parse().ok()
    }
}

impl<'a> FromAttr<'a> for &'a [u8] {
    fn from_attr(attr: Attr<'a>) -> Option<Self> {
        if let Attr::Bytes(bytes) = attr {
            Some(bytes)
        } else {
            None
        }
    }
}

/// For an attribute that is declared with `?`.
impl<'a, T: FromAttr<'a>> FromAttr<'a> for Option<T> {
    fn from_attr(attr: Attr<'a>) -> Option<Self> {
        match attr {
            Attr::Absent(_) => Some(None),
            _ => T::from_attr(attr).map(Some),
        }
    }
}

impl Attr<'_> {
    /// A copy that borrows nothing, unless it is absent.
    pub(crate) fn to_value(self) -> Option<Value> {
        Some(match self {
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Bool(value) => Value::Bool(value),
            Self::String(text) => Value::String(text.into()),
            Self::Ints(items) => Value::Ints(items.into()),
            Self::Floats(items) => Value::Floats(items.into()),
            Self::Bools(items) => Value::Bools(items.into()),
            Self::Strings(items) => Value::Strings(items.into()),
            Self::Bytes(items) => Value::Bytes(items.into()),
            Self::Absent(_) => return None,
        })
    }
}
