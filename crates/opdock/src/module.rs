//! One plugin of a runtime.

use std::sync::Arc;

use opdock_dynlib::Warning;
use opdock_host::{Origin, Plugin, State};
use opdock_registry::{Op, Registry};
use opdock_schema::Manifest;

/// A registered plugin, and just its ops. Two are equal when they are the same plugin.
#[derive(Debug, Clone)]
pub struct Module {
    pub(crate) plugin: Plugin,
    /// By name.
    ops: Arc<[Op]>,
}

impl Module {
    /// For a plugin that has just been registered.
    pub(crate) fn new(plugin: Plugin, registry: &Registry) -> Self {
        let mut names: Vec<_> = plugin
            .manifest()
            .ops()
            .iter()
            .map(|op| op.signature().name())
            .collect();
        names.sort_unstable();
        names.dedup();
        let ops = names
            .into_iter()
            .filter_map(|name| registry.op(name).ok())
            .collect();
        Self { plugin, ops }
    }

    /// The name in its manifest.
    pub fn name(&self) -> &str {
        self.manifest().name()
    }

    /// What it provides.
    pub fn manifest(&self) -> &Manifest {
        self.plugin.manifest()
    }

    /// The file that is loaded or will be tried first, or the fact that it is built in.
    pub fn origin(&self) -> Origin {
        self.plugin.origin()
    }

    /// Whether it is loaded yet, or why it failed.
    pub fn state(&self) -> State {
        self.plugin.state()
    }

    /// Its builds for different CPUs, in the order in which they are tried.
    pub fn builds(&self) -> Vec<(Origin, State)> {
        self.plugin.builds()
    }

    /// What the loader noticed, once it is loaded.
    pub fn warnings(&self) -> &[Warning] {
        self.plugin.warnings()
    }

    /// Loads it now, or tries again after a failure.
    pub fn load(&self) -> Result<(), opdock_host::Error> {
        self.plugin.load()
    }

    /// The ops that it has kernels for, by name, as they were when it was added. They call its
    /// kernels even after another plugin has overridden them.
    pub fn ops(&self) -> Vec<Op> {
        self.ops.to_vec()
    }

    /// One of [`Self::ops`], by full name or, where that is unambiguous, without the namespace.
    pub fn op(&self, name: &str) -> Option<Op> {
        let mut matches = self
            .ops
            .iter()
            .filter(|op| op.name() == name || op.signature().short_name() == name);
        matches.next().filter(|_| matches.next().is_none()).cloned()
    }
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.plugin == other.plugin
    }
}

impl Eq for Module {}
