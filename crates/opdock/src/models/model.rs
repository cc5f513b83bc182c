use std::borrow::Borrow;
use std::ops::Deref;

use opdock_graph::{CompiledGraph, Handle, PendingRun, Refusal, RunOptions};
use opdock_tensor::Tensor;

use super::CacheUse;

/// A loaded model, which dereferences to its [`CompiledGraph`].
///
/// It keeps the graph alive, and in the map however full that is. It may outlive the runtime.
#[derive(Debug, Clone)]
pub struct Model {
    graph: Handle<CompiledGraph>,
    key: String,
    refusals: Vec<Refusal>,
    pub(super) cache_use: Option<CacheUse>,
}

impl Model {
    /// A model that was filed under its caller's key, and whose graph has its refusals.
    pub(super) fn keyed(key: &str, graph: Handle<CompiledGraph>) -> Self {
        Self::new(key.to_owned(), graph.refusals().to_vec(), graph)
    }

    pub(super) fn new(key: String, refusals: Vec<Refusal>, graph: Handle<CompiledGraph>) -> Self {
        Self {
            graph,
            key,
            refusals,
            cache_use: None,
        }
    }

    /// Its key in [`Runtime::models`](crate::Runtime::models): the caller's, or its fingerprint.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The backends and devices that this load passed over, and why. A device whose driver is there
    /// but does not work has `driver` in place of a backend.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// What this load found in the [cache on disk](crate::Builder::cache). It is `None` if it did not
    /// look: the map had the model, there is no cache that can be used, or the backend saves no graphs.
    pub fn cache_use(&self) -> Option<&CacheUse> {
        self.cache_use.as_ref()
    }

    /// Starts a run on a thread of its own, to be awaited on any executor. An input is a `Tensor`,
    /// or an `Arc` of one. Dropping the result cancels the run.
    pub fn spawn(
        &self,
        inputs: impl IntoIterator<Item = (impl Into<String>, impl Borrow<Tensor> + Send + 'static)>,
        options: RunOptions<'static>,
    ) -> PendingRun {
        PendingRun::spawn(self.graph.clone(), inputs, options)
    }
}

impl Deref for Model {
    type Target = CompiledGraph;

    #[inline]
    fn deref(&self) -> &CompiledGraph {
        &self.graph
    }
}
