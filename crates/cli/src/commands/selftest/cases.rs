//! Inputs made from a signature alone.

use opdock::schema::{Dim, Element, TensorParam};
use opdock::{DType, Signature, Tensor};

use crate::tensors::scalar::{self, Scalar, part, round};

/// The most combinations of element types that are tried for one op. It is enough for every choice
/// of a single type variable.
const MAX_TYPINGS: usize = DType::ALL.len();
const MAX_ELEMENTS: usize = 1 << 22;
/// The most tensors in a list, and how many it has unless the signature gives a number.
const MAX_LIST_LEN: usize = 64;
const LIST_LEN: usize = 3;

/// The sizes that `..s` and the innermost letter stand for. They cover empty tensors, and sizes just
/// below and above that of a work group.
const SIZES: [(&[usize], usize); 10] = [
    (&[], 1),
    (&[3], 5),
    (&[0], 4),
    (&[3], 0),
    (&[2], 64),
    (&[2, 3], 257),
    (&[300], 33),
    (&[7], 1000),
    (&[1], 70_001),
    (&[100_003], 1),
];

#[derive(Clone, Copy)]
enum Values {
    /// Up to this size.
    Random(f64),
    /// With an infinity, a NaN or only zeros in some rows.
    Special,
}

pub struct Case {
    group: &'static [usize],
    innermost: usize,
    values: Values,
}

pub fn cases(signature: &Signature) -> Vec<Case> {
    let case = |(group, innermost), values| Case {
        group,
        innermost,
        values,
    };
    let mut cases: Vec<_> = SIZES.map(|size| case(size, Values::Random(4.0))).into();
    // Only these ops promise a result for values whose exponentials or squares overflow.
    if signature.namespace() == "base" {
        let extremes = [Values::Random(200.0), Values::Random(1e30), Values::Special];
        cases.extend(extremes.map(|values| case((&[6], 100), values)));
    }
    cases
}

/// Each choice of type variables, as the types of the inputs.
pub fn typings(signature: &Signature) -> Vec<Vec<DType>> {
    let mut choices = vec![Vec::new()];
    for variable in signature.type_vars() {
        let longer = choices.iter().flat_map(|earlier| {
            let types = variable.choices().iter();
            types.map(move |ty| [&earlier[..], &[*ty]].concat())
        });
        choices = longer.take(MAX_TYPINGS).collect();
    }
    let typing = |choice: &Vec<_>| {
        let dtype = |element| match element {
            Element::Fixed(ty) => ty.name().parse().ok(),
            Element::Var(index) => opdock::schema::ElementType::name(choice[index])
                .parse()
                .ok(),
            _ => None,
        };
        let inputs = signature.inputs().iter();
        inputs.map(|input| dtype(input.element())).collect()
    };
    choices.iter().filter_map(typing).collect()
}

impl Case {
    /// The tensors of each input that has one of `types`, unless one would be too large or could
    /// not hold its values. They are the same on every call.
    pub fn inputs(&self, signature: &Signature, types: &[DType]) -> Option<Vec<Vec<Tensor>>> {
        let last_dims = signature
            .inputs()
            .iter()
            .filter_map(|input| input.dims().last());
        let innermost = last_dims
            .into_iter()
            .find(|dim| !matches!(dim, Dim::Fixed(_)));
        // An input that may broadcast to a group of dimensions gets the group's full shape.
        let is_innermost = |dim: &Dim| match (dim, innermost) {
            (Dim::Group(a) | Dim::Broadcast(a), Some(Dim::Group(b) | Dim::Broadcast(b))) => a == b,
            _ => Some(dim) == innermost,
        };
        let sizes = |dim: &Dim| match dim {
            Dim::Fixed(size) => vec![*size],
            _ if dim.is_group() && is_innermost(dim) => [self.group, &[self.innermost]].concat(),
            _ if dim.is_group() => self.group.to_vec(),
            _ if is_innermost(dim) => vec![self.innermost],
            _ => vec![self.group.iter().product()],
        };
        let mut seed = 0;
        let tensors = |(input, &dtype): (&TensorParam, _)| {
            let shape: Vec<_> = input.dims().iter().flat_map(sizes).collect();
            let len = shape.iter().try_fold(1usize, |len, &n| len.checked_mul(n));
            let len = len.filter(|&len| len <= MAX_ELEMENTS)?;
            let count = match input.list_len() {
                None => 1,
                Some(&Dim::Fixed(count)) => count.min(MAX_LIST_LEN),
                Some(_) => LIST_LEN,
            };
            let tensor = |_| {
                seed += 1;
                let element = |index| element(dtype, self.value(seed, index));
                let values: Vec<_> = (0..len).map(element).collect();
                scalar::collect(&values, dtype, &shape, |_| "a value").ok()
            };
            (0..count).map(tensor).collect()
        };
        signature.inputs().iter().zip(types).map(tensors).collect()
    }

    fn value(&self, seed: u64, index: usize) -> f64 {
        let mixed = (index as u64 + (seed << 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let unit = (mixed >> 40) as f64 / f64::from(1 << 23) - 1.0;
        match self.values {
            Values::Random(scale) => unit * scale,
            Values::Special => match (index / self.innermost, index % self.innermost) {
                (1, 70) => f64::INFINITY,
                (2, 70) => f64::NEG_INFINITY,
                (3, 70) => f64::NAN,
                (4, _) => 0.0,
                _ => unit,
            },
        }
    }
}

/// Integers and bools get 0 or 1, which suits a flag, a count and most indices.
fn element(dtype: DType, value: f64) -> Scalar {
    match (dtype, round(value, part(dtype))) {
        (DType::Str, _) => Scalar::Text(format!("{value:.2}")),
        (DType::C64 | DType::C128, Some(real)) => Scalar::Complex([real, real.fract()]),
        (DType::F8E8M0, Some(value)) => Scalar::Float(value.abs().max(f32::EPSILON.into())),
        (_, Some(value)) => Scalar::Float(value),
        (_, None) => Scalar::Int((value > 0.0).into()),
    }
}
