use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use opdock_tensor::Tensor;

use crate::TensorInfo;

/// The results of a run, in the graph's order. Index it by name or by position.
pub struct Outputs {
    declared: Arc<[TensorInfo]>,
    tensors: Vec<Tensor>,
}

impl Outputs {
    pub(crate) fn new(declared: Arc<[TensorInfo]>, tensors: Vec<Tensor>) -> Self {
        Self { declared, tensors }
    }

    /// The output of this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.iter()
            .find(|(other, _)| *other == name)
            .map(|(_, tensor)| tensor)
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.declared
            .iter()
            .map(TensorInfo::name)
            .zip(&self.tensors)
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.tensors.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }

    /// The tensors, without their names.
    pub fn into_vec(self) -> Vec<Tensor> {
        self.tensors
    }
}

impl Index<&str> for Outputs {
    type Output = Tensor;

    /// # Panics
    ///
    /// If there is no such output.
    #[track_caller]
    fn index(&self, name: &str) -> &Tensor {
        match self.get(name) {
            Some(tensor) => tensor,
            None => panic!("there is no output `{name}` in {self:?}"),
        }
    }
}

impl Index<usize> for Outputs {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, position: usize) -> &Tensor {
        &self.tensors[position]
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
