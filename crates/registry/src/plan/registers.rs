//! The numbers that a check works on.
//!
//! A register holds a size, an element type, a constant or [`UNKNOWN`]. A pair of them holds the
//! address and the length of a group of sizes, or of a text. The letters come first, so that a
//! kernel reads them in place.
//!
//! Nothing here checks bounds, since that would be a quarter of a call. Instead, only a [`Template`]
//! makes a [`Reg`], and a plan uses its registers only with the [`Registers`] of its own template,
//! and only for what it made them for. Debug builds check the bounds.
#![allow(
    unsafe_code,
    reason = "indexes registers that the plan is known to have"
)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::num::NonZeroU16;
use std::ops::Range;
use std::{ptr, slice};

use opdock_tensor::MAX_RANK;

use crate::attr::Lowered;
use crate::newer_std::{cold_path, write_copy};

/// What a register holds until an argument gives it a value.
pub(crate) const UNKNOWN: i64 = i64::MIN;

/// How many registers every call copies, which is all that most signatures have.
const FIRST: usize = 12;

/// How many registers a call has room for on the stack.
const INLINE: usize = 192;

/// The index of a register, plus one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Reg(NonZeroU16);

impl Reg {
    /// Fills a slot that is never read. Every call has this register.
    pub(super) const UNUSED: Self = Self(NonZeroU16::MIN);
}

/// The registers of a plan as they are before a call.
#[repr(C)]
pub(super) struct Template {
    used: u16,
    first: [i64; FIRST],
    rest: Vec<i64>,
}

impl Template {
    pub(super) fn new() -> Self {
        Self {
            used: 0,
            first: [UNKNOWN; FIRST],
            rest: Vec::new(),
        }
    }

    /// A new register. The limits on a signature keep their number far below `u16::MAX`.
    pub(super) fn add(&mut self, value: i64) -> Reg {
        match self.first.get_mut(usize::from(self.used)) {
            Some(slot) => *slot = value,
            None => self.rest.push(value),
        }
        self.used += 1;
        Reg(NonZeroU16::new(self.used).expect("the count did not wrap"))
    }

    /// The first of `count` new registers in a row, all unknown.
    pub(super) fn add_unknown(&mut self, count: usize) -> Reg {
        let first = self.add(UNKNOWN);
        (1..count).for_each(|_| _ = self.add(UNKNOWN));
        first
    }

    /// A new pair for an attribute. What `value` borrows must outlive the plan.
    pub(super) fn add_attr(&mut self, value: Lowered<'_>) -> Reg {
        let [first, second] = if value.is_absent() {
            [UNKNOWN; 2]
        } else {
            value.words()
        };
        (self.add(first), self.add(second)).0
    }

    /// How many registers there are so far.
    pub(super) fn used(&self) -> u16 {
        self.used
    }

    /// The value before a call.
    pub(super) fn get(&self, reg: Reg) -> i64 {
        let index = usize::from(reg.0.get() - 1);
        index
            .checked_sub(FIRST)
            .map_or_else(|| self.first[index], |index| self.rest[index])
    }

    pub(super) fn letter(&self, index: usize) -> Reg {
        assert!(index < self.used.into());
        Reg(NonZeroU16::MIN.saturating_add(index as u16))
    }

    #[inline(always)]
    pub(super) fn load<'a>(&'a self, storage: &'a mut Storage) -> Registers<'a> {
        let first = if usize::from(self.used) <= FIRST {
            write_copy(&mut storage.inline[..FIRST], &self.first).as_mut_ptr()
        } else {
            self.load_many(storage)
        };
        Registers {
            first,
            #[cfg(debug_assertions)]
            len: self.used.into(),
            borrow: PhantomData,
        }
    }

    #[inline(never)]
    fn load_many(&self, storage: &mut Storage) -> *mut i64 {
        let Some(room) = storage.inline.get_mut(..self.used.into()) else {
            return storage
                .spilled
                .insert([&self.first[..], &self.rest].concat().into())
                .as_mut_ptr();
        };
        write_copy(&mut room[..FIRST], &self.first);
        write_copy(&mut room[FIRST..], &self.rest);
        room.as_mut_ptr().cast()
    }
}

#[inline(always)]
fn pair<T>(items: &[T]) -> [i64; 2] {
    [
        items.as_ptr().expose_provenance() as i64,
        items.len() as i64,
    ]
}

/// Room for one call's registers. Only a signature far larger than any real op's needs the heap.
pub(crate) struct Storage {
    inline: [MaybeUninit<i64>; INLINE],
    spilled: Option<Box<[i64]>>,
}

impl Storage {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            inline: [const { MaybeUninit::uninit() }; INLINE],
            spilled: None,
        }
    }
}

/// One call's registers. Like a `&[Cell<i64>]`, but a pair may point at what lives for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Registers<'a> {
    first: *mut i64,
    #[cfg(debug_assertions)]
    len: usize,
    borrow: PhantomData<&'a ()>,
}

impl<'a> Registers<'a> {
    /// The letters, for a foreign kernel.
    #[inline(always)]
    pub(crate) fn as_ptr(self) -> *const i64 {
        self.first
    }

    #[inline(always)]
    fn at(self, reg: Reg, offset: usize) -> *mut i64 {
        let index = usize::from(reg.0.get()) - 1 + offset;
        #[cfg(debug_assertions)]
        assert!(index < self.len);
        self.first.wrapping_add(index)
    }

    #[inline(always)]
    pub(super) fn get(self, reg: Reg) -> i64 {
        // SAFETY: `load` initialised every register of the template that made `reg`.
        unsafe { *self.at(reg, 0) }
    }

    /// Gives a single register `value`, or says whether that is the one that it has.
    #[inline(always)]
    pub(super) fn unify(self, reg: Reg, value: i64) -> bool {
        let held = self.get(reg);
        if held != value {
            if held != UNKNOWN {
                cold_path();
                return false;
            }
            // SAFETY: as in `get`, and nothing borrows a single register.
            unsafe { *self.at(reg, 0) = value };
        }
        true
    }

    /// Makes the registers with these indexes unknown again.
    pub(super) fn forget(self, indexes: Range<u16>) {
        for reg in indexes.map(|index| Reg(NonZeroU16::MIN.saturating_add(index))) {
            // SAFETY: the template counted them, and an unknown pair is never followed.
            unsafe { *self.at(reg, 0) = UNKNOWN };
        }
    }

    #[inline(always)]
    fn set_pair(self, reg: Reg, words: [i64; 2]) {
        // SAFETY: `reg` is the first of two registers.
        unsafe { self.at(reg, 1).sub(1).cast::<[i64; 2]>().write(words) };
    }

    /// Fills the pair of an attribute with a value of its declared type, unless that is the one
    /// number which stands for "unknown".
    #[inline(always)]
    pub(super) fn set_attr(self, reg: Reg, value: Lowered<'a>) -> bool {
        let words = value.words();
        self.set_pair(reg, words);
        words[0] != UNKNOWN
    }

    pub(super) fn clear_attr(self, reg: Reg) {
        self.set_pair(reg, [UNKNOWN; 2]);
    }

    /// # Safety
    ///
    /// `reg` must be a pair that is unknown or holds a slice of `T`.
    #[inline(always)]
    unsafe fn slice<T>(self, reg: Reg) -> Option<&'a [T]> {
        let address = Some(self.get(reg)).filter(|&address| address != UNKNOWN)?;
        // SAFETY: it is the address of a reference. Saying so saves testing the result for `None`.
        unsafe { std::hint::assert_unchecked(address != 0) };
        // SAFETY: `pair` stored both words, of a slice that lives for `'a` or as long as the plan.
        Some(unsafe {
            slice::from_raw_parts(
                ptr::with_exposed_provenance(address as usize),
                *self.at(reg, 1) as usize,
            )
        })
    }

    #[inline(always)]
    pub(super) fn group(self, reg: Reg) -> Option<&'a [i64]> {
        // SAFETY: the pair of a group gets only sizes and `int[]` values.
        unsafe { self.slice(reg) }
    }

    pub(super) fn text(self, reg: Reg) -> Option<&'a [u8]> {
        // SAFETY: the pair of a text gets only strings.
        unsafe { self.slice(reg) }
    }

    /// [`Self::unify`] for a group.
    #[inline(always)]
    pub(super) fn unify_group(self, reg: Reg, sizes: &'a [i64]) -> bool {
        match self.group(reg) {
            // `==` would call `memcmp`, which costs more than the two or three sizes.
            Some(held) => held.len() == sizes.len() && held.iter().zip(sizes).all(|(a, b)| a == b),
            None => {
                self.set_pair(reg, pair(sizes));
                true
            }
        }
    }

    /// Broadcasts the group `reg` with `sizes`. `buffer` is the first of `MAX_RANK` registers that
    /// hold the result, and no slice of that group may be in use.
    pub(super) fn widen(self, reg: Reg, sizes: &[i64], buffer: Reg) -> bool {
        let held = self.group(reg).unwrap_or_default();
        let mut widest = [1; MAX_RANK];
        for part in [held, sizes] {
            for (widest, &size) in widest.iter_mut().rev().zip(part.iter().rev()) {
                if *widest != size && *widest != 1 && size != 1 {
                    return false;
                }
                *widest = if size == 1 { *widest } else { size };
            }
        }
        let Some(unused) = MAX_RANK.checked_sub(held.len().max(sizes.len())) else {
            return false;
        };
        let first = self.at(buffer, MAX_RANK - 1).wrapping_sub(MAX_RANK - 1);
        // SAFETY: the buffer has that many registers, and `held` is no longer used.
        unsafe { first.cast::<[i64; MAX_RANK]>().write(widest) };
        let address = first.wrapping_add(unused).expose_provenance();
        self.set_pair(reg, [address as i64, (MAX_RANK - unused) as i64]);
        true
    }
}
