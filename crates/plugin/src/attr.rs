//! The types in which an op receives its attributes.
#![allow(
    unsafe_code,
    reason = "reads the union member that the signature declares"
)]

use opdock_abi::{OpdockPayload, OpdockStr, borrow_slice};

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
    markers!(Int Float Bool String Ints Floats Bools Strings);
}

/// A parameter type for an attribute that is declared as `Declared`.
#[diagnostic::on_unimplemented(
    message = "the signature declares an attribute here that cannot be passed as `{Self}`",
    label = "does not match the signature",
    note = "take int as `i64`, float as `f64` or `f32`, bool as `bool`, string as `&str`, and lists as \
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
    ($($declared:ident => $($rust:ty),+: |$payload:ident| $value:expr;)+) => {$($(
        impl<'a> FromAttr<'a, types::$declared> for $rust {
            #[inline(always)]
            unsafe fn read($payload: &'a OpdockPayload) -> Option<Self> {
                // SAFETY: each reader uses the member that the ABI gives its declared type.
                unsafe { $value }
            }
        }
    )+)+};
}

readers! {
    Int => i64: |payload| Some(payload.integer);
    Int => i32, u32, u64, usize: |payload| payload.integer.try_into().ok();
    Float => f64: |payload| Some(payload.real);
    Float => f32: |payload| Some(payload.real as f32).filter(|narrow| narrow.is_finite() == payload.real.is_finite());
    Bool => bool: |payload| Some(payload.integer != 0);
    String => &'a str: |payload| str::from_utf8(payload.text.as_bytes()).ok();
    Ints => &'a [i64]: |payload| Some(items(payload));
    Floats => &'a [f64]: |payload| Some(items(payload));
    Bools => &'a [bool]: |payload| Some(items(payload));
    Strings => Vec<&'a str>: |payload| {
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
    unsafe { V::read(&(*call.call.attrs.add(index)).value) }.ok_or_else(|| {
        let ty = std::any::type_name::<V>();
        Error::new(
            Status::INVALID_ARGUMENT,
            format_args!("attribute {name} is out of range for {ty}"),
        )
    })
}
