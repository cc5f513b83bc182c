//! The message for arithmetic, broadcasting or a constraint that fails.

use opdock_schema::{AttrParam, AttrType, Dim, Expr, Function};
use opdock_tensor::{DType, MAX_RANK};

use super::{Facts, Use};
use crate::error::{Refusal, join, refuse};
use crate::plan::arithmetic::{Note, Subject};
use crate::plan::steps::{Cause, Step};
use crate::plan::{UNKNOWN, dtype_in, param};

impl Facts<'_> {
    pub(super) fn step(self, step: usize, cause: Cause) -> Result<(), Refusal> {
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
                let parts = uses.iter().filter(|own| match own.dim {
                    Dim::Group(name) | Dim::Broadcast(name) => **name == **group,
                    _ => false,
                });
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
                        let argument = crate::plan::param(&self.plan.signature, other.place).name();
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
    pub(super) fn numbers(self, note: &Note) -> String {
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
}
