use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use opdock_host::Origin;

/// Why a plugin or a folder could not be added. Printing it gives the cause and a remedy.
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
    #[error(
        "cannot add {}\n  the file has been replaced since it was first added\n\
         help: restart this program or, if the old version was never loaded, add it with overriding",
        Origin::File(path.clone())
    )]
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
}

/// As `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for AddError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl AddError {
    /// The file or folder, unless the plugin is linked in.
    pub fn path(&self) -> Option<&Path> {
        let origin = match self {
            Self::Folder(error) => return Some(error.path()),
            Self::Replaced { path } => return Some(path),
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
}

/// A registry's refusal of a plugin. Its message names both owners.
#[derive(Debug, Clone)]
pub struct Conflict {
    origin: Origin,
    cause: Arc<dyn std::error::Error + Send + Sync>,
}

impl Conflict {
    pub(crate) fn of(
        origin: &Origin,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> AddError {
        AddError::Conflict(Self {
            origin: origin.clone(),
            cause: Arc::new(cause),
        })
    }

    /// The error of the registry that refused, such as an [`opdock_registry::Error`].
    pub fn cause(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.cause
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot add {}\n  {}", self.origin, self.cause)
    }
}

impl std::error::Error for Conflict {}
