//! Measures how much memory a closure asks for.
#![allow(
    unsafe_code,
    reason = "a global allocator is the only way to see allocations"
)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static REQUESTED: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTED.set(REQUESTED.get().wrapping_add(layout.size()));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the block from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs `parse`, and asserts that all its allocations together, freed or not, are within the bound
/// that the documentation states for `input_len` bytes.
pub fn within_bound<T>(input_len: usize, parse: impl FnOnce() -> T) -> T {
    let before = REQUESTED.get();
    let result = parse();
    let requested = REQUESTED.get().wrapping_sub(before);
    let bound = 128 * input_len + (16 << 10);
    assert!(
        requested <= bound,
        "{requested} bytes for an input of {input_len}"
    );
    result
}
