//! Whether an output can be made with the sizes that it declares, and the message if it cannot.

use opdock_schema::Dim;

use super::Facts;
use crate::Mismatch;
use crate::error::{Refusal, join};
use crate::plan::arithmetic::{Note, Subject};
use crate::plan::{UNKNOWN, param};

impl Facts<'_> {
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
                let is_its = |note: &&Note| match note.subject {
                    Subject::Size {
                        place: of,
                        index: at,
                        ..
                    } => (of, at) == (place, index),
                    _ => false,
                };
                let numbers = plan
                    .notes
                    .iter()
                    .find(is_its)
                    .map(|note| self.numbers(note))
                    .filter(|text| !text.is_empty());
                let with = numbers
                    .map(|numbers| format!(", with {numbers}"))
                    .unwrap_or_default();
                let value = if dim.is_group() {
                    format!("{held:?}")
                } else {
                    held[0].to_string()
                };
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
