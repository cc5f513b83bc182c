use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use opdock_host::Origin;

use crate::Problem;

const REPLACED: &str = "the file has been replaced since it was first added";

/// Why a library or a folder could not be added. Printing it gives the cause and a remedy.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum AddError {
    /// The plugin cannot be read, or was to be loaded at once and cannot be.
    #[error(transparent)]
    Plugin(#[from] opdock_host::Error),
    /// The folder cannot be listed.
    #[error(transparent)]
    Folder(opdock_dynlib::Error),
    /// A name that the plugin provides is taken. Nothing of the plugin is registered.
    #[error(transparent)]
    Conflict(Conflict),
    /// The file was added before, and now has another manifest.
    #[error("{}", self.problem())]
    #[non_exhaustive]
    Replaced {
        /// The file.
        path: PathBuf,
    },
    /// [`Builder::option`](crate::Builder::option) names a plugin that is not built in.
    #[error("an option is given for {name:?}, but the built-in plugins are: {}", built_in.join(", "))]
    #[non_exhaustive]
    NotBuiltIn {
        /// The name that was given.
        name: String,
        /// The plugins that are.
        built_in: Vec<String>,
    },
    /// Adding the plugin needs itself, or was cut off by a fork.
    #[error("cannot add {origin}: {reason}")]
    #[non_exhaustive]
    Interrupted {
        /// The plugin.
        origin: Origin,
        /// What happened.
        reason: String,
    },
    /// A library of another kind than a plugin cannot be read or loaded.
    #[error("{problem}")]
    #[non_exhaustive]
    Adapter {
        /// The file.
        path: PathBuf,
        /// The code, the message and the remedy.
        problem: Box<Problem>,
        /// The adapter's own error, such as a `tvm_ffi::Error`.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
}

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for AddError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl AddError {
    pub(super) fn adapter(
        path: &Path,
        problem: Problem,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::Adapter {
            path: path.to_owned(),
            problem: Box::new(problem),
            cause: Arc::new(cause),
        }
    }

    /// The file or folder, unless the plugin is linked in.
    pub fn path(&self) -> Option<&Path> {
        let origin = match self {
            Self::Folder(error) => return Some(error.path()),
            Self::Replaced { path } | Self::Adapter { path, .. } => return Some(path),
            Self::NotBuiltIn { .. } => return None,
            Self::Plugin(error) => error.origin(),
            Self::Conflict(Conflict { origin, .. }) | Self::Interrupted { origin, .. } => origin,
        };
        if let Origin::File(path) = origin {
            Some(path)
        } else {
            None
        }
    }

    /// The kind of I/O error behind this one, such as `NotFound` for a missing file or folder.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Plugin(error) => error.io_kind(),
            Self::Folder(error) => error.io_kind(),
            _ => None,
        }
    }

    pub(crate) fn problem(&self) -> Problem {
        match self {
            Self::Plugin(error) => Problem::of(error),
            Self::Folder(error) => Problem::of(error),
            Self::Conflict(conflict) => conflict.problem(),
            Self::Adapter { problem, .. } => (**problem).clone(),
            Self::Replaced { path } => Problem::new(Problem::OTHER, REPLACED)
                .under(format_args!("cannot add {}", Origin::File(path.clone())))
                .with_help("restart this program or, if the old version was never loaded, add it with overriding"),
            Self::NotBuiltIn { .. } | Self::Interrupted { .. } => Problem::new(Problem::OTHER, self),
        }
    }

    /// The cause without the remedy, for a sentence that has already named the file.
    pub(crate) fn reason(&self) -> String {
        match self {
            Self::Folder(error) => error.reason(),
            Self::Plugin(error) => error.reason(),
            Self::Conflict(conflict) => Problem::of(conflict.cause()).message().to_owned(),
            Self::Replaced { .. } => REPLACED.to_owned(),
            _ => self.problem().message().to_owned(),
        }
    }
}

/// A registry's refusal of a plugin. Its message names both owners.
#[derive(Debug, Clone)]
pub struct Conflict {
    pub(super) origin: Origin,
    pub(super) cause: Arc<dyn std::error::Error + Send + Sync>,
}

impl Conflict {
    /// The error of the registry that refused, such as an [`opdock_registry::Error`].
    pub fn cause(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }

    fn problem(&self) -> Problem {
        let problem = Problem::of(self.cause()).with_code("conflict");
        problem.under(format_args!("cannot add {}", self.origin))
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}

impl std::error::Error for Conflict {}
