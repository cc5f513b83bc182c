//! What the adapter for a kind of library gives the catalog.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use opdock_dynlib::Inspection;
use opdock_host::{Origin, Plugin};
use opdock_schema::Manifest;

use crate::catalog::{AddError, AddOptions, Catalog};

/// The interface that a library was built for. It prints as a phrase, such as `TVM FFI kernels`.
#[derive(Clone, Copy)]
pub struct LibraryKind {
    pub(super) name: &'static str,
    pub(super) phrase: &'static str,
    /// The backend that it adds to, which other libraries may add to as well.
    pub(crate) extends: Option<&'static str>,
    pub(super) recognises: fn(&Inspection) -> bool,
    pub(super) read: Read,
}

/// Reads a library without running it. The caller must trust the file, because safe calls of the
/// result will load it.
type Read = unsafe fn(&Path, &AddOptions) -> Result<Box<dyn Library>, AddError>;

impl LibraryKind {
    /// A stable key: `plugin`, `tvm-ffi`, `torch`, `torch-unstable`, `pjrt`, `onnxruntime-provider` or
    /// `onnxruntime-ops`. Later versions may add kinds.
    pub fn name(&self) -> &'static str {
        self.name
    }
}

impl PartialEq for LibraryKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for LibraryKind {}

impl fmt::Display for LibraryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.phrase)
    }
}

impl fmt::Debug for LibraryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A trusted library that has been read, and is not yet registered.
pub(crate) trait Library {
    fn kind(&self) -> LibraryKind;

    /// Libraries with equal identities share one module.
    fn identity(&self) -> &str;

    /// Its files, of which there is at least one. A plugin may have one for each level of CPU.
    fn origins(&self) -> Vec<Origin>;

    /// Gives what the library provides. An adapter that must run the library for that first loads
    /// it, with the checks and the trial. `replaced` is the module that it overrides, if any.
    fn open(&self, catalog: &Catalog, replaced: Option<&Code>)
    -> Result<(Code, Batches), AddError>;

    /// Offers its files to the module that has its identity. Returns each file that the module
    /// will not use, with the file that shadows it.
    fn join(&self, _module: &Code) -> Vec<(Origin, Origin)> {
        Vec::new()
    }
}

/// The code behind a module.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Code {
    /// A plugin, which loads on first use.
    Plugin(Plugin),
    /// A library that its adapter has loaded, with a manifest that the adapter wrote for it.
    Loaded(Arc<(Origin, Manifest)>),
}

impl Code {
    /// Describes a library that has no manifest of its own. `provides` has the manifest's lines
    /// for what it provides, such as `op[cpu]: SIGNATURE`.
    pub(super) fn loaded(
        kind: LibraryKind,
        path: &Path,
        provides: &str,
    ) -> Result<Self, opdock_schema::ManifestError> {
        use opdock_abi::{OPDOCK_ABI_MAJOR as MAJOR, OPDOCK_ABI_MINOR as MINOR};

        let stem = path
            .file_prefix()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let name: String = (stem.strip_prefix("lib").unwrap_or(&stem).chars())
            .skip_while(|c| !c.is_ascii_lowercase())
            .filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c))
            .take(opdock_schema::MAX_NAME_BYTES)
            .collect();
        let name = if name.is_empty() { kind.name } else { &name };
        let manifest = format!(
            "name: {name}\nversion: unknown\nabi: {MAJOR}.{MINOR}\ndescription: {kind}\n{provides}"
        );
        Ok(Self::Loaded(Arc::new((
            Origin::File(path.to_owned()),
            manifest.parse()?,
        ))))
    }

    pub(crate) fn origin(&self) -> Origin {
        match self {
            Self::Plugin(plugin) => plugin.origin(),
            Self::Loaded(library) => library.0.clone(),
        }
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        match self {
            Self::Plugin(plugin) => plugin.manifest(),
            Self::Loaded(library) => &library.1,
        }
    }

    pub(crate) fn plugin(&self) -> Option<&Plugin> {
        match self {
            Self::Plugin(plugin) => Some(plugin),
            Self::Loaded(_) => None,
        }
    }
}

/// What a library provides, for each registry. The catalog registers all of it or none.
#[derive(Default)]
pub(crate) struct Batches {
    pub(crate) ops: Option<opdock_registry::Batch>,
    pub(crate) drivers: Option<opdock_device::Batch>,
    pub(crate) backends: Option<opdock_graph::Batch>,
    pub(crate) filesystems: Option<opdock_fs::Batch>,
    /// The ops that it has and that cannot be called, each with the reason.
    pub(crate) unavailable_ops: Vec<(String, String)>,
}
