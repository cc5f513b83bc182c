use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use opdock_tensor::Tensor;

use crate::TensorInfo;

/// The results of a run, in the graph's order. Index it by name or by position.
///
/// The items of a sequence are named `NAME.0`, `NAME.1` and so on.
pub struct Outputs {
    declared: Arc<[TensorInfo]>,
    tensors: Vec<Tensor>,
}

impl Outputs {
    /// Each result has the position of its output, and they are in that order.
    pub(crate) fn new(declared: &Arc<[TensorInfo]>, results: Vec<(usize, Tensor)>) -> Self {
        let is_as_declared =
            results.len() == declared.len() && !declared.iter().any(TensorInfo::is_sequence);
        let describe = |items: &'_ [(usize, Tensor)]| -> Vec<_> {
            let info = &declared[items[0].0];
            let item = |place| TensorInfo::new(format!("{}.{place}", info.name()), info.dtype());
            match info.is_sequence() {
                true => (0..items.len()).map(item).collect(),
                false => vec![info.clone()],
            }
        };
        Self {
            declared: match is_as_declared {
                true => Arc::clone(declared),
                false => (results.chunk_by(|a, b| a.0 == b.0).flat_map(describe)).collect(),
            },
            tensors: results.into_iter().map(|(_, tensor)| tensor).collect(),
        }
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
