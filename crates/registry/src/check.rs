//! What it means for tensors to fit a signature, and the message when they do not.
//!
//! This is the definition. [`Plan`](crate::plan::Plan) is a shortcut to the same "yes".

use std::ops::Range;

use opdock_schema::{Dim, Element, ElementType, Signature, TensorParam};
use opdock_tensor::{DType, DeviceId, TensorRef, class};

use crate::bools::has_bools;
use crate::error::{Refusal, refuse};

/// A signature beside one tensor, or `None`, for each of its inputs and outputs.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub(crate) signature: &'a Signature,
    pub(crate) tensors: &'a [Option<&'a TensorRef>],
}

impl<'a> Arguments<'a> {
    /// Checks the tensors that are present. Bit `i` of `writable` says that tensor `i` was borrowed
    /// exclusively. Allocates only to refuse.
    pub(crate) fn check(self, device: DeviceId, writable: u32) -> Result<(), Refusal> {
        let inputs = self.signature.inputs().len();
        for (index, (param, tensor)) in params(self.signature).zip(self.tensors).enumerate() {
            let name = param.name();
            let Some(tensor) = tensor else {
                if index < inputs && !param.is_optional() {
                    refuse!(Missing, name, "input {name} is missing");
                }
                continue;
            };
            if param.dims().contains(&Dim::Dynamic) {
                refuse!(
                    Shape,
                    name,
                    "{name} cannot be supplied, because the kernel decides its size"
                );
            }
            if tensor.device() != device {
                refuse!(
                    Device,
                    name,
                    "{name} is on {}, but the call runs on {device}",
                    tensor.device()
                );
            }
            self.check_type(param, tensor)?;
            self.check_shape(param, tensor.shape())?;
            if !tensor.is_contiguous() {
                refuse!(
                    NotContiguous,
                    name,
                    "{name} is not contiguous; pass a row-major copy"
                );
            }
            if tensor.class() & class::MISALIGNED != 0 {
                let (dtype, size) = (tensor.dtype(), tensor.dtype().size());
                refuse!(
                    Misaligned,
                    name,
                    "{name} is not aligned to the {size} bytes of {dtype}; pass a copy"
                );
            }
            if has_bools(tensor)
                && let Err(error) = tensor.as_slice::<bool>()
            {
                refuse!(Type, name, "{name} is invalid: {error}");
            }
            if index >= inputs || param.is_mut() {
                self.check_written(index, name, tensor, writable)?;
            }
        }
        Ok(())
    }

    fn check_type(self, param: &TensorParam, tensor: &TensorRef) -> Result<(), Refusal> {
        let (name, found) = (param.name(), tensor.dtype());
        if !choices(self.signature, param).any(|dtype| dtype == found) {
            let choices: Vec<_> = choices(self.signature, param).map(DType::name).collect();
            refuse!(
                Type,
                name,
                "{name} is {found}, but must be {}",
                choices.join(" or ")
            );
        }
        if let Element::Var(var) = param.element()
            && let Some((source, bound)) = self.type_of(var)
            && bound != found
        {
            let var = self.signature.type_vars()[var].name();
            refuse!(
                Type,
                name,
                "{name} is {found}, but {var} = {bound} (from {source})"
            );
        }
        Ok(())
    }

    fn check_shape(self, param: &TensorParam, shape: &[usize]) -> Result<(), Refusal> {
        let name = param.name();
        let (least, open) = rank(param);
        if shape.len() < least || shape.len() > least && !open {
            let at_least = if open { "at least " } else { "" };
            let plural = if least == 1 { "" } else { "s" };
            refuse!(
                Shape,
                name,
                "{name} has shape {shape:?}, but must have {at_least}{least} dimension{plural}"
            );
        }
        for (dim, axes) in axes(param, shape.len()) {
            let sizes = &shape[axes.clone()];
            let found = || match shape.len() {
                1 if sizes[0] == 1 => "1 element".to_owned(),
                1 => format!("{} elements", sizes[0]),
                _ => format!("size {} in dimension {}", sizes[0], axes.start),
            };
            match (dim, self.sizes_of(dim)) {
                (Dim::Fixed(size), _) if sizes[0] != *size => {
                    refuse!(Shape, name, "{name} has {}, but must have {size}", found())
                }
                (Dim::Named(letter), Some((source, axis, bound))) if bound != sizes => {
                    let (found, bound) = (found(), bound[0]);
                    refuse!(
                        Shape,
                        name,
                        "{name} has {found}, but {letter} = {bound} (from {source}, dimension {axis})"
                    )
                }
                (Dim::Group(group), Some((source, _, bound))) if bound != sizes => {
                    refuse!(
                        Shape,
                        name,
                        "{name} has shape {shape:?}, but ..{group} = {bound:?} (from {source})"
                    )
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_written(
        self,
        index: usize,
        name: &str,
        tensor: &TensorRef,
        writable: u32,
    ) -> Result<(), Refusal> {
        if writable & (1 << index) == 0 {
            refuse!(
                ReadOnly,
                name,
                "{name} is changed in place, so it must be passed with `input_mut`"
            );
        }
        if tensor.is_read_only() {
            refuse!(
                ReadOnly,
                name,
                "{name} is written, but the tensor is read-only"
            );
        }
        for (position, (param, other)) in params(self.signature).zip(self.tensors).enumerate() {
            if position != index && other.is_some_and(|other| tensor.overlaps(other)) {
                refuse!(
                    Overlap,
                    name,
                    "{name} is written, but shares memory with {}",
                    param.name()
                );
            }
        }
        Ok(())
    }

    /// The element type and shape of an output, after a successful check. `?` is `None`.
    pub(crate) fn output(self, param: &TensorParam) -> (DType, Vec<Option<usize>>) {
        const BOUND: &str = "a required input gives every variable of an output";
        let dtype = match param.element() {
            Element::Var(var) => self.type_of(var).expect(BOUND).1,
            _ => choices(self.signature, param)
                .next()
                .expect("a fixed type is its own choice"),
        };
        let mut shape = Vec::new();
        for dim in param.dims() {
            match dim {
                Dim::Fixed(size) => shape.push(Some(*size)),
                Dim::Dynamic => shape.push(None),
                _ => shape.extend(self.sizes_of(dim).expect(BOUND).2.iter().copied().map(Some)),
            }
        }
        (dtype, shape)
    }

    fn present(self) -> impl Iterator<Item = (&'a TensorParam, &'a TensorRef)> {
        params(self.signature)
            .zip(self.tensors)
            .filter_map(|(param, tensor)| Some((param, (*tensor)?)))
    }

    /// The first tensor that has this type variable, and its type.
    fn type_of(self, var: usize) -> Option<(&'a str, DType)> {
        let (param, tensor) = self
            .present()
            .find(|(param, _)| param.element() == Element::Var(var))?;
        Some((param.name(), tensor.dtype()))
    }

    /// The first tensor that has this letter or group, the axis where it starts, and its sizes.
    /// That tensor comes no later than the one being checked, so its rank is known to fit.
    fn sizes_of(self, dim: &Dim) -> Option<(&'a str, usize, &'a [usize])> {
        if !is_variable(dim) {
            return None;
        }
        let (param, tensor) = self
            .present()
            .find(|(param, _)| param.dims().contains(dim))?;
        let (_, axes) = axes(param, tensor.shape().len()).find(|(other, _)| *other == dim)?;
        Some((param.name(), axes.start, &tensor.shape()[axes]))
    }
}

/// The inputs, then the outputs.
pub(crate) fn params(signature: &Signature) -> impl Iterator<Item = &TensorParam> + Clone {
    signature.inputs().iter().chain(signature.outputs())
}

/// Whether every use of `dim` in a signature must agree.
pub(crate) fn is_variable(dim: &Dim) -> bool {
    matches!(dim, Dim::Named(name) | Dim::Group(name) if !name.is_empty())
}

/// The least rank of a parameter, and whether a group lets it be greater.
pub(crate) fn rank(param: &TensorParam) -> (usize, bool) {
    let open = param.dims().iter().any(|dim| matches!(dim, Dim::Group(_)));
    (param.dims().len() - usize::from(open), open)
}

/// The axes that each dimension of `param` stands for, in a tensor whose rank fits.
fn axes(param: &TensorParam, rank: usize) -> impl Iterator<Item = (&Dim, Range<usize>)> {
    let mut next = 0;
    param.dims().iter().map(move |dim| {
        let start = next;
        next += if matches!(dim, Dim::Group(_)) {
            rank + 1 - param.dims().len()
        } else {
            1
        };
        (dim, start..next)
    })
}

/// The element types that `param` may have.
pub(crate) fn choices(signature: &Signature, param: &TensorParam) -> impl Iterator<Item = DType> {
    let (fixed, listed) = match param.element() {
        Element::Fixed(fixed) => (Some(fixed), &[][..]),
        Element::Var(var) => (None, signature.type_vars()[var].choices()),
        _ => (None, &[][..]),
    };
    fixed
        .into_iter()
        .chain(listed.iter().copied())
        .filter_map(dtype)
}

fn dtype(element: ElementType) -> Option<DType> {
    macro_rules! same_names {
        ($($name:ident)+) => {
            match element { $(ElementType::$name => Some(DType::$name),)+ _ => None }
        };
    }
    same_names!(Bool I8 I16 I32 I64 U8 U16 U32 U64 F16 Bf16 F32 F64)
}
