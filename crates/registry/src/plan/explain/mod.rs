//! The message for a call that does not fit, with the numbers that it had.

mod outputs;
mod steps;
mod tensors;

use opdock_schema::Dim;

use super::attrs::{self, Given};
use super::registers::{Reg, Registers};
use super::{Fault, Placed, Plan, UNKNOWN, param};
use crate::error::Refusal;
use crate::lists;

/// A call as the check left it.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) tensors: Placed<'a>,
    pub(crate) registers: Registers<'a>,
}

/// One entry of a parameter's `sizes`, in a tensor that the call has.
struct Use<'a> {
    place: usize,
    item: Option<usize>,
    index: usize,
    dim: &'a Dim,
    reg: Reg,
    name: String,
    shape: &'a [usize],
    /// Where `sizes` starts in `shape`, or `None` for the length of a list.
    axis: Option<usize>,
    sizes: &'a [usize],
}

impl Use<'_> {
    /// Such as "x has size 5 in dimension 1".
    fn found(&self) -> String {
        let Self { name, shape, .. } = self;
        match (self.axis, self.sizes) {
            _ if self.dim.is_group() => format!("{name} has shape {shape:?}"),
            (None, [len]) => format!("{name} is a list of {len}"),
            (_, [1]) if shape.len() == 1 => format!("{name} has 1 element"),
            (_, [size]) if shape.len() == 1 => format!("{name} has {size} elements"),
            (axis, sizes) => format!(
                "{name} has size {} in dimension {}",
                sizes[0],
                axis.unwrap_or(0)
            ),
        }
    }

    fn origin(&self) -> String {
        match self.axis {
            _ if self.dim.is_group() => self.name.clone(),
            Some(axis) => format!("{}, dimension {axis}", self.name),
            None => format!("the length of {}", self.name),
        }
    }
}

impl<'a> Facts<'a> {
    #[cold]
    pub(crate) fn explain(self, fault: Fault, given: &Given<'_>, preparing: bool) -> Refusal {
        let attrs = self.plan.signature.attrs();
        let verdict = match fault {
            Fault::Attrs => attrs::explain(attrs, given, preparing),
            Fault::Tensor { place, item } => self.tensor(place, item),
            Fault::Step { index, cause } => self.step(index, cause),
            Fault::TypeAttr { index, reg } => self.type_attr(index, reg, given),
        };
        verdict.expect_err("each fault has its words")
    }

    /// Every use in a tensor whose rank fits.
    fn uses(self) -> Vec<Use<'a>> {
        let mut uses = Vec::new();
        for (place, tensor) in self.tensors.iter().enumerate() {
            let (param, plan) = (param(&self.plan.signature, place), self.plan);
            if let Some((dim, list)) = param.list_len().zip(*tensor) {
                let (index, reg, shape) = (
                    param.dims().len(),
                    plan.rules.get(place).dims().0[0],
                    list.shape(),
                );
                uses.push(Use {
                    place,
                    item: None,
                    index,
                    dim,
                    reg,
                    name: param.name().to_owned(),
                    shape,
                    axis: None,
                    sizes: shape,
                });
            }
        }
        for (place, item, tensor) in lists::each(&self.plan.places, self.tensors) {
            let (param, shape) = (param(&self.plan.signature, place), tensor.shape());
            if self.check_rank(param, "", shape).is_err() {
                continue;
            }
            let mut axis = 0;
            for (index, (dim, reg)) in self.dims(place).enumerate() {
                let count = if dim.is_group() {
                    shape.len() + 1 - param.dims().len()
                } else {
                    1
                };
                let (name, sizes) = (lists::label(param, item), &shape[axis..][..count]);
                uses.push(Use {
                    place,
                    item,
                    index,
                    dim,
                    reg,
                    name,
                    shape,
                    axis: Some(axis),
                    sizes,
                });
                axis += count;
            }
        }
        uses
    }

    /// Each dimension of the parameter at `place`, with its register.
    fn dims(self, place: usize) -> impl Iterator<Item = (&'a Dim, Reg)> {
        let rule = self.plan.rule(place);
        let (front, back) = rule.dims();
        let regs = front
            .iter()
            .copied()
            .chain(rule.group)
            .chain(back.iter().copied());
        param(&self.plan.signature, place).dims().iter().zip(regs)
    }

    /// What the register of a dimension holds.
    fn held(self, dim: &Dim, reg: Reg) -> Option<Vec<i64>> {
        match dim.is_group() {
            true => self.registers.group(reg).map(<[i64]>::to_vec),
            false => Some(vec![self.registers.get(reg)]).filter(|held| held[0] != UNKNOWN),
        }
    }
}
