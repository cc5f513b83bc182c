//! The part of a check that follows the tensors: arithmetic, broadcasting and constraints.
//!
//! A step unifies its result with a register, so the same step solves for a size, checks one that
//! a tensor has, or works out an output's. One with an unknown operand does nothing.

use opdock_schema::Operator;

use super::attrs::Values;
use super::registers::{Reg, Registers, UNKNOWN};
use super::{Arguments, Fault, Plan, dtype_in};

#[derive(Clone, Copy)]
pub(super) enum Step {
    Compute {
        operator: Operator,
        to: Reg,
        a: Reg,
        b: Reg,
    },
    /// `to` is the whole number, at least 0, for which `factor * to` is `product`.
    Solve {
        to: Reg,
        product: Reg,
        factor: Reg,
        /// Whether a later step can give `to` if the factor is 0.
        has_successor: bool,
    },
    /// Goes on at `target` if `a` and `b` compare in one of the ways in `when`.
    Jump {
        when: u8,
        a: Reg,
        b: Reg,
        target: u16,
    },
    Fail,
    Ask {
        question: Question,
        to: Reg,
    },
    Lists,
    ChooseType {
        attr: u8,
        var: Reg,
    },
    Widen {
        to: Reg,
        part: Reg,
        buffer: Reg,
    },
    /// The group `to` is the broadcast `from` of its parts.
    SameGroup {
        to: Reg,
        from: Reg,
        /// Whether an argument gives the whole group.
        is_given: bool,
        /// Whether every part is in a `const` input.
        is_const: bool,
    },
}

/// The bits of a jump's `when`.
pub(super) const LESS: u8 = 1;
pub(super) const EQUAL: u8 = 2;
pub(super) const GREATER: u8 = 4;
pub(super) const UNSURE: u8 = 8;

#[derive(Clone, Copy)]
pub(super) enum Question {
    Index(Reg, i8),
    Prod(Reg),
    Rank(Reg),
    Bits(Reg),
    Stride(u8, i8),
    HasTensor(u8),
    HasAttr(u8),
    SameText(Reg, Reg),
}

/// Why a step failed.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    /// The result is this, and its register has another value.
    Differs(i64),
    Overflow,
    ByZero,
    NoWholeNumber,
    NoSuchAxis,
    False,
}

impl Plan {
    #[inline(never)]
    pub(super) fn run_steps<'a>(
        &'a self,
        call: &Arguments<'a>,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> Result<(), Fault> {
        let mut next = 0;
        while let Some(step) = self.steps.get(next) {
            let index = next;
            next += 1;
            let (to, result) = match *step {
                Step::Compute { operator, to, a, b } => {
                    match (registers.get(a), registers.get(b)) {
                        (UNKNOWN, _) | (_, UNKNOWN) => continue,
                        (a, b) => (to, compute(operator, a, b)),
                    }
                }
                Step::Solve {
                    to,
                    product,
                    factor,
                    has_successor,
                } => match (registers.get(product), registers.get(factor)) {
                    (UNKNOWN, _) | (_, UNKNOWN) => continue,
                    (0, 0) if has_successor || registers.get(to) != UNKNOWN => continue,
                    (product, factor) => (to, solve(product, factor)),
                },
                Step::Jump { when, a, b, target } => {
                    let found = match (registers.get(a), registers.get(b)) {
                        (UNKNOWN, _) | (_, UNKNOWN) => UNSURE,
                        (a, b) => 1 << (u8::from(a >= b) + u8::from(a > b)),
                    };
                    if found & when != 0 {
                        next = target.into();
                    }
                    continue;
                }
                Step::Ask { question, to } => match self.ask(question, call, values, registers) {
                    Some(result) => (to, result),
                    None => continue,
                },
                _ => {
                    self.run_large_step(index, call, values, registers)?;
                    continue;
                }
            };
            match result {
                Ok(value) if registers.unify(to, value) => {}
                Ok(value) => {
                    return Err(Fault::Step {
                        index,
                        cause: Cause::Differs(value),
                    });
                }
                Err(cause) => return Err(Fault::Step { index, cause }),
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn run_large_step<'a>(
        &'a self,
        index: usize,
        call: &Arguments<'a>,
        values: &mut Values<'a>,
        registers: Registers<'a>,
    ) -> Result<(), Fault> {
        let holds = match self.steps[index] {
            Step::Lists => return self.check_lists(call.tensors, registers),
            Step::ChooseType { attr, .. }
                if call.preparing && self.attrs.consts >> attr & 1 == 0 =>
            {
                true
            }
            Step::ChooseType { attr, var } => {
                return self.attrs.choose_type(attr.into(), var, values, registers);
            }
            Step::Widen { to, part, buffer } => registers
                .group(part)
                .is_none_or(|part| registers.widen(to, part, buffer)),
            Step::SameGroup {
                to,
                from,
                is_given,
                is_const,
            } => {
                // While preparing, an argument of the later calls may still widen the group.
                let is_whole = if is_given {
                    registers.group(to).is_some()
                } else {
                    is_const
                };
                let from = registers
                    .group(from)
                    .filter(|_| is_whole || !call.preparing);
                from.is_none_or(|from| registers.unify_group(to, from))
            }
            _ => false,
        };
        holds.then_some(()).ok_or(Fault::Step {
            index,
            cause: Cause::False,
        })
    }

    /// `None` if the call does not say.
    #[inline(never)]
    fn ask(
        &self,
        question: Question,
        call: &Arguments<'_>,
        values: &Values<'_>,
        registers: Registers<'_>,
    ) -> Option<Result<i64, Cause>> {
        Some(Ok(match question {
            Question::Index(group, axis) => {
                let sizes = registers.group(group)?;
                let size = position(axis, sizes.len()).map(|axis| sizes[axis]);
                return Some(size.and_then(|size| in_range(Some(size))));
            }
            Question::Prod(group) => {
                let sizes = registers.group(group)?;
                return Some(in_range(
                    sizes
                        .iter()
                        .try_fold(1i64, |all, &size| all.checked_mul(size)),
                ));
            }
            Question::Rank(group) => registers.group(group)?.len() as i64,
            Question::Bits(var) => dtype_in(registers.get(var))?.bits() as i64,
            Question::Stride(place, axis) => {
                let mut sizes = super::Sizes::new();
                let (shape, strides) = match call.tensors[usize::from(place)] {
                    Some(tensor) => (tensor.shape(), tensor.strides()),
                    // The host will make it row-major, and that must meet the constraint too.
                    None if call.to_make >> place & 1 != 0 => {
                        self.shape(place.into(), registers, &mut sizes)?;
                        (sizes.as_slice(), None)
                    }
                    None => return None,
                };
                match (position(axis, shape.len()), strides) {
                    (Err(cause), _) => return Some(Err(cause)),
                    // No step is ever taken along such an axis, so frameworks give it any stride.
                    (Ok(axis), _) if shape[axis] == 1 || shape.contains(&0) => return None,
                    (Ok(axis), Some(strides)) => strides[axis],
                    (Ok(axis), None) => {
                        let mut inner = shape[axis + 1..].iter();
                        let step = inner.try_fold(1i64, |all, &size| all.checked_mul(size as i64));
                        return Some(in_range(step));
                    }
                }
            }
            Question::HasTensor(place)
                if call.preparing && self.places.consts >> place & 1 == 0 =>
            {
                return None;
            }
            Question::HasTensor(place) => (call.tensors[usize::from(place)].is_some()
                || call.to_make >> place & 1 != 0)
                .into(),
            Question::HasAttr(attr) if call.preparing && self.attrs.consts >> attr & 1 == 0 => {
                return None;
            }
            Question::HasAttr(attr) => (!values.get(attr.into()).is_absent()).into(),
            Question::SameText(a, b) => (registers.text(a)? == registers.text(b)?).into(),
        }))
    }
}

/// An axis that may count from the back, as one from the front.
fn position(axis: i8, rank: usize) -> Result<usize, Cause> {
    let base = if axis < 0 { rank } else { 0 };
    base.checked_add_signed(axis.into())
        .filter(|&axis| axis < rank)
        .ok_or(Cause::NoSuchAxis)
}

#[inline(always)]
fn in_range(result: Option<i64>) -> Result<i64, Cause> {
    result
        .filter(|&value| value != UNKNOWN)
        .ok_or(Cause::Overflow)
}

/// Division rounds down, and a remainder has the sign of the divisor, as in Python.
#[inline(always)]
pub(super) fn compute(operator: Operator, a: i64, b: i64) -> Result<i64, Cause> {
    match operator {
        Operator::Add => in_range(a.checked_add(b)),
        Operator::Sub => in_range(a.checked_sub(b)),
        Operator::Mul => in_range(a.checked_mul(b)),
        Operator::Min => Ok(a.min(b)),
        Operator::Max => Ok(a.max(b)),
        _ if b == 0 => Err(Cause::ByZero),
        _ => {
            let (quotient, rest) = (a.wrapping_div(b), a.wrapping_rem(b));
            let rounded_up = rest != 0 && (rest < 0) != (b < 0);
            Ok(match operator {
                Operator::Div => quotient - i64::from(rounded_up),
                Operator::CeilDiv => quotient + i64::from(rest != 0 && !rounded_up),
                _ if rounded_up => rest + b,
                _ => rest,
            })
        }
    }
}

#[inline(always)]
fn solve(product: i64, factor: i64) -> Result<i64, Cause> {
    match product.checked_div(factor) {
        None if product == 0 => Err(Cause::ByZero),
        Some(letter @ 0..) if letter * factor == product => Ok(letter),
        _ => Err(Cause::NoWholeNumber),
    }
}
