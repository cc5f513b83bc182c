//! Inputs made from a signature alone.

use half::{bf16, f16};
use opdock::schema::{Dim, Element};
use opdock::{DType, Signature, Tensor};

/// The most combinations of element types that are tried for one op.
const MAX_TYPINGS: usize = 16;
const MAX_ELEMENTS: usize = 1 << 22;

/// What `..s` and the innermost letter stand for: empty tensors, and sizes on both sides of a work
/// group's.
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
    /// A tensor for each input, unless one would be too large. The same on every call.
    pub fn inputs(&self, signature: &Signature, types: &[DType]) -> Option<Vec<Tensor>> {
        let last_dims = signature
            .inputs()
            .iter()
            .filter_map(|input| input.dims().last());
        let innermost = last_dims
            .into_iter()
            .find(|dim| !matches!(dim, Dim::Fixed(_)));
        let sizes = |dim: &Dim| match dim {
            Dim::Fixed(size) => vec![*size],
            Dim::Group(_) if Some(dim) == innermost => [self.group, &[self.innermost]].concat(),
            Dim::Group(_) => self.group.to_vec(),
            _ if Some(dim) == innermost => vec![self.innermost],
            _ => vec![self.group.iter().product()],
        };
        let inputs = signature.inputs().iter().zip(types).zip(1..);
        let tensor = |((input, &dtype), seed): ((&opdock::schema::TensorParam, _), u64)| {
            let shape: Vec<_> = input.dims().iter().flat_map(sizes).collect();
            let len = shape.iter().try_fold(1usize, |len, &n| len.checked_mul(n));
            let values = (0..len.filter(|&len| len <= MAX_ELEMENTS)?).map(|i| self.value(seed, i));
            let bytes: Vec<_> = values.flat_map(|value| encode(dtype, value)).collect();
            Tensor::from_bytes(&bytes, dtype, &shape).ok()
        };
        inputs.map(tensor).collect()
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

/// Other types than the floats get 0 or 1, which suits a flag, a count and most indices.
fn encode(dtype: DType, value: f64) -> impl Iterator<Item = u8> {
    let mut bytes = [0; 16];
    let size = dtype.size();
    match dtype {
        DType::F64 => bytes[..size].copy_from_slice(&value.to_ne_bytes()),
        DType::F32 => bytes[..size].copy_from_slice(&(value as f32).to_ne_bytes()),
        DType::F16 => bytes[..size].copy_from_slice(&f16::from_f64(value).to_ne_bytes()),
        DType::Bf16 => bytes[..size].copy_from_slice(&bf16::from_f64(value).to_ne_bytes()),
        _ if cfg!(target_endian = "little") => bytes[0] = u8::from(value > 0.0),
        _ => bytes[size - 1] = u8::from(value > 0.0),
    }
    bytes.into_iter().take(size)
}
