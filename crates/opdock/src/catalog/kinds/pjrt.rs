//! The adapter for PJRT plugins, which all serve one backend.

use std::path::{Path, PathBuf};

use opdock_dynlib::FileId;
use opdock_graph::Batch;
use opdock_host::Origin;
use opdock_pjrt::{Error, Options, Pjrt, Plugin};

use super::{Batches, Code, Library, LibraryKind};
use crate::Problem;
use crate::catalog::{AddError, AddOptions, Catalog};

pub(super) const KIND: LibraryKind = LibraryKind {
    name: "pjrt",
    phrase: "PJRT plugin",
    extends: Some(Pjrt::NAME),
    recognises: Plugin::recognises,
    read,
};

/// A trusted plugin. Only `read` makes one, and its caller trusts the file.
struct Trusted {
    path: PathBuf,
    identity: String,
    options: AddOptions,
}

fn read(path: &Path, options: &AddOptions) -> Result<Box<dyn Library>, AddError> {
    let file = FileId::of(path).map_err(|error| failure(path, error.into()))?;
    Ok(Box::new(Trusted {
        path: path.to_owned(),
        identity: format!("{file:?}"),
        options: options.clone(),
    }))
}

impl Library for Trusted {
    fn kind(&self) -> LibraryKind {
        KIND
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn origins(&self) -> Vec<Origin> {
        vec![Origin::File(self.path.clone())]
    }

    fn open(&self, catalog: &Catalog, _: Option<&Code>) -> Result<(Code, Batches), AddError> {
        let (path, settings) = (&self.path, &self.options.settings);
        let provides = format!("backend: {} {}", Pjrt::NAME, Pjrt::FORMATS.join(" "));
        let code = Code::loaded(KIND, path, &provides)
            .map_err(|error| AddError::adapter(path, Problem::of(&error), error))?;
        let options = Options::new().flags(settings.flags);
        let options = settings.trial.iter().cloned().fold(options, Options::trial);
        let options = (settings.options.iter()).fold(options, |it, (k, v)| it.option(k, v));
        // SAFETY: the caller of `read` trusts the file.
        let plugin = unsafe { Plugin::load(path, &options) }.map_err(|it| failure(path, it))?;

        // The first plugin registers the backend, and nothing can fail after that.
        let registries = &catalog.registries;
        let backend = registries.pjrt.get_or_try_init(|| {
            let (backend, mut batch) = (Pjrt::new(registries.ops.clone()), Batch::new(OWNER));
            batch.backend(Pjrt::NAME, Pjrt::FORMATS, backend.clone());
            batch.overriding(self.options.overriding);
            registries.backends.prepare(batch)?.commit();
            Ok(backend)
        });
        match backend.map_err(|cause| catalog.conflict(&code, std::sync::Arc::new(cause)))? {
            backend if self.options.overriding => backend.prefer(plugin),
            backend => backend.add(plugin),
        }
        Ok((code, Batches::default()))
    }
}

const OWNER: &str = "the adapter for PJRT plugins";

fn failure(path: &Path, error: Error) -> AddError {
    let problem = match &error {
        Error::Library(error) => Problem::of(error),
        _ => (Problem::of(&error).with_code("unsupported")).under(format_args!(
            "cannot load {}",
            Origin::File(path.to_owned())
        )),
    };
    AddError::adapter(path, problem, error)
}
