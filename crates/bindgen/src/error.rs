use std::path::{Path, PathBuf};
use std::{fmt, io};

use opdock_dynlib::escape;
use opdock_schema::ManifestError;

/// Why wrappers could not be generated. Printing it includes the cause.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    /// The file is missing, or is no shared library.
    #[error(transparent)]
    Library(#[from] opdock_dynlib::Error),

    #[error(
        "{} is a shared library, but not an opdock plugin: it has no manifest section\n\
         help: declare one with `plugin!` in Rust or OPDOCK_MANIFEST in C",
        shown(path)
    )]
    #[non_exhaustive]
    NotAPlugin { path: PathBuf },

    #[error("cannot read {}: {}", shown(path), escape(&cause.to_string()))]
    #[non_exhaustive]
    Manifest { path: PathBuf, cause: ManifestError },

    #[error("the plugin {plugin} has no ops, so there is nothing to wrap")]
    #[non_exhaustive]
    NoOps { plugin: String },

    #[error("cannot write {}: {cause}", shown(path))]
    #[non_exhaustive]
    Write { path: PathBuf, cause: io::Error },

    #[error(
        "OUT_DIR is not set, so this is not a build script\n\
         help: elsewhere, use `Bindings::from_library` and `write`"
    )]
    NotABuildScript,
}

/// The same as `Display`, because a `main` that returns an error prints this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn shown(path: &Path) -> String {
    escape(&path.to_string_lossy()).into_owned()
}
