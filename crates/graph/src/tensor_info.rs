use std::fmt;

use opdock_tensor::{DType, TensorRef};

/// The name, element type and shape of a graph's input, output or weight.
///
/// It prints as `input_ids: i64[batch, 16, ?]`, and with `[..]` when the rank is unknown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorInfo {
    name: String,
    dtype: DType,
    shape: Option<Vec<Dim>>,
    is_sequence: bool,
}

/// One dimension of a [`TensorInfo`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Exactly this size.
    Fixed(usize),
    /// Any size. The name is a label: real models reuse one for sizes that differ.
    Named(String),
    /// Any size.
    Any,
}

impl TensorInfo {
    /// A tensor of any rank.
    pub fn new(name: impl Into<String>, dtype: DType) -> Self {
        Self {
            name: name.into(),
            dtype,
            shape: None,
            is_sequence: false,
        }
    }

    /// Describes exactly `tensor`.
    pub fn of(name: impl Into<String>, tensor: &TensorRef) -> Self {
        Self::new(name, tensor.dtype()).with_shape(tensor.shape().iter().copied().map(Dim::Fixed))
    }

    /// Fixes the rank.
    #[must_use]
    pub fn with_shape(mut self, shape: impl IntoIterator<Item = Dim>) -> Self {
        self.shape = Some(shape.into_iter().collect());
        self
    }

    /// Makes it an output that is any number of such tensors.
    #[must_use]
    pub fn into_sequence(mut self) -> Self {
        self.is_sequence = true;
        self
    }

    /// Whether it is a sequence, whose items a run returns as `NAME.0`, `NAME.1` and so on.
    pub fn is_sequence(&self) -> bool {
        self.is_sequence
    }

    /// Its name in the program.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its dimensions, unless even their number is unknown.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    pub(crate) fn admits(&self, tensor: &TensorRef) -> bool {
        let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
        let sizes = tensor.shape();
        tensor.dtype() == self.dtype
            && self
                .shape()
                .is_none_or(|dims| dims.len() == sizes.len() && dims.iter().zip(sizes).all(fits))
    }

    /// The printed form without the name.
    pub(crate) fn type_text(&self) -> String {
        let dims = match self.shape() {
            Some(dims) => dims
                .iter()
                .map(Dim::to_string)
                .collect::<Vec<_>>()
                .join(", "),
            None => "..".to_owned(),
        };
        let form = if self.is_sequence { "sequence of " } else { "" };
        format!("{form}{}[{dims}]", self.dtype)
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.type_text())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.escape_debug().fmt(f),
            Self::Any => f.write_str("?"),
        }
    }
}
