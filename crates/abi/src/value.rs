//! The values of an op's attributes.

use core::ffi::c_void;
use core::fmt;

use crate::OpdockStr;

/// Which member of an `OpdockPayload` holds the value.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OpdockValueType(pub u32);

impl OpdockValueType {
    /// None: the call left out an attribute that is declared with `?`. Since ABI 1.1.
    pub const ABSENT: OpdockValueType = OpdockValueType(0);
    /// `integer`.
    pub const INT: OpdockValueType = OpdockValueType(1);
    /// `real`.
    pub const FLOAT: OpdockValueType = OpdockValueType(2);
    /// `integer`, which is 0 or 1.
    pub const BOOL: OpdockValueType = OpdockValueType(3);
    /// `text`.
    pub const STRING: OpdockValueType = OpdockValueType(4);
    /// `list`, of `int64_t`.
    pub const INTS: OpdockValueType = OpdockValueType(5);
    /// `list`, of `double`.
    pub const FLOATS: OpdockValueType = OpdockValueType(6);
    /// `list`, of `uint8_t` that are 0 or 1.
    pub const BOOLS: OpdockValueType = OpdockValueType(7);
    /// `list`, of `OpdockStr`.
    pub const STRINGS: OpdockValueType = OpdockValueType(8);
    /// `list`, of `uint8_t`. Since ABI 1.1.
    pub const BYTES: OpdockValueType = OpdockValueType(9);
}

/// A borrowed array.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockList {
    /// The first item. May be null when `count` is 0.
    pub items: *const c_void,
    /// How many items there are.
    pub count: usize,
}

/// The content of an `OpdockValue`.
#[repr(C)]
#[derive(Clone, Copy)]
pub union OpdockPayload {
    /// An `int` or a `bool`.
    pub integer: i64,
    /// A `float`.
    pub real: f64,
    /// A `string`.
    pub text: OpdockStr,
    /// Any list.
    pub list: OpdockList,
}

impl fmt::Debug for OpdockPayload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpdockPayload").finish_non_exhaustive()
    }
}

/// The value of an attribute.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockValue {
    /// Which member of `value` is set.
    pub tag: OpdockValueType,
    /// The content.
    pub value: OpdockPayload,
}

/// Constructors. A result points at its argument, which must outlive every use of it.
#[allow(missing_docs, reason = "each is named after its type")]
impl OpdockValue {
    #[inline]
    pub const fn int(integer: i64) -> Self {
        Self {
            tag: OpdockValueType::INT,
            value: OpdockPayload { integer },
        }
    }

    #[inline]
    pub const fn float(real: f64) -> Self {
        Self {
            tag: OpdockValueType::FLOAT,
            value: OpdockPayload { real },
        }
    }

    #[inline]
    pub const fn bool(value: bool) -> Self {
        Self {
            tag: OpdockValueType::BOOL,
            ..Self::int(value as i64)
        }
    }

    #[inline]
    pub const fn string(text: &str) -> Self {
        Self {
            tag: OpdockValueType::STRING,
            value: OpdockPayload {
                text: OpdockStr::new(text),
            },
        }
    }

    #[inline]
    pub const fn ints(items: &[i64]) -> Self {
        Self::list(OpdockValueType::INTS, items)
    }

    #[inline]
    pub const fn floats(items: &[f64]) -> Self {
        Self::list(OpdockValueType::FLOATS, items)
    }

    #[inline]
    pub const fn bools(items: &[bool]) -> Self {
        Self::list(OpdockValueType::BOOLS, items)
    }

    #[inline]
    pub const fn strings(items: &[OpdockStr]) -> Self {
        Self::list(OpdockValueType::STRINGS, items)
    }

    #[inline]
    pub const fn bytes(items: &[u8]) -> Self {
        Self::list(OpdockValueType::BYTES, items)
    }

    #[inline]
    const fn list<T>(tag: OpdockValueType, items: &[T]) -> Self {
        let list = OpdockList {
            items: items.as_ptr().cast(),
            count: items.len(),
        };
        Self {
            tag,
            value: OpdockPayload { list },
        }
    }
}

/// An attribute given by name.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockAttr {
    /// Its name in the op's signature.
    pub name: OpdockStr,
    /// Its value.
    pub value: OpdockValue,
}
