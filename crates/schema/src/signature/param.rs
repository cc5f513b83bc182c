//! The type variables, tensors and attributes of a signature.

use super::Expr;
use crate::{AttrType, ElementType, Value};

/// An element type that each call chooses: `T: f32 | f64`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeVar {
    pub(super) name: String,
    pub(super) choices: Vec<ElementType>,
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
    pub(super) name: String,
    pub(super) element: Element,
    pub(super) dims: Vec<Dim>,
    pub(super) list_len: Option<Box<Dim>>,
    pub(super) memory: Memory,
    pub(super) is_optional: bool,
    pub(super) is_mut: bool,
    pub(super) is_const: bool,
    pub(super) is_strided: bool,
    pub(super) is_scratch: bool,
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

    /// Its dimensions, of which at most one [is a group](Dim::is_group). A scalar has none.
    pub fn dims(&self) -> &[Dim] {
        &self.dims
    }

    /// Whether a call may leave it out: `bias?: f32[n]`. An optional output is made only on request.
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// Whether the op changes this input in place: `mut x: f32[n]`.
    pub fn is_mut(&self) -> bool {
        self.is_mut
    }

    /// Whether only the kernel's `prepare` reads this input's elements: `const w: f32[n]`.
    pub fn is_const(&self) -> bool {
        self.is_const
    }

    /// Whether it may have gaps or another order than row-major: `strided x: f32[n, m]`.
    pub fn is_strided(&self) -> bool {
        self.is_strided
    }

    /// Whether this output is the kernel's workspace, and is never returned: `scratch t: f32[n]`.
    pub fn is_scratch(&self) -> bool {
        self.is_scratch
    }

    /// Whether the kernel gives a part of this output's shape: `index: i64[?]`.
    pub fn is_dynamic(&self) -> bool {
        (self.dims.iter()).any(|dim| matches!(dim, Dim::Dynamic | Dim::DynamicGroup))
    }

    /// Where its elements are when the op runs on another device than the CPU.
    pub fn memory(&self) -> Memory {
        self.memory
    }

    /// If it is a list, as in `xs: [f32[_]; n]`, the number of tensors. The rest describes each.
    pub fn list_len(&self) -> Option<&Dim> {
        self.list_len.as_deref()
    }

    /// Its dimensions, and then the length of its list.
    #[doc(hidden)]
    pub fn sizes(&self) -> impl Iterator<Item = &Dim> + Clone {
        self.dims.iter().chain(self.list_len())
    }
}

/// Where a [`TensorParam`]'s elements are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// On the device that the call runs on.
    Device,
    /// `host`: on the CPU.
    Host,
    /// `host?`: on either, as the caller likes.
    Either,
}

/// The element type of a [`TensorParam`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// Always this type.
    Fixed(ElementType),
    /// The type variable at this index of [`Signature::type_vars`](crate::Signature::type_vars).
    Var(usize),
    /// `_`: any type but `str`. Inputs only.
    Any,
    /// `?`: the kernel hands over a tensor of its own, of any type and with any strides. Outputs only.
    Dynamic,
}

/// One entry between a [`TensorParam`]'s brackets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// `3`: exactly this size.
    Fixed(usize),
    /// `n`: the same size wherever the letter appears, or the value of the attribute `n`.
    Named(String),
    /// `_`: any size. Inputs only.
    Any,
    /// `..s`: any number of dimensions, the same wherever the name appears. On an input, a bare
    /// `..` has an empty name and is tied to no other. The name may be an `int[]` attribute's.
    Group(String),
    /// `?`: a size that the kernel gives. Outputs only.
    Dynamic,
    /// `2 * d`: a size that follows from letters and attributes.
    Computed(Expr),
    /// `..~s`: dimensions that broadcast to the group `s`, by NumPy's rules. Inputs only.
    Broadcast(String),
    /// `..?`: any number of dimensions that the kernel gives. Outputs only.
    DynamicGroup,
}

impl Dim {
    /// Whether `letter` is this size, or is in its arithmetic.
    #[doc(hidden)]
    pub fn has_letter(&self, letter: &str) -> bool {
        match self {
            Self::Named(name) => name == letter,
            Self::Computed(expr) => expr.has_name(letter),
            _ => false,
        }
    }

    /// Whether it stands for any number of dimensions.
    pub fn is_group(&self) -> bool {
        matches!(
            self,
            Self::Group(_) | Self::Broadcast(_) | Self::DynamicGroup
        )
    }
}

/// An attribute: `alpha: float = 1.0`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AttrParam {
    pub(super) name: String,
    pub(super) ty: AttrType,
    pub(super) default: Option<Value>,
    pub(super) type_var: Option<usize>,
    pub(super) is_optional: bool,
    pub(super) is_const: bool,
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

    /// Its value when a call gives none. Without one it is required, unless it is optional.
    pub fn default(&self) -> Option<&Value> {
        self.default.as_ref()
    }

    /// Whether a call may leave it without a value: `cap?: float`.
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// Whether it is given when the op is prepared: `const block: int`.
    pub fn is_const(&self) -> bool {
        self.is_const
    }

    /// For `dtype: T`, the index of the type variable that it chooses. Its value is then a
    /// `string`, the name of an element type.
    pub fn type_var(&self) -> Option<usize> {
        self.type_var
    }
}
