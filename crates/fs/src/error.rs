//! What failed, where, and why.

use std::fmt;
use std::io::{self, ErrorKind};

use crate::Location;

/// A failed operation. Printing it gives the location, without its secrets, and the cause.
///
/// It converts to an [`io::Error`] of the same [`kind`](Self::kind).
pub struct Error(Box<Details>);

struct Details {
    operation: Operation,
    location: Location,
    to: Option<Location>,
    cause: Cause,
}

/// What was asked of a filesystem.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum Operation {
    Read,
    Write,
    Stat,
    List,
    Delete,
    Rename,
}

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Cause {
    #[error(
        "no filesystem has the scheme `{scheme}`; the known schemes are {}\n\
         help: add a plugin that provides it",
        known.join(", ")
    )]
    #[non_exhaustive]
    UnknownScheme { scheme: String, known: Vec<String> },

    #[error(
        "it starts with `{scheme}:/`, which is one slash short of a URI\n\
         help: write {scheme}://, or put ./ before a local path"
    )]
    #[non_exhaustive]
    OneSlash { scheme: String },

    #[error("a URI must be UTF-8")]
    NotUtf8,

    #[error("the {scheme} filesystem cannot {operation}")]
    #[non_exhaustive]
    Unsupported {
        scheme: String,
        operation: Operation,
    },

    #[error("they are on different filesystems\nhelp: copy the file, and then delete it")]
    DifferentSchemes,

    #[error("it should have {size} bytes, but ended after {end}")]
    #[non_exhaustive]
    Truncated { size: u64, end: u64 },

    #[error("{size} bytes do not fit in memory")]
    #[non_exhaustive]
    TooLarge { size: u64 },

    #[error("an earlier write failed, so the file is incomplete and was discarded")]
    Incomplete,

    #[error("the file was started by the process that this one was forked from")]
    Forked,

    #[error("its filesystem {fault}\nhelp: this is a bug in that filesystem")]
    #[non_exhaustive]
    Faulty { fault: String },

    /// The filesystem's own error.
    #[error(transparent)]
    Io(io::Error),

    #[error("the process is ending, and has abandoned its writes")]
    Abandoned,
}

impl Error {
    pub(crate) fn new(operation: Operation, location: &Location, cause: Cause) -> Self {
        Self(Box::new(Details {
            operation,
            location: location.clone(),
            to: None,
            cause,
        }))
    }

    pub(crate) fn io(operation: Operation, location: &Location, error: io::Error) -> Self {
        let is_bare = error.get_ref().is_none() && error.raw_os_error().is_none();
        let cause = if is_bare && error.kind() == ErrorKind::Unsupported {
            Cause::Unsupported {
                scheme: location.scheme().to_owned(),
                operation,
            }
        } else {
            Cause::Io(without_secrets(error, location))
        };
        Self::new(operation, location, cause)
    }

    /// Adds the destination of a rename.
    pub(crate) fn to(mut self, to: &Location) -> Self {
        if let Cause::Io(error) = self.0.cause {
            self.0.cause = Cause::Io(without_secrets(error, to));
        }
        self.0.to = Some(to.clone());
        self
    }

    /// What was asked.
    pub fn operation(&self) -> Operation {
        self.0.operation
    }

    /// Of which file or folder.
    pub fn location(&self) -> &Location {
        &self.0.location
    }

    /// Why it failed.
    pub fn cause(&self) -> &Cause {
        &self.0.cause
    }

    /// The class of the cause. A file that changed while it was read is `StaleNetworkFileHandle`.
    pub fn kind(&self) -> ErrorKind {
        match self.cause() {
            Cause::UnknownScheme { .. } | Cause::Unsupported { .. } => ErrorKind::Unsupported,
            Cause::NotUtf8 | Cause::OneSlash { .. } => ErrorKind::InvalidInput,
            Cause::DifferentSchemes => ErrorKind::CrossesDevices,
            Cause::Truncated { .. } => ErrorKind::UnexpectedEof,
            Cause::TooLarge { .. } => ErrorKind::OutOfMemory,
            Cause::Faulty { .. } => ErrorKind::InvalidData,
            Cause::Incomplete | Cause::Forked | Cause::Abandoned => ErrorKind::Other,
            Cause::Io(error) => error.kind(),
        }
    }
}

/// A filesystem may repeat the URI that it was given, in its message or in that of a source.
fn without_secrets(error: io::Error, location: &Location) -> io::Error {
    let leaks = |error: &dyn std::error::Error| {
        let message = error.to_string();
        location.hide_secrets_in(message.clone()) != message
    };
    let first: &dyn std::error::Error = &error;
    if std::iter::successors(Some(first), |error| error.source())
        .take(16)
        .any(leaks)
    {
        io::Error::new(error.kind(), location.hide_secrets_in(error.to_string()))
    } else {
        error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {} {}", self.0.operation, self.0.location)?;
        if let Some(to) = &self.0.to {
            write!(f, " to {to}")?;
        }
        write!(f, ": {}", self.0.cause)
    }
}

// The same as `Display`, because a `main` that returns this error prints its `Debug` form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self.cause() {
            Cause::Io(error) => Some(error),
            _ => None,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Stat => "look up",
            Self::List => "list",
            Self::Delete => "delete",
            Self::Rename => "rename",
        })
    }
}

/// Why a batch of filesystems was refused. Nothing of it is registered.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum RegisterError {
    #[error(
        "{newcomer} provides the scheme `{scheme}`, which {owner} already does\nhelp: {}",
        if scheme == "file" { "use another scheme; `file` cannot be overridden" } else { "remove one of them, or override explicitly" }
    )]
    #[non_exhaustive]
    Conflict {
        scheme: String,
        owner: String,
        newcomer: String,
    },

    #[error(
        "{owner} provides the scheme {scheme:?}, but a scheme is a letter and then one or more \
         letters, digits, `+`, `-` or `.`"
    )]
    #[non_exhaustive]
    InvalidScheme { scheme: String, owner: String },
}

impl fmt::Debug for RegisterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
