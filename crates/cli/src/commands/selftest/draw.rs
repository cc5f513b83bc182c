//! Choosing sizes and attributes for a case.

use std::collections::BTreeSet;

use opdock::Tensor;
use opdock_schema::{AttrParam, AttrType, Dim, Expr, TensorParam, Value};

use super::bindings::{Bindings, name_of};
use super::cases::{Boldness, Case, MAX_ELEMENTS, Subject};
use super::values::Random;

/// How many turns there are in the search for values that meet the constraints.
const DRAWS: usize = 500;
/// The most that the product of all sizes may be, since a kernel may have a loop for each.
const MAX_WORK: usize = 1 << 26;
const MAX_LIST_LEN: usize = 64;

/// The shape of each tensor of each input.
pub type Shapes = Vec<Vec<Vec<usize>>>;

/// The first values that fit both signatures and are not too large.
pub fn find<'a>(
    subject: &Subject<'a>,
    case: &Case,
    boldness: Boldness,
    random: &mut Random,
) -> Option<(Bindings<'a>, Shapes)> {
    let (known, mut free) = (subject.known(), subject.names(boldness));
    free.retain(|(name, _)| !known.values.contains_key(name));
    let search = Search {
        subject,
        case,
        boldness,
        known,
        free,
        numbers: subject.numbers(),
    };
    let constraints = subject.signatures.iter().flat_map(|one| one.constraints());
    (0..DRAWS).find_map(|turn| {
        let mut bindings = search.bind(turn, random);
        for constraint in constraints.clone() {
            bindings.solve(constraint, &search.known, random);
        }
        let is_allowed = constraints.clone().all(|one| bindings.allows(one));
        let shapes = is_allowed.then(|| search.shapes(&bindings))??;
        Some((bindings, shapes))
    })
}

struct Search<'s, 'a> {
    subject: &'s Subject<'a>,
    case: &'s Case,
    boldness: Boldness,
    known: Bindings<'a>,
    /// The letters and groups that are not known.
    free: Vec<(String, Dim)>,
    numbers: Vec<i64>,
}

impl<'a> Search<'_, 'a> {
    /// A value for every name. The first `turn` follows the profile, and later ones stray from it.
    fn bind(&self, turn: usize, random: &mut Random) -> Bindings<'a> {
        let (subject, case, boldness) = (self.subject, self.case, self.boldness);
        let (signature, mut bindings) = (subject.signatures[0], self.known.clone());
        let (group, long, mut next, _) = case.profile;
        let keeps_defaults = !boldness.is_bold() || case.number.is_multiple_of(2);
        for attr in signature.attrs() {
            match (attr.type_var(), attr.default()) {
                (Some(var), _) => {
                    bindings.offer(attr.name(), Value::String(subject.types[var].to_string()))
                }
                (None, Some(default)) if keeps_defaults => {
                    bindings.offer(attr.name(), default.clone())
                }
                _ => {}
            }
        }

        // Early turns only round sizes up. Later ones replace more and more of them.
        let (mut hints, odds) = (self.numbers.clone(), 10 * turn / DRAWS);
        let mut stray = |size: i64, random: &mut Random| {
            let size = match random.below(if turn == 0 { 1 } else { 3 + odds }) {
                0 => size,
                1 | 2 => {
                    let unit = (*random.pick(&hints)).clamp(1, 1 << 20);
                    (size + unit - 1) / unit * unit
                }
                3 | 5 | 7 | 9 => *random.pick(&hints),
                _ => 1 + random.below(8) as i64,
            };
            hints.push(size);
            size
        };
        // No two letters have one size, so that a kernel cannot mistake one for another.
        let mut other = || loop {
            let size = next;
            next += if size % 16 == 0 { 16 } else { 1 };
            if size != long && !group.contains(&size) {
                break size;
            }
        };
        let is_tail_long = case.focus.is_none() && long != 1;
        let mut first_group = Some([group, &[long][..is_tail_long.into()]].concat());
        for (name, dim) in &self.free {
            if bindings.values.contains_key(name) {
                continue;
            }
            let value = if dim.is_group() {
                let sizes = first_group.take().filter(|_| turn < DRAWS / 2);
                let rank = 1 + random.below(4.min(2 + turn));
                let sizes = sizes.unwrap_or_else(|| (0..rank).map(|_| other()).collect());
                Value::Ints(sizes.into_iter().map(|size| stray(size, random)).collect())
            } else {
                let is_focus = case.focus.as_ref() == Some(name) || name == "_";
                Value::Int(stray(if is_focus { long } else { other() }, random))
            };
            bindings.offer(name, value);
        }

        let mut has_optional = |position| match turn < DRAWS / 10 {
            true => case.has_optional(position),
            false => random.below(2) == 0,
        };
        let mut attrs: Vec<_> = signature.attrs().iter().enumerate().collect();
        attrs.retain(|&(at, attr)| !attr.is_optional() || !keeps_defaults && has_optional(at));
        for tensors in [subject.inputs(), signature.results()] {
            for (position, tensor) in tensors.iter().enumerate() {
                if !tensor.is_optional() || has_optional(position) {
                    bindings.offer(tensor.name(), Value::Bool(true));
                }
            }
        }
        for (position, attr) in attrs {
            let value = match subject.made_up(attr, position, random) {
                Value::Int(number) => Value::Int(stray(number, random)),
                other => other,
            };
            bindings.offer(attr.name(), value);
        }
        bindings
    }

    /// The result is `None` if a size is negative or too large, or if a sample has another shape.
    fn shapes(&self, bindings: &Bindings<'_>) -> Option<Shapes> {
        let (case, boldness) = (self.case, self.boldness);
        let all = (self.free.iter()).filter_map(|(name, dim)| bindings.sizes(dim, name));
        product(all.flatten().map(|size| size.max(1)), MAX_WORK)?;

        let shapes = |(index, (input, samples)): (usize, (&TensorParam, &Vec<Tensor>))| {
            let shape = |item: usize| {
                let mut shape = Vec::new();
                for (axis, dim) in input.dims().iter().enumerate() {
                    let mut sizes = bindings.sizes(dim, &anonymous(input, axis, dim, boldness))?;
                    match dim {
                        Dim::Any if boldness != Boldness::Least => sizes[0] += item,
                        Dim::Broadcast(_) => shrink(&mut sizes, case.number + index),
                        _ => {}
                    }
                    shape.extend(sizes);
                }
                product(shape.iter().copied(), MAX_ELEMENTS).map(|_| shape)
            };
            if !samples.is_empty() {
                let is_computed = |dim: &Dim| matches!(dim, Dim::Computed(_));
                let fits = !input.dims().iter().any(is_computed) || shape(0)? == samples[0].shape();
                return fits.then(|| samples.iter().map(|x| x.shape().to_vec()).collect());
            }
            let count = match input.list_len() {
                _ if !bindings.values.contains_key(input.name()) => 0,
                Some(dim) => {
                    let anonymous = anonymous(input, input.dims().len(), dim, boldness);
                    product(bindings.sizes(dim, &anonymous)?, MAX_LIST_LEN)?
                }
                None => 1,
            };
            (0..count).map(shape).collect()
        };
        let inputs = self.subject.inputs().iter().zip(&self.subject.samples);
        inputs.enumerate().map(shapes).collect()
    }
}

impl<'a> Subject<'a> {
    /// Each letter and group that needs a size, as it first appears. An attribute is among them if it
    /// stands for a size by itself.
    pub fn names(&self, boldness: Boldness) -> Vec<(String, Dim)> {
        let signature = self.signatures[0];
        let mut names = Vec::new();
        for tensor in self.inputs().iter().chain(signature.results()) {
            for (axis, dim) in tensor.sizes().enumerate() {
                let anonymous = anonymous(tensor, axis, dim, boldness);
                names.extend(name_of(dim, &anonymous).map(|name| (name.to_owned(), dim.clone())));
            }
        }
        let letters = signature.letters().into_iter().map(str::to_owned);
        names.extend(letters.map(|letter| (letter.clone(), Dim::Named(letter))));
        let mut seen = BTreeSet::new();
        let flags = signature
            .attrs()
            .iter()
            .filter(|a| a.ty() == AttrType::Bool);
        seen.extend(flags.map(|attr| attr.name().to_owned()));
        names.retain(|(name, _)| seen.insert(name.clone()));
        names
    }

    /// The types, the user's attributes, and the sizes that the user's samples have.
    pub fn known(&self) -> Bindings<'a> {
        let mut known = Bindings::default();
        let variables = self.signatures[0].type_vars().iter().map(|var| var.name());
        known
            .types
            .extend(variables.zip(self.types.iter().copied()));
        for (name, value) in self.attrs {
            known.offer(name, value.clone());
        }
        for (input, samples) in self.inputs().iter().zip(&self.samples) {
            let Some(first) = samples.first() else {
                continue;
            };
            known.offer(input.name(), Value::Bool(true));
            let mut sizes = first.shape().iter().map(|&size| size as i64);
            let group_rank = (first.shape().len() + 1).saturating_sub(input.dims().len());
            for (axis, dim) in input.sizes().enumerate() {
                let value = match dim.is_group() {
                    true => Value::Ints(sizes.by_ref().take(group_rank).collect()),
                    // A list's length comes after its dimensions.
                    false => Value::Int(sizes.next().unwrap_or(samples.len() as i64)),
                };
                if let Some(name) = name_of(dim, &anonymous(input, axis, dim, Boldness::Full)) {
                    known.offer(name, value);
                }
            }
        }
        known
    }

    /// A value that few ops would refuse. Floats grow with `position`, as a `low` and a `high` must.
    fn made_up(&self, attr: &AttrParam, position: usize, random: &mut Random) -> Value {
        let float = (position + 1) as f64 * 0.375 + random.below(3) as f64 * 0.125;
        let (int, flag) = (1 + random.below(3) as i64, random.below(2) == 0);
        let mut texts = Vec::new();
        self.each_leaf(|leaf| {
            if let Expr::Text(text) = leaf {
                texts.push(Value::String(text.to_string()));
            }
        });
        match (attr.ty(), attr.default()) {
            (AttrType::Int, _) => Value::Int(int),
            (AttrType::Float, _) => Value::Float(float),
            (AttrType::Bool, _) => Value::Bool(flag),
            (AttrType::String, _) if !texts.is_empty() => random.pick(&texts).clone(),
            (_, Some(default)) => default.clone(),
            (AttrType::Ints, _) => Value::Ints((1..=int).collect()),
            (AttrType::Floats, _) => Value::Floats((1..=int).map(|n| float * n as f64).collect()),
            (AttrType::Bools, _) => Value::Bools((1..=int).map(|n| n % 2 == 1).collect()),
            (AttrType::Strings, _) => Value::Strings((1..=int).map(|n| n.to_string()).collect()),
            (AttrType::Bytes, _) => Value::Bytes(b"text".to_vec()),
            _ => Value::String("text".to_owned()),
        }
    }

    /// Numbers that a size may have to be, or to be a multiple of.
    fn numbers(&self) -> Vec<i64> {
        let mut numbers = vec![1, 2];
        self.each_leaf(|leaf| {
            if let Expr::Number(number) = leaf {
                numbers.push(*number);
            }
        });
        let sampled = self.samples.iter().flatten().flat_map(|x| x.shape());
        let quotients = sampled.flat_map(|&size| (1..=4).map(move |by| size as i64 / by));
        numbers.extend(quotients);
        numbers.extend(self.attrs.iter().filter_map(|(_, value)| match value {
            Value::Int(number) => Some(*number),
            _ => None,
        }));
        numbers.retain(|number| (0..=MAX_ELEMENTS as i64).contains(number));
        numbers
    }

    fn each_leaf(&self, mut visit: impl FnMut(&Expr)) {
        let constraints = self.signatures.iter().flat_map(|one| one.constraints());
        constraints.for_each(|constraint| constraint.each_leaf(&mut visit));
    }
}

/// A name for a `_` or a `..`, which no signature can have.
fn anonymous(tensor: &TensorParam, axis: usize, dim: &Dim, boldness: Boldness) -> String {
    match (boldness, dim.is_group()) {
        (Boldness::Least, true) => "..".to_owned(),
        (Boldness::Least, false) => "_".to_owned(),
        _ => format!("{}.{axis}", tensor.name()),
    }
}

/// Makes sizes that broadcast to these. Some values of `way` leave them as they are.
fn shrink(sizes: &mut Vec<usize>, way: usize) {
    match (way % 4, sizes.len()) {
        (1, 1..) => sizes[0] = 1,
        (2, 1..) => drop(sizes.remove(0)),
        (3, rank @ 2..) => sizes[rank - 1] = 1,
        _ => {}
    }
}

fn product(sizes: impl IntoIterator<Item = usize>, most: usize) -> Option<usize> {
    let product = sizes.into_iter().try_fold(1, usize::checked_mul);
    product.filter(|&product| product <= most)
}
