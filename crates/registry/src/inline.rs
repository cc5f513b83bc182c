//! A short list on the stack.
#![allow(unsafe_code, reason = "leaves unused slots uninitialised")]

use std::mem::MaybeUninit;

/// Holds at most `N` items and counts any more. It costs nothing to make, and has no destructor,
/// so that what it borrows is free again after its last use.
pub(crate) struct Inline<T: Copy, const N: usize> {
    pushed: usize,
    items: [MaybeUninit<T>; N],
}

impl<T: Copy, const N: usize> Inline<T, N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            pushed: 0,
            items: [const { MaybeUninit::uninit() }; N],
        }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) {
        if let Some(slot) = self.items.get_mut(self.pushed) {
            slot.write(item);
        }
        self.pushed += 1;
    }

    /// How many items were pushed, including those that did not fit.
    #[inline(always)]
    pub(crate) fn pushed(&self) -> usize {
        self.pushed
    }

    /// The items, unless some did not fit.
    #[inline(always)]
    pub(crate) fn whole(&self) -> Option<&[T]> {
        (self.pushed <= N).then(|| self.as_slice())
    }

    #[inline(always)]
    pub(crate) fn as_slice(&self) -> &[T] {
        // SAFETY: `push` wrote every slot below both `pushed` and `N`.
        unsafe { std::slice::from_raw_parts(self.items.as_ptr().cast(), self.pushed.min(N)) }
    }
}
