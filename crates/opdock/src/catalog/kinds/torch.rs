//! Op libraries that were built for PyTorch's stable ABI, as ordinary ops and without PyTorch.
//!
//! ```no_run
//! let runtime = opdock::Runtime::new()?;
//! let options = opdock::AddOptions::new().allow_in_models("torchvision::nms");
//! // SAFETY: we trust the library, and call its ops only with arguments that they are made for.
//! let module = unsafe { runtime.add_with("site-packages/torchvision/_C_stable.so", &options) }?;
//! println!("{:?}", module.ops());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;

use opdock_dynlib::FileId;
use opdock_host::Origin;
use opdock_schema::Signature;
pub use opdock_torch::{Abi, Error, Library, Ops, Options, Unavailable};

use super::{Batches, Code, LibraryKind};
use crate::Problem;
use crate::catalog::{AddError, AddOptions, Catalog};

pub(super) const STABLE: LibraryKind = LibraryKind {
    name: "torch",
    phrase: "PyTorch stable-ABI ops",
    extends: None,
    recognises: |file| Abi::of(file) == Some(Abi::Stable),
    read,
};

/// Reading one fails, with the reason.
pub(super) const UNSTABLE: LibraryKind = LibraryKind {
    name: "torch-unstable",
    phrase: "PyTorch ops on the unstable C++ ABI, which need PyTorch itself",
    recognises: |file| Abi::of(file) == Some(Abi::Unstable),
    ..STABLE
};

#[derive(Debug)]
enum Extra {
    Signature(Signature),
    Allowed(String),
}

impl AddOptions {
    /// Gives a PyTorch op a [stricter signature](Options::signature) than its schema. The file is then
    /// taken for a library of PyTorch ops.
    pub fn torch_signature(self, signature: Signature) -> Self {
        self.with_extra(STABLE.name, Extra::Signature(signature))
    }

    /// Lets models and plugins call the PyTorch op of this name. They reach no other, since some read
    /// and write files. A library of another kind ignores this.
    pub fn allow_in_models(self, op: impl Into<String>) -> Self {
        self.with_extra("", Extra::Allowed(op.into()))
    }
}

/// A trusted library, with its caller's options.
struct Trusted {
    library: Library,
    identity: String,
    options: AddOptions,
}

/// # Safety
///
/// The caller must ensure what [`Library::load`] asks.
unsafe fn read(path: &Path, options: &AddOptions) -> Result<Box<dyn super::Library>, AddError> {
    let library = Library::read(path).map_err(|error| failure(path, error))?;
    let file = FileId::of(path).map_err(|error| failure(path, error.into()))?;
    let extras: Vec<&Extra> = options.extras().collect();
    Ok(Box::new(Trusted {
        library,
        identity: format!("{} {file:?} {extras:?}", STABLE.name),
        options: options.clone(),
    }))
}

impl super::Library for Trusted {
    fn kind(&self) -> LibraryKind {
        STABLE
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn origins(&self) -> Vec<Origin> {
        vec![Origin::File(self.library.path().to_owned())]
    }

    fn open(&self, catalog: &Catalog, _: Option<&Code>) -> Result<(Code, Batches), AddError> {
        let (path, settings) = (self.library.path(), &self.options.settings);
        if !settings.flags.is_empty() || !settings.options.is_empty() {
            let origin = &self.origins()[0];
            tracing::warn!("{origin} has {STABLE}, so its options and flags do not apply");
        }
        let options = Options::new().devices(catalog.registries.devices.clone());
        let options = settings.trial.iter().cloned().fold(options, Options::trial);
        let options = (self.options.extras()).fold(options, |options, extra| match extra {
            Extra::Signature(signature) => options.signature(signature.clone()),
            Extra::Allowed(op) => options.allow_in_models(op),
        });
        // SAFETY: only `read` makes this type, and its caller trusts the library.
        let ops = unsafe { self.library.load(&options) }.map_err(|error| failure(path, error))?;
        let lines = ops
            .kernels
            .iter()
            .map(|(signature, kind)| format!("op[{kind}]: {signature}\n"));
        let code = Code::loaded(STABLE, path, &lines.collect::<String>())
            .map_err(|error| AddError::adapter(path, Problem::of(&error), error))?;
        let unavailable = ops.unavailable.into_iter();
        let batches = Batches {
            ops: Some(ops.batch),
            unavailable_ops: unavailable.map(|it| (it.op, it.reason)).collect(),
            ..Batches::default()
        };
        Ok((code, batches))
    }
}

fn failure(path: &Path, error: Error) -> AddError {
    let problem = match &error {
        Error::Library(error) => Problem::of(error),
        Error::Trial { cause, .. } => Problem::of(&error).with_code(cause.code()),
        Error::UnstableAbi { .. } | Error::Unsupported { .. } | Error::PyTorchIsLoaded { .. } => {
            Problem::of(&error).with_code("unsupported")
        }
        _ => Problem::of(&error),
    };
    AddError::adapter(path, problem, error)
}
