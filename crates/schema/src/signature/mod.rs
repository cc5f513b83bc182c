//! The declaration of an op.

mod names;
mod parse;
mod print;

use std::str::FromStr;
use std::sync::Arc;

use crate::{AttrType, ElementType, ParseError, Value};

/// An op's name, tensors and attributes.
///
/// ```text
/// demo::scale_rows(x: f32[n, m], scale: f32[n], *, alpha: float = 1.0) -> (y: f32[n, m])
/// base::softmax<T: f32 | f64>(x: T[..s, n]) -> (y: T[..s, n])
/// demo::nonzero(x: f32[n]) -> (index: i64[?])
/// demo::add_bias(mut x: f32[_, n], bias?: f32[n]) -> ()
/// ```
///
/// Every value of this type is valid: its names are unique, and required inputs give every
/// letter, group and type variable of its outputs. `Display` writes one canonical line, which
/// parses to an equal signature. Clones share their contents.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature(Arc<Parts>);

#[derive(Debug, PartialEq, Eq)]
struct Parts {
    name: String,
    namespace_len: usize,
    type_vars: Vec<TypeVar>,
    inputs: Vec<TensorParam>,
    attrs: Vec<AttrParam>,
    outputs: Vec<TensorParam>,
}

impl Signature {
    /// Parses and validates a signature. Any white space may stand between tokens.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        parse::signature(text)
    }

    /// The full name, such as `demo::scale_rows`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The part of the name before `::`.
    pub fn namespace(&self) -> &str {
        &self.0.name[..self.0.namespace_len]
    }

    /// The part of the name after `::`.
    pub fn short_name(&self) -> &str {
        &self.0.name[self.0.namespace_len + "::".len()..]
    }

    /// The type variables, which [`Element::Var`] indexes.
    pub fn type_vars(&self) -> &[TypeVar] {
        &self.0.type_vars
    }

    /// The tensors that a caller passes.
    pub fn inputs(&self) -> &[TensorParam] {
        &self.0.inputs
    }

    /// The tensors that the op produces.
    pub fn outputs(&self) -> &[TensorParam] {
        &self.0.outputs
    }

    /// The parameters after `*`.
    pub fn attrs(&self) -> &[AttrParam] {
        &self.0.attrs
    }

    /// Whether the two are equal but for the choices of their type variables.
    ///
    /// Kernels for one op on different devices must agree, yet each may support its own types.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.0.type_vars.iter(), other.0.type_vars.iter());
        self.0.name == other.0.name
            && ours.map(TypeVar::name).eq(theirs.map(TypeVar::name))
            && self.0.inputs == other.0.inputs
            && self.0.attrs == other.0.attrs
            && self.0.outputs == other.0.outputs
    }
}

impl FromStr for Signature {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text)
    }
}

/// An element type that each call chooses: `T: f32 | f64`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeVar {
    name: String,
    choices: Vec<ElementType>,
}

impl TypeVar {
    /// The variable's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The types it may stand for, as written: at least one, and none twice.
    pub fn choices(&self) -> &[ElementType] {
        &self.choices
    }
}

/// An input or an output: `x: f32[n, m]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorParam {
    name: String,
    element: Element,
    dims: Vec<Dim>,
    is_optional: bool,
    is_mut: bool,
}

impl TensorParam {
    /// The parameter's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Its dimensions, of which at most one is a [`Dim::Group`]. A scalar has none.
    pub fn dims(&self) -> &[Dim] {
        &self.dims
    }

    /// Whether a call may leave this input out: `bias?: f32[n]`.
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// Whether the op changes this input in place: `mut x: f32[n]`.
    pub fn is_mut(&self) -> bool {
        self.is_mut
    }
}

/// The element type of a [`TensorParam`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// Always this type.
    Fixed(ElementType),
    /// The type variable at this index of [`Signature::type_vars`].
    Var(usize),
}

/// One entry between a [`TensorParam`]'s brackets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// `3`: exactly this size.
    Fixed(usize),
    /// `n`: the same size wherever the letter appears.
    Named(String),
    /// `_`: any size. Inputs only.
    Any,
    /// `..s`: any number of dimensions, the same wherever the name appears. On an input, a bare
    /// `..` has an empty name and is tied to no other.
    Group(String),
    /// `?`: a size that the kernel gives. Outputs only.
    Dynamic,
}

/// An attribute: `alpha: float = 1.0`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AttrParam {
    name: String,
    ty: AttrType,
    default: Option<Value>,
}

impl AttrParam {
    /// The attribute's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type.
    pub fn ty(&self) -> AttrType {
        self.ty
    }

    /// Its value when a call gives none. An attribute without a default is required.
    pub fn default(&self) -> Option<&Value> {
        self.default.as_ref()
    }
}
