//! Models: loaded once, kept in a map, and run by any number of threads.
//!
//! ```
//! use opdock::{Runtime, View};
//!
//! # #[cfg(feature = "rten")] {
//! # let folder = opdock_fixtures::Folder::new();
//! # let path = folder.path().join("affine.onnx");
//! # std::fs::write(&path, opdock_fixtures::onnx::affine())?;
//! let runtime = Runtime::new()?;
//! let model = runtime.load_model(&path)?;
//! let x = View::new(&[1.0f32, 2.0], &[1, 2])?;
//! let outputs = model.run(&[("x", &x)])?;
//! assert_eq!(outputs["y"].as_slice::<f32>()?, [3.0, 7.0]);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The features `onnxruntime` and `rten` link in the two backends for ONNX.

mod choice;
mod error;
mod fallback;
mod model;
mod source;
mod spec;

use std::path::Path;

pub use error::{ModelCause, ModelError};
pub use model::Model;
use opdock_graph::{
    Backends, Bounds, BuildError, CompiledGraph, Fingerprint, GraphMap, RegisteredBackend,
};
pub use spec::{ModelSpec, Progress};

use crate::{Builder, Runtime};

/// The backends that are tried first, in this order. Others follow as they were added.
const PREFERRED: [&str; 2] = ["onnxruntime", "rten"];

/// A runtime's backends, and the graphs that they have compiled.
#[derive(Debug)]
pub(crate) struct Models {
    map: GraphMap<String, CompiledGraph, ModelCause>,
    warned: fallback::Warned,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Limits {
    entries: Option<usize>,
    bytes: Option<u64>,
}

impl Models {
    pub(crate) fn new(limits: Limits) -> Self {
        let bounds = Bounds::new()
            .entries(limits.entries.unwrap_or(usize::MAX))
            .bytes(limits.bytes.unwrap_or(u64::MAX), CompiledGraph::memory);
        Self {
            map: GraphMap::with_bounds(bounds),
            warned: fallback::Warned::default(),
        }
    }
}

impl Builder {
    /// Keeps at most this many models, unless more are held. Of those that nobody holds, the
    /// least recently used go first. By default all are kept.
    pub fn max_models(mut self, count: usize) -> Self {
        self.model_limits.entries = Some(count);
        self
    }

    /// As [`max_models`](Self::max_models), by the sum of their [`CompiledGraph::memory`].
    pub fn max_model_bytes(mut self, bytes: u64) -> Self {
        self.model_limits.bytes = Some(bytes);
        self
    }
}

impl Runtime {
    /// Loads a model from a path or URI, with the first device and backend that accept it.
    ///
    /// It is compiled only if the map lacks it, but it is always read and hashed. To skip that too,
    /// keep the [`Model`] or give it a [key](ModelSpec::key).
    pub fn load_model(&self, path: impl AsRef<Path>) -> Result<Model, ModelError> {
        self.load_model_with(&ModelSpec::file(path))
    }

    /// Loads a model as `spec` says. Threads that ask for the same one share one compilation.
    pub fn load_model_with(&self, spec: &ModelSpec<'_>) -> Result<Model, ModelError> {
        let loaded = match &spec.key {
            Some(key) => self.load_by_key(spec, key),
            None => self.load_by_fingerprint(spec),
        };
        loaded.map_err(|cause| ModelError::new(spec.name(), cause))
    }

    fn load_by_key(&self, spec: &ModelSpec<'_>, key: &str) -> Result<Model, ModelCause> {
        let build = || {
            let (graph, refusals) = self.choose(spec, |attempt| attempt.compile())?;
            Ok(graph.with_refusals(refusals))
        };
        let graph = self.models.map.get_or_build(key, build).map_err(flatten)?;
        let (backend, device) = (graph.backend().name(), graph.device());
        if spec.backend.as_ref().is_some_and(|name| name != backend)
            || spec.device.is_some_and(|id| id != device)
        {
            return Err(ModelCause::KeyInUse {
                key: key.to_owned(),
                backend: backend.to_owned(),
                device,
            });
        }
        Ok(Model::new(key.to_owned(), graph.refusals().to_vec(), graph))
    }

    fn load_by_fingerprint(&self, spec: &ModelSpec<'_>) -> Result<Model, ModelCause> {
        let ((key, graph), refusals) = self.choose(spec, |attempt| {
            let key = attempt
                .ops
                .iter()
                .fold(attempt.fingerprint()?, |key, op| self.cover_op(key, op))
                .to_string();
            let graph = self
                .models
                .map
                .get_or_build(&key, || attempt.compile())
                .map_err(flatten)?;
            Ok((key, graph))
        })?;
        Ok(Model::new(key, refusals, graph))
    }

    /// Adds to `key` whatever stands behind an op.
    fn cover_op(&self, key: Fingerprint, name: &str) -> Fingerprint {
        let Ok(op) = self.op(name) else {
            return key;
        };
        let modules = self.modules();
        let versions = modules
            .iter()
            .filter(|module| module.op(name).is_some())
            .map(|module| module.manifest().text());
        op.kernels()
            .fold(versions.fold(key, Fingerprint::and), |key, kernel| {
                key.and(kernel.device().name())
                    .and(kernel.owner())
                    .and(kernel.signature().to_string())
            })
    }

    /// The map of compiled models, by [`Model::key`]: for looking up, removing and evicting.
    pub fn models(&self) -> &GraphMap<String, CompiledGraph, ModelCause> {
        &self.models.map
    }

    /// Every backend, in the order in which they are tried. No plugin is loaded for this.
    pub fn backends_in_order(&self) -> Vec<RegisteredBackend> {
        in_order_of_choice(self.registries.backends.list())
    }

    /// The backend registry, where Rust backends can be registered beside the plugins'.
    pub fn backends(&self) -> &Backends {
        &self.registries.backends
    }
}

fn in_order_of_choice(mut backends: Vec<RegisteredBackend>) -> Vec<RegisteredBackend> {
    backends.sort_by_key(|backend| {
        PREFERRED
            .iter()
            .position(|name| *name == backend.name())
            .unwrap_or(usize::MAX)
    });
    backends
}

fn flatten(error: BuildError<ModelCause>) -> ModelCause {
    match error {
        BuildError::Failed(cause) => cause,
        BuildError::Panicked(message) => opdock_graph::Error::BuilderPanicked(message).into(),
        _ => opdock_graph::Error::Reentered.into(),
    }
}
