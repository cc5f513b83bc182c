//! Structs that start with their size, so that either side can be the newer one.

use core::ffi::c_void;
use core::mem::MaybeUninit;

/// A `repr(C)` struct that starts with its size and may gain fields at its end.
///
/// # Safety
///
/// The first field is a `usize`, and every bit pattern, all zeros included, is valid for every field.
pub unsafe trait Growable: Copy {}

/// Implements [`Growable`], and gives each struct an `EMPTY` and a `Default` that set only `size`.
macro_rules! growable {
    ($($name:ident),+ $(,)?) => {$(
        // SAFETY: the assertion below places `size`; the other fields of every struct in this
        // crate are integers, floats, raw pointers and nullable function pointers.
        unsafe impl $crate::Growable for $name {}
        const _: () = assert!(core::mem::offset_of!($name, size) == 0);

        impl $name {
            /// `size` set and every other field zero. End a struct literal with `..Self::EMPTY`,
            /// so that it still compiles when fields are added.
            pub const EMPTY: Self = {
                // SAFETY: all zeros is valid for a `Growable`.
                let mut empty: Self = unsafe { core::mem::zeroed() };
                empty.size = size_of::<Self>();
                empty
            };
        }

        impl Default for $name {
            fn default() -> Self {
                Self::EMPTY
            }
        }
    )+};
}

/// Copies a struct that the other side wrote, with zeros for the fields that it lacks.
///
/// # Safety
///
/// `source` is readable for a `usize`, and for as many bytes as that `usize` says.
pub unsafe fn read_sized<T: Growable>(source: *const T) -> T {
    // SAFETY: the caller vouches for the leading size.
    let declared = unsafe { source.cast::<usize>().read_unaligned() };
    // Whole words only: half a pointer is worse than none.
    let shared = declared.min(size_of::<T>()) / size_of::<usize>() * size_of::<usize>();
    let mut copy = MaybeUninit::<T>::zeroed();
    // SAFETY: `shared` exceeds neither side's size, and any bits are a valid `Growable`.
    unsafe {
        copy.as_mut_ptr()
            .cast::<u8>()
            .copy_from_nonoverlapping(source.cast(), shared);
        copy.assume_init()
    }
}

/// A constant array of tables of one type. In C, `OPDOCK_TABLES(array)` makes one.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockTables {
    /// The first table. May be null when `count` is 0.
    pub first: *const c_void,
    /// How many tables there are.
    pub count: usize,
    /// The distance between two tables, in bytes.
    pub stride: usize,
}

impl OpdockTables {
    /// Describes `tables`.
    pub const fn new<T: Growable>(tables: &'static [T]) -> Self {
        Self {
            first: tables.as_ptr().cast(),
            count: tables.len(),
            stride: size_of::<T>(),
        }
    }
}
