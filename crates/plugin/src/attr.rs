//! The types in which an op receives its attributes.
#![allow(
    unsafe_code,
    reason = "reads the union member that the signature declares"
)]

use opdock_abi::{OpdockPayload, OpdockStr, OpdockValue, OpdockValueType, borrow_slice};
use opdock_tensor::DType;

use crate::{Context, Error, Result, Status};

/// Stand-ins for the types that a signature can declare.
pub mod types {
    macro_rules! markers {
        ($($name:ident)+) => {$(
            #[doc = stringify!($name)]
            #[derive(Debug)]
            pub enum $name {}
        )+};
    }
    markers!(Int Float Bool String Ints Floats Bools Strings Bytes);
}

/// A type that [`Arguments::attr`](crate::Arguments::attr) can return.
pub trait AttrValue<'a>: Sized {
    /// `None` when the value has another type, or is out of this type's range.
    ///
    /// # Safety
    ///
    /// `value` must hold what its tag says, with text or items that are valid for `'a`.
    #[doc(hidden)]
    unsafe fn from_value(value: &'a OpdockValue) -> Option<Self>;
}

impl<'a, V: AttrValue<'a>> AttrValue<'a> for Option<V> {
    unsafe fn from_value(value: &'a OpdockValue) -> Option<Self> {
        match value.tag {
            OpdockValueType::ABSENT => Some(None),
            // SAFETY: the same contract.
            _ => unsafe { V::from_value(value) }.map(Some),
        }
    }
}

/// A parameter type for an attribute that is declared as `Declared`.
#[diagnostic::on_unimplemented(
    message = "the signature declares an attribute here that cannot be passed as `{Self}`",
    label = "does not match the signature",
    note = "take int as `i64`, float as `f64` or `f32`, bool as `bool`, string as `&str`, bytes as `&[u8]`, and lists as \
            `&[i64]`, `&[f64]`, `&[bool]` or `Vec<&str>`"
)]
pub trait FromAttr<'a, Declared>: Sized {
    /// `None` when the value is out of this type's range.
    ///
    /// # Safety
    ///
    /// `payload` holds a `Declared`, whose text or items are valid for `'a`.
    unsafe fn read(payload: &'a OpdockPayload) -> Option<Self>;
}

macro_rules! readers {
    ($($declared:ident $tag:ident => $($rust:ty),+: |$payload:ident| $value:expr;)+) => {$($(
        impl<'a> FromAttr<'a, types::$declared> for $rust {
            #[inline(always)]
            unsafe fn read($payload: &'a OpdockPayload) -> Option<Self> {
                // SAFETY: each reader uses the member that the ABI gives its declared type.
                unsafe { $value }
            }
        }

        impl<'a> AttrValue<'a> for $rust {
            unsafe fn from_value(value: &'a OpdockValue) -> Option<Self> {
                // SAFETY: the tag says that it holds this type.
                (value.tag == OpdockValueType::$tag).then(|| unsafe { FromAttr::<types::$declared>::read(&value.value) })?
            }
        }
    )+)+};
}

readers! {
    Int INT => i64: |payload| Some(payload.integer);
    Int INT => i32, u32, u64, usize: |payload| payload.integer.try_into().ok();
    Float FLOAT => f64: |payload| Some(payload.real);
    Float FLOAT => f32: |payload| Some(payload.real as f32).filter(|narrow| narrow.is_finite() == payload.real.is_finite());
    Bool BOOL => bool: |payload| Some(payload.integer != 0);
    String STRING => DType: |payload| str::from_utf8(payload.text.as_bytes()).ok()?.parse().ok();
    Bytes BYTES => &'a [u8]: |payload| Some(items(payload));
    String STRING => &'a str: |payload| str::from_utf8(payload.text.as_bytes()).ok();
    Ints INTS => &'a [i64]: |payload| Some(items(payload));
    Floats FLOATS => &'a [f64]: |payload| Some(items(payload));
    Bools BOOLS => &'a [bool]: |payload| Some(items(payload));
    Strings STRINGS => Vec<&'a str>: |payload| {
        items::<OpdockStr>(payload).iter().map(|text| str::from_utf8(text.as_bytes()).ok()).collect()
    };
}

/// # Safety
///
/// `payload` holds a list of `T`.
unsafe fn items<T>(payload: &OpdockPayload) -> &[T] {
    // SAFETY: the caller's promise.
    unsafe { borrow_slice(payload.list.items.cast(), payload.list.count) }
}

/// # Safety
///
/// The signature has an attribute of type `Declared` at `index`.
#[inline(always)]
pub unsafe fn attr<'a, Declared, V: FromAttr<'a, Declared>>(
    call: &'a Context<'_>,
    index: usize,
    name: &str,
) -> Result<V> {
    // SAFETY: the host passes every attribute of the signature, with its declared type.
    unsafe { V::read(&call.attr(index).value) }.ok_or_else(|| {
        let ty = std::any::type_name::<V>();
        Error::new(
            Status::INVALID_ARGUMENT,
            format_args!("attribute {name} is out of range for {ty}"),
        )
    })
}

/// [`attr`] for one that is declared with `?`.
///
/// # Safety
///
/// As for [`attr`], but the value may be absent.
#[inline(always)]
pub unsafe fn optional_attr<'a, Declared, V: FromAttr<'a, Declared>>(
    call: &'a Context<'_>,
    index: usize,
    name: &str,
) -> Result<Option<V>> {
    // SAFETY: the caller's promise.
    unsafe {
        (call.attr(index).tag != OpdockValueType::ABSENT)
            .then(|| attr(call, index, name))
            .transpose()
    }
}
