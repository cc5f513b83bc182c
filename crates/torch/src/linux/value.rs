//! The 64-bit values on a boxed kernel's stack, whose types only the op's schema tells.
//!
//! Whoever takes a value from a stack owns what it points at: a tensor's handle, a string, a list of
//! further values, or the one value of an optional.
#![allow(unsafe_code, reason = "owns what a value points at")]

use std::ptr;
use std::sync::Arc;

use super::codes::Device;
use super::cxx;
use super::tensor::Tensor;

/// What a list's handle points at.
pub(super) type List = Vec<u64>;
/// What a string's handle points at. It ends in a NUL, which is not a part of the string.
pub(super) type Text = Vec<u8>;

/// An argument that has yet to go on a stack. Until then, dropping it leaks nothing.
pub(super) enum Value {
    Plain(u64),
    Tensor(Tensor),
    Text(String),
    List(Vec<Value>),
    Some(Box<Value>),
}

impl Value {
    pub(super) const NONE: Self = Self::Plain(0);

    pub(super) fn device(Device(kind, index): Device) -> Self {
        Self::Plain(u64::from(kind as u32) << 32 | u64::from(index as u32))
    }

    pub(super) fn give(self) -> u64 {
        let address = match self {
            Self::Plain(bits) => return bits,
            Self::Tensor(tensor) => Arc::into_raw(tensor.0).expose_provenance(),
            Self::Text(text) => Box::into_raw(new_text(text.as_bytes())).expose_provenance(),
            Self::List(items) => {
                let list: List = items.into_iter().map(Self::give).collect();
                Box::into_raw(Box::new(list)).expose_provenance()
            }
            Self::Some(value) => cxx::new(value.give()).expose_provenance(),
        };
        address as u64
    }
}

pub(super) fn new_text(bytes: &[u8]) -> Box<Text> {
    Box::new([bytes, &[0]].concat())
}

fn pointer<T>(value: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(value as usize)
}

/// A type that a value on a stack can have.
pub(super) trait Take {
    /// # Safety
    ///
    /// `value` must be of this type, and the caller must own it.
    unsafe fn take(value: u64) -> Self;
}

macro_rules! plain {
    ($($ty:ty = |$value:ident| $read:expr;)+) => {$(
        impl Take for $ty {
            unsafe fn take($value: u64) -> Self {
                $read
            }
        }
    )+};
}

plain! {
    i64 = |value| value as i64;
    i32 = |value| value as i32;
    f64 = |value| f64::from_bits(value);
    bool = |value| value as u8 != 0;
    Device = |value| Device((value >> 32) as i32, value as i32);
}

impl Take for Tensor {
    unsafe fn take(value: u64) -> Self {
        assert!(value != 0, "a tensor's handle is null");
        // SAFETY: a handle is what `Arc::into_raw` gave.
        Self(unsafe { Arc::from_raw(pointer(value)) })
    }
}

impl Take for Box<[u8]> {
    unsafe fn take(value: u64) -> Self {
        assert!(value != 0, "a string's handle is null");
        // SAFETY: a handle is what `new_text` boxed.
        let mut text = *unsafe { Box::<Text>::from_raw(pointer(value)) };
        text.pop();
        text.into()
    }
}

impl<T: Take> Take for Vec<T> {
    unsafe fn take(value: u64) -> Self {
        assert!(value != 0, "a list's handle is null");
        // SAFETY: a handle is a boxed list, whose items have this type and go with it.
        unsafe {
            (Box::<List>::from_raw(pointer(value)).into_iter())
                .map(|item| T::take(item))
                .collect()
        }
    }
}

impl<T: Take> Take for Option<T> {
    unsafe fn take(value: u64) -> Self {
        // SAFETY: unless it is null, it is from `new`, and holds a value of this type that goes with it.
        (value != 0).then(|| unsafe {
            let inner = pointer::<u64>(value).read();
            cxx::delete(pointer(value));
            T::take(inner)
        })
    }
}
