use opdock_abi::{OpdockStr, OpdockTensorInfo};
use opdock_tensor::DType;

use crate::Result;

/// The name, element type and shape of a graph's input, output or weight.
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
    /// Any size, with a label for people to read.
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

    /// Whether it is a sequence.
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

    /// Lends `receive` the C form.
    pub(super) fn lend(&self, receive: impl FnOnce(&OpdockTensorInfo)) -> Result<()> {
        let (mut sizes, mut labels) = (Vec::new(), Vec::new());
        for dim in self.shape().unwrap_or_default() {
            let (size, label) = match dim {
                Dim::Fixed(size) => (i64::try_from(*size)?, ""),
                Dim::Named(label) => (-1, label.as_str()),
                Dim::Any => (-1, ""),
            };
            sizes.push(size);
            labels.push(OpdockStr::new(label));
        }
        receive(&OpdockTensorInfo {
            name: OpdockStr::new(&self.name),
            dtype: self.dtype.to_dlpack(),
            rank: if self.shape.is_some() {
                sizes.len().try_into()?
            } else {
                -1
            },
            shape: sizes.as_ptr(),
            labels: labels.as_ptr(),
            ..OpdockTensorInfo::EMPTY
        });
        Ok(())
    }
}
