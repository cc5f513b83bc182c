//! Borrowed text.

use core::ffi::c_char;

/// Borrowed UTF-8 text, which need not end in NUL.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockStr {
    /// The first byte. May be null when `len` is 0.
    pub ptr: *const c_char,
    /// The length in bytes.
    pub len: usize,
}

impl OpdockStr {
    /// Points at `text`, which must outlive every use of the result.
    #[inline]
    pub const fn new(text: &str) -> Self {
        Self {
            ptr: text.as_ptr().cast(),
            len: text.len(),
        }
    }

    /// The bytes, which a careless writer may not have made UTF-8.
    ///
    /// # Safety
    ///
    /// `ptr` is null, or readable for `len` bytes that do not change during `'a`.
    #[inline]
    pub const unsafe fn as_bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { borrow_slice(self.ptr.cast(), self.len) }
    }
}

/// A slice from a C array, where null stands for an empty one.
///
/// # Safety
///
/// `first` is null, or points at `count` aligned values that do not change during `'a`.
#[inline]
pub const unsafe fn borrow_slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if first.is_null() || count == 0 {
        return &[];
    }
    // SAFETY: not null, and the caller vouches for the rest.
    unsafe { core::slice::from_raw_parts(first, count) }
}

/// A named setting.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockOption {
    /// The name.
    pub key: OpdockStr,
    /// The value.
    pub value: OpdockStr,
}
