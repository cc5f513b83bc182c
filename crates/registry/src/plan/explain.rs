//! The message for a call that does not fit, with the numbers that it had.

use opdock_schema::{AttrParam, AttrType, Dim, Element, Expr, Function, TensorParam};
use opdock_tensor::{DType, MAX_RANK, TensorRef, class};

use super::arithmetic::{Note, Subject};
use super::attrs::{self, Given};
use super::registers::{Reg, Registers};
use super::steps::{Cause, Step};
use super::{Fault, Placed, Plan, UNKNOWN, choices, dtype_in, param};
use crate::attr::Attr;
use crate::error::{Refusal, join, refuse};
use crate::{Mismatch, lists};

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

    fn tensor(self, place: usize, item: Option<usize>) -> Result<(), Refusal> {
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

    fn check_rank(self, param: &TensorParam, name: &str, shape: &[usize]) -> Result<(), Refusal> {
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

    fn type_attr(self, index: usize, reg: Reg, given: &Given<'_>) -> Result<(), Refusal> {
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

    fn step(self, step: usize, cause: Cause) -> Result<(), Refusal> {
        let note = self
            .plan
            .notes
            .iter()
            .rfind(|note| note.start <= step)
            .expect("such steps have a note");
        let (numbers, uses) = (self.numbers(note), self.uses());
        let with = |joint: &str| {
            if numbers.is_empty() {
                String::new()
            } else {
                format!("{joint}{numbers}")
            }
        };
        let with_numbers = with(", with ");
        let trouble = match cause {
            Cause::Overflow => "overflows",
            Cause::NoSuchAxis => "asks for an axis that is not there",
            _ => "divides by zero",
        };
        let (place, index, letter) = match (&note.subject, cause) {
            (
                Subject::Size {
                    place,
                    index,
                    letter,
                },
                _,
            ) => (*place, *index, letter.as_deref()),
            (Subject::Constraint(index), Cause::False) => {
                refuse!(
                    Constraint,
                    "",
                    "it needs {}{}",
                    self.plan.signature.constraints()[*index],
                    with(", but ")
                )
            }
            (Subject::Constraint(index), _) => {
                refuse!(
                    Constraint,
                    "",
                    "its rule {} {trouble}{with_numbers}",
                    self.plan.signature.constraints()[*index]
                )
            }
            (Subject::Broadcast(group), _) => {
                let parts = uses.iter().filter(|own| matches!(own.dim, Dim::Group(name) | Dim::Broadcast(name) if **name == **group));
                let parts =
                    parts.map(|own| format!("{} has {} = {:?}", own.name, own.dim, own.sizes));
                let parts = join(parts);
                let is_attr = |attr: &AttrParam| *attr.name() == **group;
                match self.plan.steps[step] {
                    Step::SameGroup { to, .. } => refuse!(
                        Shape,
                        "",
                        "the shapes do not broadcast to ..{group} = {:?}: {parts}",
                        self.registers.group(to).unwrap_or_default()
                    ),
                    _ if self.plan.signature.attrs().iter().any(is_attr) => refuse!(
                        Shape,
                        "",
                        "the shapes do not broadcast to attribute {group}, which may have at most \
                         {MAX_RANK} sizes: {parts}"
                    ),
                    _ => refuse!(Shape, "", "the shapes do not broadcast: {parts}"),
                }
            }
        };
        let param = param(&self.plan.signature, place);
        let (name, dim) = (
            param.name(),
            param.sizes().nth(index).expect("the note is about it"),
        );
        let own = uses
            .iter()
            .find(|own| (own.place, own.index) == (place, index));
        match (cause, own, letter) {
            (Cause::Differs(value), Some(own), None) => refuse!(
                Shape,
                name,
                "{}, but {dim} = {value}{with_numbers}",
                own.found()
            ),
            (Cause::Differs(value), Some(own), Some(letter)) => {
                let is_it =
                    |other: &&Use<'_>| matches!(other.dim, Dim::Named(name) if name == letter);
                let (source, held) = (
                    format!("{}, where {dim} = {}", own.origin(), own.sizes[0]),
                    self.plan.letter(letter, self.registers, false),
                );
                match uses.iter().find(is_it) {
                    Some(other) => {
                        let argument = super::param(&self.plan.signature, other.place).name();
                        refuse!(
                            Shape,
                            argument,
                            "{}, but {letter} = {value} (from {source}){with_numbers}",
                            other.found()
                        )
                    }
                    None => refuse!(
                        Shape,
                        name,
                        "{}, which is not {dim} for {letter} = {}{with_numbers}",
                        own.found(),
                        held.unwrap_or_default()
                    ),
                }
            }
            (Cause::NoWholeNumber, Some(own), Some(letter)) => {
                refuse!(
                    Shape,
                    name,
                    "{}, which is not {dim} for any whole {letter} >= 0{with_numbers}",
                    own.found()
                )
            }
            (Cause::ByZero, Some(own), Some(letter)) => {
                refuse!(
                    Shape,
                    name,
                    "{}, but solving {dim} for {letter} divides by zero{with_numbers}",
                    own.found()
                )
            }
            _ => refuse!(
                Shape,
                name,
                "the size {dim} of {name} {trouble}{with_numbers}"
            ),
        }
    }

    /// Such as "d = 12 and T = f16". It leaves out what the check did not get to.
    fn numbers(self, note: &Note) -> String {
        let mut shown = Vec::new();
        for (leaf, reg) in note
            .leaves
            .iter()
            .filter(|(_, reg)| self.registers.get(*reg) != UNKNOWN)
        {
            let attr = self
                .plan
                .signature
                .attrs()
                .iter()
                .find(|attr| matches!(leaf, Expr::Name(name) if **name == *attr.name()));
            let number = self.registers.get(*reg);
            let value = match (leaf, attr.map(|attr| attr.ty())) {
                (Expr::TypeVar(_), _) => dtype_in(number).map_or("?", DType::name).to_owned(),
                (Expr::Call(Function::Has, _), _) | (_, Some(AttrType::Bool)) => {
                    (number != 0).to_string()
                }
                (_, Some(AttrType::String)) => format!(
                    "{:?}",
                    String::from_utf8_lossy(self.registers.text(*reg).unwrap_or_default())
                ),
                _ => number.to_string(),
            };
            shown.extend(Some(format!("{leaf} = {value}")).filter(|text| !shown.contains(text)));
        }
        let last = shown.pop().unwrap_or_default();
        if shown.is_empty() {
            last
        } else {
            format!("{} and {last}", shown.join(", "))
        }
    }

    /// Why the output at `place` has no type, shape or length.
    #[cold]
    pub(crate) fn unmakeable(self, place: usize) -> Refusal {
        let (param, plan) = (param(&self.plan.signature, place), self.plan);
        let len = param
            .list_len()
            .map(|dim| (dim, plan.rules.get(place).dims().0[0]));
        let mut sizes = self
            .dims(place)
            .chain(len)
            .enumerate()
            .filter(|(_, (dim, _))| !matches!(dim, Dim::Dynamic | Dim::DynamicGroup));
        let name = param.name();
        let problem = sizes.find_map(|(index, (dim, reg))| match self.held(dim, reg) {
            None => Some(format!("only an absent input gives {dim}")),
            Some(held) if held.iter().all(|&size| size >= 0) => None,
            Some(held) => {
                let is_its = |note: &&Note| matches!(note.subject, Subject::Size { place: p, index: i, .. } if (p, i) == (place, index));
                let numbers = plan.notes.iter().find(is_its).map(|note| self.numbers(note)).filter(|text| !text.is_empty());
                let with = numbers.map(|numbers| format!(", with {numbers}")).unwrap_or_default();
                let value = if dim.is_group() { format!("{held:?}") } else { held[0].to_string() };
                Some(format!("a size is negative: {dim} = {value}{with}"))
            }
        });
        let problem = problem.unwrap_or_else(|| "only an absent input gives its type".to_owned());
        Refusal::new(
            Mismatch::Shape,
            name,
            format!("output {name} cannot be made, because {problem}"),
        )
    }

    /// Checks the shape that a kernel asks for against the sizes that its output declares.
    pub(crate) fn check_request(
        self,
        place: usize,
        name: &str,
        shape: &[usize],
    ) -> Result<(), String> {
        let dims = param(&self.plan.signature, place).dims();
        let mut declared = Vec::new();
        for (dim, reg) in self.dims(place) {
            match dim {
                Dim::Dynamic => declared.push(None),
                Dim::DynamicGroup => declared.resize(
                    declared.len() + (shape.len() + 1).saturating_sub(dims.len()),
                    None,
                ),
                _ => declared.extend(
                    self.held(dim, reg)
                        .unwrap_or(vec![UNKNOWN])
                        .into_iter()
                        .map(Some),
                ),
            }
        }
        let fits = |(declared, &size): (&Option<i64>, &usize)| {
            declared.is_none_or(|known| Ok(known) == size.try_into())
        };
        if declared.len() == shape.len() && declared.iter().zip(shape).all(fits) {
            return Ok(());
        }
        let declared = join(
            declared
                .iter()
                .map(|size| size.map_or("?".to_owned(), |size| size.to_string())),
        );
        Err(format!(
            "the kernel asked for {name} with shape {shape:?}, but declares [{declared}]"
        ))
    }

    /// Whether the declared sizes of an output with a `?` are all known and not negative.
    pub(crate) fn is_makeable(self, place: usize) -> bool {
        let mut declared = self
            .dims(place)
            .filter(|(dim, _)| !matches!(dim, Dim::Dynamic | Dim::DynamicGroup));
        declared.all(|(dim, reg)| {
            self.held(dim, reg)
                .is_some_and(|held| held.iter().all(|&size| size >= 0))
        })
    }
}
