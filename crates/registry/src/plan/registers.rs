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
use std::sync::atomic::{Ordering, compiler_fence};
use std::{ptr, slice};

use opdock_tensor::MAX_RANK;

use super::Rule;
use crate::attr::Attr;

/// What a register holds until an argument gives it a value.
pub(crate) const UNKNOWN: i64 = i64::MIN;

/// Registers are copied this many at a time.
type Row = [i64; 8];

/// The index of a register, plus one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Reg(NonZeroU16);

/// The registers of a plan as they are before a call.
#[derive(Default)]
pub(super) struct Template {
    rows: Vec<Row>,
    used: u16,
}

impl Template {
    /// A new register. The limits on a signature keep their number far below `u16::MAX`.
    pub(super) fn add(&mut self, value: i64) -> Reg {
        let index = usize::from(self.used);
        if index == self.rows.as_flattened().len() {
            self.rows.reserve_exact(1 + self.rows.len() / 4);
            self.rows.push([UNKNOWN; _]);
        }
        self.rows.as_flattened_mut()[index] = value;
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
    pub(super) fn add_attr(&mut self, value: Option<Attr<'_>>) -> Reg {
        let [first, second] = value.map_or([UNKNOWN; 2], words);
        (self.add(first), self.add(second)).0
    }

    /// How many registers there are so far.
    pub(super) fn used(&self) -> u16 {
        self.used
    }

    /// The value before a call.
    pub(super) fn get(&self, reg: Reg) -> i64 {
        self.rows.as_flattened()[usize::from(reg.0.get() - 1)]
    }

    pub(super) fn letter(&self, index: usize) -> Reg {
        assert!(index < self.used.into());
        Reg(NonZeroU16::MIN.saturating_add(index as u16))
    }

    #[inline(always)]
    pub(super) fn load<'a>(&'a self, storage: &'a mut Storage) -> Registers<'a> {
        let first = match storage.inline.get_mut(..self.rows.len()) {
            Some(rows) => {
                for (row, initial) in rows.iter_mut().zip(&self.rows) {
                    row.write(*initial);
                    // This keeps the loop from becoming a call of `memcpy`, for a row or two.
                    compiler_fence(Ordering::SeqCst);
                }
                rows.as_mut_ptr().cast()
            }
            None => {
                std::hint::cold_path();
                storage.spilled.clone_from(&self.rows);
                storage.spilled.as_mut_ptr().cast()
            }
        };
        Registers {
            first,
            template: self,
            borrow: PhantomData,
        }
    }
}

/// What the pair of an attribute holds.
#[inline(always)]
fn words(value: Attr<'_>) -> [i64; 2] {
    match value {
        Attr::Int(number) => [number, 0],
        Attr::Bool(flag) => [flag.into(), 0],
        Attr::Ints(sizes) => pair(sizes),
        Attr::String(text) => pair(text.as_bytes()),
        _ => [UNKNOWN; 2],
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
    inline: [MaybeUninit<Row>; 24],
    spilled: Vec<Row>,
}

impl Storage {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            inline: [const { MaybeUninit::uninit() }; _],
            spilled: Vec::new(),
        }
    }
}

/// One call's registers. Like a `&[Cell<i64>]`, but a pair may point at what lives for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Registers<'a> {
    first: *mut i64,
    template: &'a Template,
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
        debug_assert!(index < self.template.used.into());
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
                std::hint::cold_path();
                return false;
            }
            // SAFETY: as in `get`, and nothing borrows a single register.
            unsafe { *self.at(reg, 0) = value };
        }
        true
    }

    /// Makes the registers with these indexes unknown again.
    pub(super) fn forget(self, indexes: Range<u16>) {
        assert!(indexes.end <= self.template.used);
        // SAFETY: they are in bounds, and an unknown pair is never followed.
        indexes.for_each(|index| unsafe { *self.first.add(index.into()) = UNKNOWN });
    }

    #[inline(always)]
    fn set_pair(self, reg: Reg, words: [i64; 2]) {
        // SAFETY: `reg` is the first of two registers.
        unsafe { self.at(reg, 1).sub(1).cast::<[i64; 2]>().write(words) };
    }

    /// Fills the pair of an attribute, with a value of its declared type or an absent one.
    #[inline(always)]
    pub(super) fn set_attr(self, reg: Reg, value: Attr<'a>) {
        self.set_pair(reg, words(value));
    }

    /// # Safety
    ///
    /// `reg` must be a pair that is unknown or holds a slice of `T`.
    #[inline(always)]
    unsafe fn slice<T>(self, reg: Reg) -> Option<&'a [T]> {
        let address = Some(self.get(reg)).filter(|&address| address != UNKNOWN)?;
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

    /// Unifies each dimension of a tensor whose class `rule` allows. `dims` is that of its plan.
    #[inline(always)]
    pub(super) fn unify_shape(self, rule: &Rule, dims: &[Reg], shape: &'a [usize]) -> bool {
        let (front, back) = (usize::from(rule.front), usize::from(rule.back));
        debug_assert!(
            front + back <= shape.len() && usize::from(rule.first) + front + back <= dims.len()
        );
        let (dims, sizes) = (
            dims.as_ptr().wrapping_add(rule.first.into()),
            shape.as_ptr().cast::<i64>(),
        );
        // SAFETY: the rule has `front + back` registers in `dims`, and forbids any lower rank. Each
        // size of a tensor fits an `i64`.
        unsafe {
            if !(0..front).all(|axis| self.unify(*dims.add(axis), *sizes.add(axis))) {
                return false;
            }
            let Some(group) = rule.group else {
                return true;
            };
            let open = shape.len() - front - back;
            self.unify_group(group, slice::from_raw_parts(sizes.add(front), open))
                && (front..front + back)
                    .all(|axis| self.unify(*dims.add(axis), *sizes.add(axis + open)))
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
