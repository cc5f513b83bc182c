use std::ops::Deref;

use opdock_graph::{CompiledGraph, Handle, Refusal};

/// A loaded model, which dereferences to its [`CompiledGraph`].
///
/// It keeps the graph alive, and in the map however full that is. It may outlive the runtime.
#[derive(Debug, Clone)]
pub struct Model {
    graph: Handle<CompiledGraph>,
    key: String,
    refusals: Vec<Refusal>,
}

impl Model {
    pub(super) fn new(key: String, refusals: Vec<Refusal>, graph: Handle<CompiledGraph>) -> Self {
        Self {
            graph,
            key,
            refusals,
        }
    }

    /// Its key in [`Runtime::models`](crate::Runtime::models): the caller's, or its fingerprint.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The backends and devices that this load passed over, and why.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }
}

impl Deref for Model {
    type Target = CompiledGraph;

    #[inline]
    fn deref(&self) -> &CompiledGraph {
        &self.graph
    }
}
