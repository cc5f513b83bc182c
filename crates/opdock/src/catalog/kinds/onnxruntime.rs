//! The adapter for libraries that were built for ONNX Runtime. Its backend loads them.

use std::path::{Path, PathBuf};

use opdock_dynlib::{FileId, Inspection};
use opdock_graph::{Failure, FailureKind};
use opdock_host::Origin;

use super::{Batches, Code, Library, LibraryKind};
use crate::Problem;
use crate::catalog::{AddError, AddOptions, Catalog};

const BACKEND: &str = "onnxruntime";

pub(super) const PROVIDER: LibraryKind = LibraryKind {
    name: "onnxruntime-provider",
    phrase: "ONNX Runtime provider",
    extends: Some(BACKEND),
    recognises: |file| exports(file, "CreateEpFactories"),
    read: |path, options| read(PROVIDER, path, options),
};

pub(super) const OPS: LibraryKind = LibraryKind {
    name: "onnxruntime-ops",
    phrase: "ONNX Runtime custom ops",
    extends: Some(BACKEND),
    recognises: |file| exports(file, "RegisterCustomOps"),
    read: |path, options| read(OPS, path, options),
};

fn exports(file: &Inspection, name: &str) -> bool {
    file.exports.iter().any(|symbol| symbol.name == name)
}

/// A trusted library. Only the `read` of the two kinds makes one, and its caller trusts the file.
struct Extension {
    kind: LibraryKind,
    path: PathBuf,
    identity: String,
}

fn read(
    kind: LibraryKind,
    path: &Path,
    options: &AddOptions,
) -> Result<Box<dyn Library>, AddError> {
    let file =
        FileId::of(path).map_err(|error| AddError::adapter(path, Problem::of(&error), error))?;
    if !options.settings.flags.is_empty() || !options.settings.options.is_empty() {
        let origin = Origin::File(path.to_owned());
        tracing::warn!("{origin} is for ONNX Runtime, so its options and flags do not apply");
    }
    let (path, identity) = (path.to_owned(), format!("{file:?}"));
    Ok(Box::new(Extension {
        kind,
        path,
        identity,
    }))
}

impl Library for Extension {
    fn kind(&self) -> LibraryKind {
        self.kind
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn origins(&self) -> Vec<Origin> {
        vec![Origin::File(self.path.clone())]
    }

    fn open(&self, catalog: &Catalog, _: Option<&Code>) -> Result<(Code, Batches), AddError> {
        let modules = catalog.modules();
        let plugins = modules
            .iter()
            .rev()
            .filter_map(|module| module.code.plugin());
        let mut plugins = plugins.filter(|it| {
            it.manifest()
                .backends()
                .iter()
                .any(|it| it.name() == BACKEND)
        });
        let loaded = match plugins.next() {
            // SAFETY: the caller of `read` trusts the file.
            Some(plugin) => unsafe { plugin.extend_backend(BACKEND, &self.path) },
            None => Err(Failure::new(
                FailureKind::NotInstalled,
                "there is no onnxruntime backend to load it\n\
                 help: turn on the feature `onnxruntime`, or add that plugin first",
            )),
        };
        loaded.map_err(|failure| {
            let heading = format!("cannot add {} ({})", self.origins()[0], self.kind);
            AddError::adapter(&self.path, Problem::of(&failure).under(heading), failure)
        })?;
        let code = Code::loaded(self.kind, &self.path, "")
            .map_err(|error| AddError::adapter(&self.path, Problem::of(&error), error))?;
        Ok((code, Batches::default()))
    }
}
