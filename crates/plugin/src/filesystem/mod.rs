//! Adding a URI scheme.
//!
//! ```
//! use opdock_plugin::Result;
//! use opdock_plugin::filesystem::{FileSystem, Metadata, ReadFile};
//! use opdock_plugin::Settings;
//!
//! /// `zeros://1000` is a file of 1,000 zeros.
//! struct Zeros;
//!
//! impl FileSystem for Zeros {
//!     const SCHEME: &'static str = "zeros";
//!
//!     fn start(_: &Settings) -> Result<Self> {
//!         Ok(Zeros)
//!     }
//!
//!     fn open(&self, uri: &str) -> Result<(Box<dyn ReadFile>, Metadata)> {
//!         Ok((Box::new(Zeros), Metadata::file(uri["zeros://".len()..].parse()?)))
//!     }
//! }
//!
//! impl ReadFile for Zeros {
//!     fn read_at(&mut self, _offset: u64, buffer: &mut [u8]) -> Result<usize> {
//!         buffer.fill(0);
//!         Ok(buffer.len())
//!     }
//! }
//!
//! opdock_plugin::plugin! { name: "zeros", filesystems: [Zeros] }
//! # fn main() {}
//! ```
//!
//! `opdock fs conformance URI --plugin LIBRARY` checks a filesystem against the rules here.

mod metadata;
mod table;

use std::io::{self, ErrorKind};

pub use metadata::{Metadata, Page};
#[doc(hidden)]
pub use table::Table;

use crate::{Error, Result, Settings, Status};

/// The files of one URI scheme. List it under `filesystems` in [`plugin!`](crate::plugin).
///
/// A `uri` is whole, with its scheme in lower case, and may hold secrets. Leave it out of messages:
/// the host adds it, without them. A missing file or folder is [`Status::NOT_FOUND`].
pub trait FileSystem: Sized + Send + Sync + 'static {
    /// The scheme, in lower case and without `://`. It has at least two characters.
    const SCHEME: &'static str;

    /// Runs on the scheme's first use by each host. After an error, the next use calls it again.
    fn start(settings: &Settings) -> Result<Self>;

    /// Opens the present version of a file, and describes that version.
    fn open(&self, uri: &str) -> Result<(Box<dyn ReadFile>, Metadata)>;

    /// Describes a file or a folder. By default it opens the file.
    fn stat(&self, uri: &str) -> Result<Metadata> {
        self.open(uri).map(|(_, metadata)| metadata)
    }

    /// Starts a file, which replaces any other of its name when committed. Missing folders are
    /// created.
    fn create(&self, _uri: &str) -> Result<Box<dyn WriteFile>> {
        Err(unsupported())
    }

    /// One page of what is directly inside a folder. `token` is the previous page's `next`.
    fn list(&self, _uri: &str, _token: Option<&str>) -> Result<Page> {
        Err(unsupported())
    }

    /// Deletes a file.
    fn delete(&self, _uri: &str) -> Result<()> {
        Err(unsupported())
    }

    /// Moves a file within this scheme, replacing any at `to`. Missing folders are created.
    fn rename(&self, _from: &str, _to: &str) -> Result<()> {
        Err(unsupported())
    }
}

/// One version of a file.
pub trait ReadFile: Send {
    /// Reads at least one byte at `offset`, and returns how many. The host asks only for bytes
    /// within the size that `open` gave.
    ///
    /// If that version is gone, the error is [`Status::CHANGED`].
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize>;
}

impl<T: AsRef<[u8]> + Send> ReadFile for io::Cursor<T> {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.set_position(offset);
        Ok(io::Read::read(self, buffer)?)
    }
}

/// A file that nobody sees yet. Dropping it discards what was written.
pub trait WriteFile: Send {
    /// Appends all of `bytes`. After an error the file is only dropped.
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Makes the whole file visible at once.
    fn commit(self: Box<Self>) -> Result<()>;
}

/// An error with the status that matches the I/O error's kind. `?` alone would give `FAILED`.
pub fn io_error(error: io::Error) -> Error {
    let status = match error.kind() {
        ErrorKind::NotFound => Status::NOT_FOUND,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Status::PERMISSION_DENIED,
        ErrorKind::AlreadyExists => Status::ALREADY_EXISTS,
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename => Status::INVALID_ARGUMENT,
        ErrorKind::InvalidData => Status::INVALID_DATA,
        ErrorKind::Unsupported => Status::UNSUPPORTED,
        ErrorKind::OutOfMemory => Status::OUT_OF_MEMORY,
        ErrorKind::TimedOut => Status::TIMED_OUT,
        ErrorKind::IsADirectory => Status::IS_A_FOLDER,
        ErrorKind::NotADirectory => Status::NOT_A_FOLDER,
        ErrorKind::StaleNetworkFileHandle => Status::CHANGED,
        ErrorKind::ConnectionRefused
        | ErrorKind::HostUnreachable
        | ErrorKind::NetworkUnreachable
        | ErrorKind::NotConnected => Status::UNREACHABLE,
        ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            Status::DISCONNECTED
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Status::STORAGE_FULL,
        ErrorKind::CrossesDevices => Status::CROSSES_STORES,
        _ => Status::FAILED,
    };
    Error::new(status, Error::from(error))
}

/// With no message, the host says which operation the filesystem lacks.
fn unsupported() -> Error {
    Error::new(Status::UNSUPPORTED, "")
}
