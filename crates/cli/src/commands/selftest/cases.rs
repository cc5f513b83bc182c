//! The calls to try, made up from an op's signature and whatever the user gave.

use anyhow::{Context, Result};
use opdock::{DType, Signature, Tensor};
use opdock_schema::{AttrParam, AttrType, Dim, Element, TensorParam, Value};

use super::draw::{self, Shapes};
use super::values::{self, Floats, Random, integer_range};

pub const MAX_ELEMENTS: usize = 1 << 21;

const PLAIN: Floats = Floats::Between(-4.0, 4.0);
/// A long sum of these does not cancel, so its rounding stays small beside it in any order.
const BIASED: Floats = Floats::Between(-3.0, 5.0);
/// The exponentials of these overflow.
const LARGE: Floats = Floats::Between(-200.0, 200.0);

/// The sizes of the first group and of one letter, where the sizes of the others start, and the
/// floats. They cover empty tensors, and sizes on either side of that of a work group.
type Profile = (&'static [i64], i64, i64, Floats);

const PROFILES: [Profile; 11] = [
    (&[], 1, 2, PLAIN),
    (&[3], 5, 2, PLAIN),
    (&[0], 4, 2, PLAIN),
    (&[3], 0, 2, PLAIN),
    (&[2], 64, 16, PLAIN),
    (&[2, 3], 257, 33, PLAIN),
    (&[300], 33, 4, PLAIN),
    (&[7], 1000, 2, BIASED),
    (&[1], 70_001, 2, BIASED),
    (&[100_003], 1, 2, BIASED),
    (&[6], 100, 2, LARGE),
];

/// It tells `>` from `>=`, and the first of equal values from the last.
const TIES: Profile = (&[6], 100, 2, Floats::Tied);

/// Only the `base::` ops promise a result for these.
const EXTREMES: [Profile; 2] = [
    (&[6], 100, 2, Floats::Between(-1e30, 1e30)),
    (&[6], 100, 2, Floats::Special),
];

/// An op with one choice of its type variables.
pub struct Subject<'a> {
    /// The signatures of its two kernels. The first is the older, if they differ in version.
    pub signatures: [&'a Signature; 2],
    pub types: Vec<DType>,
    /// The attributes that the user gave.
    pub attrs: &'a [(&'a str, Value)],
    /// For each input, the tensors that the user gave, if any.
    pub samples: Vec<Vec<Tensor>>,
}

pub struct Case {
    /// Its bits choose between things that need both tries, such as giving an optional input.
    pub number: usize,
    pub profile: Profile,
    /// The letter that gets the profile's own size.
    pub focus: Option<String>,
}

/// How far made-up values go. An op may refuse bold ones, as it does indices that are out of range.
#[derive(Clone, Copy, PartialEq)]
pub enum Boldness {
    /// Integers have their whole range, and attributes leave their defaults.
    Full,
    /// As `Full`, but the integers of this input can index the first dimension of another.
    Indexing(usize),
    /// Integers can index any dimension, and attributes keep their defaults.
    Mild,
    /// As `Mild`, but integers are 0 or 1, and each `_` is the same size.
    Least,
}

pub struct Arguments<'a> {
    /// The tensors of each input: none if it is absent, and several for a list.
    pub inputs: Vec<Vec<Tensor>>,
    pub attrs: Vec<(&'a str, Value)>,
    pub wanted: Vec<String>,
}

impl Boldness {
    pub fn is_bold(self) -> bool {
        matches!(self, Self::Full | Self::Indexing(_))
    }
}

impl Case {
    /// Whether none of its letters is small, so that even its shortest input has many values.
    pub fn is_roomy(&self) -> bool {
        self.profile.2 > 32
    }

    /// Whether its floats may overflow or divide by zero, so that only finite results are compared.
    pub fn needs_finite_results(&self) -> bool {
        matches!(self.profile.3, LARGE | Floats::Tied)
    }

    /// Whether it has the optional tensor or attribute at this position of its list.
    pub fn has_optional(&self, position: usize) -> bool {
        match self.number % 4 {
            0 => false,
            2 => (self.number / 4 + position).is_multiple_of(2),
            _ => true,
        }
    }
}

impl<'a> Subject<'a> {
    /// Every profile, once with each letter as its focus.
    pub fn cases(&self) -> Vec<Case> {
        let is_base = self.signatures[0].namespace() == "base";
        let profiles = PROFILES.iter().chain(EXTREMES.iter().filter(|_| is_base));
        let known = self.known();
        let is_free = |(name, dim): &(String, Dim)| {
            let counts_a_list = |input: &TensorParam| input.list_len() == Some(dim);
            let is_known = known.values.contains_key(name);
            !(dim.is_group() || is_known || self.inputs().iter().any(counts_a_list))
        };
        let free = self.names(Boldness::Full).into_iter().filter(is_free);
        let mut focuses: Vec<_> = free.map(|(name, _)| Some(name)).collect();
        if focuses.is_empty() {
            focuses.push(None);
        }
        let pairs = (focuses.iter()).flat_map(|focus| profiles.clone().map(move |p| (focus, *p)));
        // These come apart, as 12 profiles would get the same layout and options with every focus.
        let pairs = pairs.chain(focuses.iter().map(|focus| (focus, TIES)));
        let case = |(number, (focus, profile)): (_, (&Option<_>, _))| Case {
            number,
            profile,
            focus: focus.clone(),
        };
        pairs.enumerate().map(case).collect()
    }

    /// What to try for a case, in order, until the CPU takes one.
    pub fn boldnesses(&self) -> Vec<Boldness> {
        let indexing = self.made_up_integers().map(Boldness::Indexing);
        let mild = [Boldness::Mild, Boldness::Least];
        [Boldness::Full]
            .into_iter()
            .chain(indexing)
            .chain(mild)
            .collect()
    }

    /// Whether a kernel might use something made up as an index, a count or a divisor.
    pub fn has_integers(&self) -> bool {
        let is_integer = |attr: &AttrParam| matches!(attr.ty(), AttrType::Int | AttrType::Ints);
        self.made_up_integers().count() > 0 || self.signatures[0].attrs().iter().any(is_integer)
    }

    pub fn dtype(&self, param: &TensorParam) -> Result<DType> {
        match param.element() {
            Element::Fixed(ty) => Ok(ty.name().parse()?),
            Element::Var(index) => Ok(self.types[index]),
            other => anyhow::bail!("the element type {other:?} is unknown"),
        }
    }

    /// The same arguments on every call.
    pub fn arguments(&self, case: &Case, boldness: Boldness) -> Result<Arguments<'a>> {
        let random = &mut Random(case.number as u64);
        let (bindings, shapes) = draw::find(self, case, boldness, random)
            .context("no sizes were found that fit its signature and are small enough")?;

        let mut inputs = Vec::new();
        for (index, (input, samples)) in self.inputs().iter().zip(&self.samples).enumerate() {
            let (dtype, floats) = (self.dtype(input)?, case.profile.3);
            let mut tensors = Vec::new();
            for (item, shape) in shapes[index].iter().enumerate() {
                let bound = integer_bound(boldness, index, &shapes);
                let bound = bound.filter(|_| integer_range(dtype).is_some() && !shape.contains(&0));
                tensors.push(match samples.get(item) {
                    Some(sample) => sample.to_contiguous()?,
                    None if bound == Some(0) => anyhow::bail!("an empty tensor has no indices"),
                    None => values::tensor(random, dtype, shape, floats, bound)?,
                });
            }
            inputs.push(tensors);
        }
        let attrs = self.signatures[0].attrs().iter().filter_map(|attr| {
            let value = bindings.values.get(attr.name())?;
            (attr.default() != Some(value)).then(|| (attr.name(), value.clone()))
        });
        let results = self.signatures[0].results().iter();
        let wanted = results.filter(|y| y.is_optional() && bindings.values.contains_key(y.name()));
        Ok(Arguments {
            inputs,
            attrs: attrs.collect(),
            wanted: wanted.map(|output| output.name().to_owned()).collect(),
        })
    }

    pub fn inputs(&self) -> &'a [TensorParam] {
        self.signatures[0].inputs()
    }

    fn made_up_integers(&self) -> impl Iterator<Item = usize> {
        (0..self.inputs().len()).filter(|&index| {
            let dtype = self.dtype(&self.inputs()[index]).ok();
            self.samples[index].is_empty() && dtype.and_then(integer_range).is_some()
        })
    }
}

/// What the integers of input `index` stay below, if anything.
fn integer_bound(boldness: Boldness, index: usize, shapes: &Shapes) -> Option<usize> {
    let others = shapes.iter().enumerate().filter(|(at, _)| *at != index);
    let others = others.flat_map(|(_, shapes)| shapes);
    let smallest = others.clone().flatten().min().copied().unwrap_or(2);
    match boldness {
        Boldness::Indexing(chosen) if chosen == index => {
            Some(others.flatten().next().copied().unwrap_or(smallest))
        }
        Boldness::Full | Boldness::Indexing(_) => None,
        Boldness::Mild => Some(smallest),
        Boldness::Least => Some(smallest.min(2)),
    }
}
