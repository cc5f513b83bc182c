//! The message for a tensor, or an attribute that chooses a type, that breaks its rule.

use opdock_schema::{Dim, Element, TensorParam};
use opdock_tensor::{DType, TensorRef, class};

use super::{Facts, Use};
use crate::attr::Attr;
use crate::error::{Refusal, refuse};
use crate::lists;
use crate::plan::registers::Reg;
use crate::plan::{Given, choices, dtype_in, param};

impl Facts<'_> {
    pub(super) fn tensor(self, place: usize, item: Option<usize>) -> Result<(), Refusal> {
        let param = param(&self.plan.signature, place);
        let mut all = lists::each(&self.plan.places, self.tensors);
        let tensor = all
            .find(|found| (found.0, found.1) == (place, item))
            .map(|found| found.2);
        let (argument, name) = (param.name(), lists::label(param, item));
        if self.tensors[place].is_none() {
            let or_empty = param.list_len().map_or("", |_| ", or is an empty list");
            refuse!(Missing, argument, "input {name} is missing{or_empty}");
        }
        if let Some(tensor) = tensor {
            self.check_type(place, &name, tensor)?;
            self.check_rank(param, &name, tensor.shape())?;
        }
        let uses = self.uses();
        let is_tied = |dim: &Dim| {
            !matches!(dim, Dim::Any | Dim::Dynamic | Dim::DynamicGroup)
                && *dim != Dim::Group(String::new())
        };
        for own in uses
            .iter()
            .filter(|own| (own.place, own.item) == (place, item) && is_tied(own.dim))
        {
            let sizes = own.sizes.iter().map(|&size| size as i64);
            let Some(held) = self
                .held(own.dim, own.reg)
                .filter(|held| !held.iter().copied().eq(sizes))
            else {
                continue;
            };
            let (found, dim) = (own.found(), own.dim);
            let value = if dim.is_group() {
                format!("{held:?}")
            } else {
                held[0].to_string()
            };
            let gives = |other: &&Use<'_>| {
                other.reg == own.reg
                    && other
                        .sizes
                        .iter()
                        .map(|&size| size as i64)
                        .eq(held.iter().copied())
            };
            let is_attr = |name: &str| {
                self.plan
                    .signature
                    .attrs()
                    .iter()
                    .any(|attr| attr.name() == name)
            };
            match (dim, uses.iter().find(gives)) {
                (Dim::Fixed(size), _) => refuse!(Shape, argument, "{found}, but must have {size}"),
                (Dim::Named(name) | Dim::Group(name), _) if is_attr(name) => {
                    refuse!(Shape, argument, "{found}, but attribute {name} = {value}")
                }
                (_, source) => {
                    refuse!(
                        Shape,
                        argument,
                        "{found}, but {dim} = {value} (from {})",
                        source.map(Use::origin).unwrap_or_default()
                    )
                }
            }
        }
        let class = tensor.map_or(0, |tensor| tensor.class() & self.plan.rule(place).forbidden);
        if class & class::STRIDED != 0 {
            refuse!(
                NotContiguous,
                argument,
                "{name} is not contiguous; pass a row-major copy"
            );
        }
        if let Some(dtype) = tensor
            .map(TensorRef::dtype)
            .filter(|_| class & class::MISALIGNED != 0)
        {
            let size = dtype.alignment();
            refuse!(
                Misaligned,
                argument,
                "{name} is not aligned to the {size} bytes of {dtype}; pass a copy"
            );
        }
        if class & class::REPEATS != 0 {
            refuse!(
                Overlap,
                argument,
                "{name} is written, but its strides may reach an element twice"
            );
        }
        refuse!(
            ReadOnly,
            argument,
            "{name} is written, but the tensor is read-only"
        )
    }

    fn check_type(self, place: usize, name: &str, tensor: &TensorRef) -> Result<(), Refusal> {
        let (param, found) = (param(&self.plan.signature, place), tensor.dtype());
        let choices: Vec<_> = choices(&self.plan.signature, param.element())
            .map(DType::name)
            .collect();
        if !choices.contains(&found.name()) {
            refuse!(
                Type,
                param.name(),
                "{name} is {found}, but must be {}",
                choices.join(" or ")
            );
        }
        match (param.element(), self.plan.dtype(place, self.registers)) {
            (Element::Var(var), Some(bound)) if bound != found => {
                refuse!(
                    Type,
                    param.name(),
                    "{name} is {found}, but {}",
                    self.type_var(var, bound)
                )
            }
            _ => Ok(()),
        }
    }

    /// Such as "T = f32 (from a)".
    fn type_var(self, var: usize, bound: DType) -> String {
        let all = lists::each(&self.plan.places, self.tensors)
            .map(|(place, item, _)| (param(&self.plan.signature, place), item));
        let mut sources = all.filter(|(param, _)| param.element() == Element::Var(var));
        let source = sources
            .next()
            .map(|(param, item)| lists::label(param, item));
        format!(
            "{} = {bound} (from {})",
            self.plan.signature.type_vars()[var].name(),
            source.unwrap_or_default()
        )
    }

    pub(super) fn check_rank(
        self,
        param: &TensorParam,
        name: &str,
        shape: &[usize],
    ) -> Result<(), Refusal> {
        let open = param.dims().iter().any(Dim::is_group);
        let least = param.dims().len() - usize::from(open);
        if shape.len() < least || shape.len() > least && !open {
            let at_least = if open { "at least " } else { "" };
            let plural = if least == 1 { "" } else { "s" };
            refuse!(
                Shape,
                param.name(),
                "{name} has shape {shape:?}, but must have {at_least}{least} dimension{plural}"
            );
        }
        Ok(())
    }

    pub(super) fn type_attr(
        self,
        index: usize,
        reg: Reg,
        given: &Given<'_>,
    ) -> Result<(), Refusal> {
        let param = &self.plan.signature.attrs()[index];
        let (name, var) = (param.name(), param.type_var().unwrap_or_default());
        let choices: Vec<_> = choices(&self.plan.signature, Element::Var(var))
            .map(DType::name)
            .collect();
        let value = given.as_slice().iter().find(|setting| setting.name == name);
        match (
            value.map(|setting| setting.value.lift(param.ty())),
            dtype_in(self.registers.get(reg)),
        ) {
            (Some(Attr::String(text)), Some(bound)) if choices.contains(&text) => {
                refuse!(
                    Type,
                    name,
                    "attribute {name} is {text}, but {}",
                    self.type_var(var, bound)
                )
            }
            (Some(Attr::String(text)), _) => refuse!(
                Type,
                name,
                "attribute {name} is {text:?}, but must be {}",
                choices.join(" or ")
            ),
            _ => refuse!(
                Missing,
                name,
                "attribute {name} ({}) is missing, and has no default",
                choices.join(" or ")
            ),
        }
    }
}
