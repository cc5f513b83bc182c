//! The declaration of an op.

mod expr;
mod names;
mod param;
mod parse;
mod parse_expr;
mod parse_tensor;
mod print;
mod solve;
mod versions;

use std::str::FromStr;
use std::sync::Arc;

pub use expr::{Expr, Function, Operator};
pub use param::{AttrParam, Dim, Element, Memory, TensorParam, TypeVar};
pub use solve::Solved;

use crate::ParseError;

/// An op's name, tensors and attributes.
///
/// ```text
/// demo::scale_rows(x: f32[n, m], scale: f32[n], *, alpha: float = 1.0) -> (y: f32[n, m])
/// base::softmax<T: f32 | f64>(x: T[..s, n]) -> (y: T[..s, n])
/// demo::nonzero(x: f32[n]) -> (index: i64[?])
/// demo::add_bias(mut x: f32[_, n], bias?: f32[n]) -> ()
/// demo::gate(x: f32[..s, 2 * d]) -> (y: f32[..s, d]) where d % 8 == 0
/// ```
///
/// Every value of this type is valid: its names are unique, and the inputs and attributes of a call
/// determine every size and type that it names. `Display` writes one canonical line, which
/// parses to an equal signature. Clones share their contents.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signature(Arc<Parts>);

#[derive(Debug, Default, PartialEq, Eq)]
struct Parts {
    name: String,
    namespace_len: usize,
    type_vars: Vec<TypeVar>,
    inputs: Vec<TensorParam>,
    attrs: Vec<AttrParam>,
    outputs: Vec<TensorParam>,
    constraints: Vec<Expr>,
    solution: Vec<Solved>,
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

    /// The tensors that the op produces: the required ones, the optional ones, and then its scratch.
    pub fn outputs(&self) -> &[TensorParam] {
        &self.0.outputs
    }

    /// The parameters after `*`.
    pub fn attrs(&self) -> &[AttrParam] {
        &self.0.attrs
    }

    /// The conditions after `where`, all of which a call must meet.
    pub fn constraints(&self) -> &[Expr] {
        &self.0.constraints
    }

    /// The letters in the order in which they first appear, which is the order of a kernel's `sizes`.
    /// A name that is an attribute is not among them.
    pub fn letters(&self) -> Vec<&str> {
        let mut letters: Vec<&str> = Vec::new();
        let mut note = |name| {
            if !letters.contains(&name) && self.attrs().iter().all(|attr| attr.name() != name) {
                letters.push(name);
            }
        };
        for dim in self.inputs().iter().flat_map(TensorParam::sizes) {
            match dim {
                Dim::Named(name) => note(name.as_str()),
                Dim::Computed(expr) => expr.each_leaf(&mut |leaf| {
                    if let Expr::Name(name) = leaf {
                        note(name);
                    }
                }),
                _ => {}
            }
        }
        letters
    }

    /// The order in which a call works out the letters that stand only in arithmetic.
    #[doc(hidden)]
    pub fn solution(&self) -> &[Solved] {
        &self.0.solution
    }
}

impl FromStr for Signature {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text)
    }
}
