use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why a cache cannot be used, or an entry cannot be kept.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error(
        "other users can write to {path:?}, and an entry of the cache is code\n\
         help: run `chmod go-w` on it, or use another folder"
    )]
    #[non_exhaustive]
    Writable { path: PathBuf },
    #[error(
        "{path:?} belongs to user {owner}, and an entry of the cache is code\n\
         help: use a folder that belongs to this user or to root"
    )]
    #[non_exhaustive]
    Foreign { path: PathBuf, owner: u32 },
    #[error("cannot use {path:?}: {error}")]
    #[non_exhaustive]
    Io { path: PathBuf, error: io::Error },
    #[error("it has {bytes} bytes, and the cache's limit is {limit}\nhelp: raise the limit")]
    #[non_exhaustive]
    TooLarge { bytes: u64, limit: u64 },
    #[error("another process has been building it for too long")]
    Busy,
}

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Names the file of an I/O error.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io {
        path: path.to_owned(),
        error,
    }
}
