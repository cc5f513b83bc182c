//! What `std` has only in a newer Rust than this crate needs.
#![allow(unsafe_code, reason = "initialises memory")]

use std::mem::MaybeUninit;
use std::ptr;

/// Tells the compiler that this branch is rare.
#[cold]
#[inline]
pub(crate) fn cold_path() {}

/// Copies `items` into `room`, which must be as long.
#[inline(always)]
pub(crate) fn write_copy<'a, T: Copy>(room: &'a mut [MaybeUninit<T>], items: &[T]) -> &'a mut [T] {
    // SAFETY: `MaybeUninit<T>` has the layout of `T`, and the copy initialises all of `room`.
    unsafe {
        room.copy_from_slice(&*(ptr::from_ref(items) as *const [MaybeUninit<T>]));
        &mut *(ptr::from_mut(room) as *mut [T])
    }
}

/// Appends an item, and gives it in its place.
#[inline(always)]
pub(crate) fn push_mut<T>(list: &mut Vec<T>, item: T) -> &mut T {
    let index = list.len();
    list.push(item);
    &mut list[index]
}
