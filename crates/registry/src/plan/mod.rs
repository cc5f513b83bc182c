//! A signature compiled into the check that every call of a kernel goes through.
//!
//! Each size, group and type variable has a [register](registers). A call first stores its attributes,
//! then compares each tensor with its [`Rule`], which fills the registers that are still unknown, and
//! then runs the [steps](steps) for arithmetic and constraints. The check only says where it
//! stopped. [`explain`] finds the words afterwards, so a call that fits pays nothing for them.

mod arithmetic;
mod attrs;
mod compile;
mod explain;
mod registers;
mod rules;
mod steps;

use std::ops::Range;

use opdock_schema::{Element, ElementType, Signature, TensorParam};
use opdock_tensor::{DType, TensorRef};

pub(crate) use attrs::{Given, Setting, Values};
pub(crate) use compile::Plans;
pub(crate) use explain::Facts;
pub(crate) use registers::{Registers, Storage, UNKNOWN};

use self::arithmetic::Note;
use self::attrs::AttrRules;
use self::registers::{Reg, Template};
use self::rules::{Rule, Rules, TO_PREPARE, TO_RUN};
use self::steps::{Cause, Step};
use crate::inline::Inline;
use crate::lists;

/// A tensor, or `None`, at each *place* of a signature: its inputs and then its outputs.
pub(crate) type Placed<'a> = &'a [Option<&'a TensorRef>];

/// The sizes of an output. A group may make them more than any tensor has.
pub(crate) type Sizes = Inline<usize, { 2 * opdock_tensor::MAX_RANK }>;

pub(crate) struct Plan {
    /// One for each place. That of a list is for the tensor that holds its items.
    rules: Rules,
    steps: Box<[Step]>,
    attrs: AttrRules,
    pub(crate) places: Places,
    template: Template,
    lists: Box<[List]>,
    notes: Box<[Note]>,
    letters: Box<[Letter]>,
    /// The defaults and the texts in the template point into it. Ops that differ only in their names
    /// share a plan, so the name here may be another op's.
    pub(crate) signature: Signature,
}

/// Sets of places, with a bit for each.
#[derive(Default)]
pub(crate) struct Places {
    pub(crate) outputs: u32,
    pub(crate) scratch: u32,
    pub(crate) written: u32,
    pub(crate) inputs: u32,
    pub(crate) optional: u32,
    pub(crate) consts: u32,
    pub(crate) lists: u32,
    pub(crate) dynamic: u32,
    /// The outputs whose type is `?`.
    pub(crate) untyped: u32,
    /// Those that are `host` or `host?`.
    pub(crate) on_host: u32,
    /// The single tensors that are not scratch, and hold neither `bool` nor `str`.
    pub(crate) plain: u32,
}

struct Letter {
    name: Box<str>,
    /// Whether a `const` input has it.
    is_const: bool,
}

struct List {
    place: usize,
    /// The one rule for each item.
    item: Rules,
    /// The registers of `_`, `..` and `?`, which each item fills anew.
    own: Range<u16>,
}

/// What the check reads besides the attributes.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub(crate) tensors: Placed<'a>,
    /// The outputs that were not supplied and will be made.
    pub(crate) to_make: u32,
    /// Whether only the `const` arguments are there. What depends on others is then not checked.
    pub(crate) preparing: bool,
}

/// Where the check stopped.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// The tensor does not fit its rule, or a required one is absent.
    Tensor {
        place: usize,
        item: Option<usize>,
    },
    Step {
        index: usize,
        cause: Cause,
    },
    /// The value of an attribute that chooses a type is absent, or is no choice.
    TypeAttr {
        index: usize,
        reg: Reg,
    },
    Attrs,
}

impl Plan {
    /// The number of places.
    #[inline(always)]
    pub(crate) fn arity(&self) -> usize {
        self.rules.len()
    }

    #[inline(always)]
    pub(crate) fn attr_count(&self) -> usize {
        self.attrs.rules.len()
    }

    /// Registers in their state before a call.
    #[inline(always)]
    pub(crate) fn registers<'a>(&'a self, storage: &'a mut Storage) -> Registers<'a> {
        self.template.load(storage)
    }

    /// Checks a call, and fills `values` and `registers`, which must be this plan's own.
    #[inline(always)]
    pub(crate) fn check<'a>(
        &'a self,
        call: Arguments<'a>,
        given: &Given<'a>,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> Result<(), Fault> {
        if !self.attrs.resolve(given, call.preparing, values, registers) {
            return Err(Fault::Attrs);
        }
        let purpose = if call.preparing { TO_PREPARE } else { TO_RUN };
        if let Some(place) = self.rules.first_misfit(call.tensors, registers, purpose) {
            return Err(Fault::Tensor { place, item: None });
        }
        if self.steps.is_empty() {
            return Ok(());
        }
        // A copy, or every call would have to keep it in memory.
        self.run_steps(&Arguments { ..call }, values, registers)
    }

    fn check_lists<'a>(&self, tensors: Placed<'a>, registers: Registers<'a>) -> Result<(), Fault> {
        for list in &self.lists {
            let place = list.place;
            for (index, item) in lists::items(&self.places, tensors, place).enumerate() {
                registers.forget(list.own.clone());
                if list
                    .item
                    .first_misfit(&[Some(item)], registers, TO_RUN)
                    .is_some()
                {
                    return Err(Fault::Tensor {
                        place,
                        item: Some(index),
                    });
                }
            }
        }
        Ok(())
    }

    /// The rule for the tensor at `place`, or for each item if that is a list.
    #[inline(always)]
    fn rule(&self, place: usize) -> &Rule {
        match self.lists.iter().find(|list| list.place == place) {
            Some(list) => list.item.get(0),
            None => self.rules.get(place),
        }
    }

    /// The element type of an output after the check, unless only an absent input has it.
    #[inline(always)]
    pub(crate) fn dtype(&self, place: usize, registers: Registers<'_>) -> Option<DType> {
        let rule = self.rule(place);
        dtype_in(rule.ty.map_or_else(
            || (!rule.forbidden).trailing_zeros().into(),
            |ty| registers.get(ty),
        ))
    }

    /// The shape of an output without a `?` after the check, unless a size is negative or unknown.
    #[inline(always)]
    pub(crate) fn shape(
        &self,
        place: usize,
        registers: Registers<'_>,
        sizes: &mut Sizes,
    ) -> Option<()> {
        let rule = self.rule(place);
        let (front, back) = rule.dims();
        let mut push = |size: i64| usize::try_from(size).ok().map(|size| sizes.push(size));
        front.iter().try_for_each(|&reg| push(registers.get(reg)))?;
        if let Some(group) = rule.group {
            registers
                .group(group)?
                .iter()
                .try_for_each(|&size| push(size))?;
        }
        back.iter().try_for_each(|&reg| push(registers.get(reg)))
    }

    /// The length of the output list at `place` after the check.
    pub(crate) fn list_len(&self, place: usize, registers: Registers<'_>) -> i64 {
        registers.get(self.rules.get(place).dims().0[0])
    }

    /// The value of each letter after the check.
    pub(crate) fn letters(&self, registers: Registers<'_>) -> impl Iterator<Item = i64> {
        (0..self.letters.len()).map(move |index| registers.get(self.template.letter(index)))
    }

    /// The value of each letter for `prepare`, which knows only those of the `const` inputs. A call
    /// that prepares for itself has others too, and a kernel must not come to rely on them.
    pub(crate) fn const_letters(&self, registers: Registers<'_>) -> impl Iterator<Item = i64> {
        (self.letters.iter().zip(self.letters(registers)))
            .map(|(letter, value)| if letter.is_const { value } else { UNKNOWN })
    }

    /// The value of a letter after the check, unless no argument gave it.
    pub(crate) fn letter(
        &self,
        name: &str,
        registers: Registers<'_>,
        preparing: bool,
    ) -> Option<usize> {
        let is_it = |letter: &Letter| *letter.name == *name && (letter.is_const || !preparing);
        let index = self.letters.iter().position(is_it)?;
        registers.get(self.template.letter(index)).try_into().ok()
    }
}

/// The parameter at each place.
pub(crate) fn params(signature: &Signature) -> impl Iterator<Item = &TensorParam> + Clone {
    signature.inputs().iter().chain(signature.outputs())
}

pub(crate) fn param(signature: &Signature, place: usize) -> &TensorParam {
    let inputs = signature.inputs();
    inputs
        .get(place)
        .unwrap_or_else(|| &signature.outputs()[place - inputs.len()])
}

/// The element types that `element` may be.
pub(crate) fn choices(signature: &Signature, element: Element) -> impl Iterator<Item = DType> {
    let (fixed, listed) = match element {
        Element::Fixed(fixed) => (Some(fixed), &[][..]),
        Element::Var(var) => (None, signature.type_vars()[var].choices()),
        // Every type but `str`, which is the last.
        _ => (None, &ElementType::ALL[..ElementType::Str as usize]),
    };
    fixed.into_iter().chain(listed.iter().copied()).map(dtype)
}

/// The two crates list their types in one order, which a test holds them to.
fn dtype(element: ElementType) -> DType {
    DType::ALL[element as usize]
}

/// The type that a register holds.
#[inline]
fn dtype_in(value: i64) -> Option<DType> {
    DType::ALL.get(usize::try_from(value).ok()?).copied()
}

#[cfg(test)]
mod tests {
    #[test]
    fn signatures_and_tensors_have_the_same_types_in_the_same_order() {
        let names = super::ElementType::ALL
            .iter()
            .map(|&ty| (ty.name(), super::dtype(ty)));
        assert!(names.eq(super::DType::ALL.iter().map(|&dtype| (dtype.name(), dtype))));
        assert_eq!(super::DType::ALL.last(), Some(&super::DType::Str));
    }
}
