//! What a filesystem implements.

use std::io::{self, ErrorKind, Read};

use crate::{Location, Metadata, Page};

/// The files of one URI scheme. Only [`open`](Self::open) is required.
///
/// Errors need not name the location or the operation: [`FileSystems`](crate::FileSystems) adds
/// both. A missing file or folder is `NotFound`.
pub trait FileSystem: Send + Sync + 'static {
    /// Opens the present version of a file, and describes that version.
    fn open(&self, file: &Location) -> io::Result<(Box<dyn ReadFile>, Metadata)>;

    /// Describes a file or a folder. By default it opens the file.
    fn stat(&self, location: &Location) -> io::Result<Metadata> {
        self.open(location).map(|(_, metadata)| metadata)
    }

    /// Starts a file, which replaces any other of its name when committed. Missing folders are
    /// created.
    fn create(&self, _file: &Location) -> io::Result<Box<dyn WriteFile>> {
        Err(ErrorKind::Unsupported.into())
    }

    /// One page of what is directly inside a folder. `token` is the previous page's `next`.
    fn list(&self, _folder: &Location, _token: Option<&str>) -> io::Result<Page> {
        Err(ErrorKind::Unsupported.into())
    }

    /// Deletes a file.
    fn delete(&self, _file: &Location) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    /// Moves a file within this scheme, replacing any at `to`. Missing folders are created.
    fn rename(&self, _from: &Location, _to: &Location) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}

/// One version of a file.
pub trait ReadFile: Send {
    /// Reads at least one byte at `offset`, and returns how many. The caller asks only for bytes
    /// within the size that `open` gave.
    ///
    /// If that version is gone, the error is `StaleNetworkFileHandle`.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
}

impl<T: AsRef<[u8]> + Send> ReadFile for io::Cursor<T> {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.set_position(offset);
        self.read(buffer)
    }
}

/// A file that nobody sees yet. Dropping it discards what was written.
pub trait WriteFile: Send {
    /// Appends all of `bytes`. After an error the file is only dropped.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Stores the file after its last write, if that can fail later than `write` does. By default it does nothing.
    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Makes the whole file visible at once.
    fn commit(self: Box<Self>) -> io::Result<()>;
}
