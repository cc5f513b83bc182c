//! Kernels that were built for Apache TVM FFI, as ordinary ops.
//!
//! ```no_run
//! use opdock::tvm_ffi::Declaration;
//!
//! let runtime = opdock::Runtime::builder().environment(true).build()?;
//! let add_one = Declaration::new("ext::add_one(x: f32[n]) -> (y: f32[n])")?;
//! let options = opdock::AddOptions::new().declare(add_one);
//! // SAFETY: we trust the library, and its `add_one` reads x and writes y.
//! unsafe { runtime.add_with("kernels.so", &options) }?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;
use std::sync::Arc;

use opdock_dynlib::{FileId, escape};
use opdock_host::{Origin, Settings};
pub use opdock_tvm_ffi::{Declaration, Error, Library, Options, Raised};

use super::{Batches, Code, LibraryKind};
use crate::Problem;
use crate::catalog::{AddError, AddOptions, Catalog};
use crate::registries::Registries;

pub(super) const KIND: LibraryKind = LibraryKind {
    name: "tvm-ffi",
    phrase: "TVM FFI kernels",
    extends: None,
    recognises: |file| Library::read(&file.path).is_ok(),
    read,
};

impl AddOptions {
    /// Makes a TVM FFI function the kernel of an op. The file is then taken for a TVM FFI library,
    /// and [`library`](Self::library) names its `libtvm_ffi`. Adding a folder ignores this.
    ///
    /// Whoever adds the file must ensure what [`Library::load`] asks of each declared function.
    pub fn declare(self, declaration: Declaration) -> Self {
        self.with_extra(KIND.name, declaration)
    }
}

/// A trusted library, with the ops that its caller declared.
struct Declared {
    library: Library,
    identity: String,
    code: Code,
    options: AddOptions,
}

/// # Safety
///
/// The caller must trust the file, its declarations and the runtime library that `options` leads to.
unsafe fn read(path: &Path, options: &AddOptions) -> Result<Box<dyn super::Library>, AddError> {
    let failed = |error| failure(path, error);
    let mut library = Library::read(path).map_err(failed)?;
    let declarations: Vec<&Declaration> = options.extras().collect();
    let mut provides = String::new();
    for &declaration in &declarations {
        library.declare(declaration.clone()).map_err(failed)?;
        let (kind, signature) = (declaration.device_kind(), declaration.signature());
        provides += &format!("op[{kind}]: {signature}\n");
    }
    let code = Code::loaded(KIND, path, &provides).map_err(|error| {
        let problem = Problem::new("conflict", &error).under(format_args!(
            "the ops declared for {} do not fit together",
            Origin::File(path.to_owned())
        ));
        AddError::adapter(path, problem, error)
    })?;
    let file = FileId::of(path).map_err(|error| failed(error.into()))?;
    Ok(Box::new(Declared {
        identity: format!("{file:?} {:?} {declarations:?}", options.library),
        library,
        code,
        options: options.clone(),
    }))
}

impl super::Library for Declared {
    fn kind(&self) -> LibraryKind {
        KIND
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn origins(&self) -> Vec<Origin> {
        vec![Origin::File(self.library.path().to_owned())]
    }

    fn open(&self, catalog: &Catalog, _: Option<&Code>) -> Result<(Code, Batches), AddError> {
        let Self {
            library, options, ..
        } = self;
        let (origin, settings) = (&self.origins()[0], &options.settings);
        if !settings.flags.is_empty() || settings.options.len() > options.library.iter().len() {
            tracing::warn!("{origin} has {KIND}, so its options and flags do not apply");
        }
        let loading = loading(settings, &catalog.registries);
        let loading = options.library.iter().fold(loading, Options::runtime);
        // SAFETY: only `read` makes this type, and its caller trusts all that is loaded here.
        let ops =
            unsafe { library.load(&loading) }.map_err(|error| failure(library.path(), error))?;
        if options.extras::<Declaration>().next().is_none() {
            let functions = library.functions().join(", ");
            tracing::warn!(
                "{origin} provides no op, as none of its functions was given a signature: {}",
                escape(&functions)
            );
        }
        let batches = Batches {
            ops: Some(ops),
            ..Batches::default()
        };
        Ok((self.code.clone(), batches))
    }
}

/// The adapter's options, with a runtime's trial, environment switch and devices.
pub(crate) fn loading(settings: &Settings, registries: &Registries) -> Options {
    let options = Options::new()
        .environment(settings.environment)
        .allocator(Arc::new(registries.devices.clone()));
    settings.trial.iter().cloned().fold(options, Options::trial)
}

fn failure(path: &Path, error: Error) -> AddError {
    let problem = match error {
        // These are about TVM FFI's runtime, and do not say which library needed it.
        Error::NoRuntime { .. } | Error::RuntimeVersion { .. } | Error::SecondRuntime { .. } => {
            let heading = format!("cannot load {}", Origin::File(path.to_owned()));
            Problem::from(error.clone()).under(heading)
        }
        _ => error.clone().into(),
    };
    AddError::adapter(path, problem, error)
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match &error {
            Error::Library(error) => Self::of(error),
            _ => Self::new(Self::OTHER, error.message()).with_any_help(error.help()),
        }
    }
}
