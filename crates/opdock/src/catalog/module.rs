//! One library of a runtime.

use std::sync::Arc;

use opdock_dynlib::Warning;
use opdock_host::{Origin, Plugin, State};
use opdock_registry::{Op, Registry};
use opdock_schema::Manifest;

use super::kinds::{Code, LibraryKind};

/// A registered library, and just its ops. Two are equal when they are the same library.
#[derive(Debug, Clone)]
pub struct Module {
    kind: LibraryKind,
    pub(super) code: Code,
    /// Sorted by name.
    ops: Arc<[Op]>,
    unavailable: Arc<[(String, String)]>,
}

impl Module {
    /// The library must have just been registered, so that the registry's ops are still its own.
    pub(super) fn new(
        kind: LibraryKind,
        code: Code,
        registry: &Registry,
        unavailable: Vec<(String, String)>,
    ) -> Self {
        let entries = code.manifest().ops().iter();
        let mut names: Vec<_> = entries.map(|op| op.signature().name()).collect();
        names.sort_unstable();
        names.dedup();
        let ops = names.iter().filter_map(|name| registry.op(name).ok());
        let ops = ops.collect();
        Self {
            kind,
            code,
            ops,
            unavailable: unavailable.into(),
        }
    }

    /// The interface that it was built for.
    pub fn kind(&self) -> LibraryKind {
        self.kind
    }

    /// The name in its manifest.
    pub fn name(&self) -> &str {
        self.manifest().name()
    }

    /// What it provides. For a library that is no plugin, opdock writes the manifest, with a name
    /// from the file's and the version `unknown`.
    pub fn manifest(&self) -> &Manifest {
        self.code.manifest()
    }

    /// The file that is loaded or will be tried first, or the fact that it is built in.
    pub fn origin(&self) -> Origin {
        self.code.origin()
    }

    /// Whether it is loaded yet, or why it failed.
    pub fn state(&self) -> State {
        self.code.plugin().map_or(State::Loaded, Plugin::state)
    }

    /// Its builds for different machines, in the order in which they are tried.
    pub fn builds(&self) -> Vec<(Origin, State)> {
        let only = || vec![(self.origin(), State::Loaded)];
        self.code.plugin().map_or_else(only, Plugin::builds)
    }

    /// What the loader noticed about a plugin, once that is loaded.
    pub fn warnings(&self) -> &[Warning] {
        self.code.plugin().map_or(&[], Plugin::warnings)
    }

    /// Loads it now, or tries again after a failure.
    pub fn load(&self) -> Result<(), opdock_host::Error> {
        self.code.plugin().map_or(Ok(()), Plugin::load)
    }

    /// The ops that it has kernels for, by name, as they were when it was added. They call its
    /// kernels even after another plugin has overridden them.
    pub fn ops(&self) -> Vec<Op> {
        self.ops.to_vec()
    }

    /// The name of each op that it has and that cannot be called, with the reason.
    pub fn unavailable_ops(&self) -> &[(String, String)] {
        &self.unavailable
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
        self.code == other.code
    }
}

impl Eq for Module {}
