//! Bounded reads from a file that may be anything.
//!
//! Nothing is mapped, since a mapped file that shrinks raises SIGBUS.

use std::borrow::Cow;
use std::fs::{self, File, FileType, OpenOptions};
use std::io;
use std::path::Path;

use super::{Content, Defect, Stamp};

/// The size of the first read, which covers the headers of nearly every library.
const HEAD: u64 = 2048;

/// The most that is read of any one table.
pub(super) const TABLE_LIMIT: u64 = 64 << 20;

/// An open regular file.
#[derive(Debug)]
pub(crate) struct Source {
    pub(super) file: File,
    pub stamp: Stamp,
    pub(super) head: Vec<u8>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Defect> {
        let mut options = OpenOptions::new();
        options.read(true);
        // Without O_NONBLOCK, opening a named pipe waits for a writer.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::custom_flags(
            &mut options,
            libc::O_NONBLOCK | libc::O_NOCTTY,
        );
        let file = options
            .open(path)
            .map_err(|error| match fs::metadata(path) {
                Ok(metadata) if !metadata.is_file() => irregular(metadata.file_type()),
                _ => Defect::of_path(path, &error),
            })?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(irregular(metadata.file_type()));
        }
        let mut source = Self {
            file,
            stamp: Stamp::new(path, &metadata),
            head: Vec::new(),
        };
        source.head = source.read(0, HEAD.min(source.size()))?.into_owned();
        Ok(source)
    }

    pub fn size(&self) -> u64 {
        self.stamp.size
    }

    /// Fails as truncated unless the file holds this range.
    pub(super) fn require(&self, offset: u64, length: u64) -> Result<(), Defect> {
        let needed = offset.saturating_add(length);
        if length == 0 || needed <= self.size() {
            Ok(())
        } else {
            Err(Defect::Truncated {
                size: self.size(),
                needed,
            })
        }
    }

    pub(super) fn read(&self, offset: u64, length: u64) -> Result<Cow<'_, [u8]>, Defect> {
        self.read_limited(offset, length, TABLE_LIMIT, "one table")
    }

    pub(super) fn read_limited(
        &self,
        offset: u64,
        length: u64,
        limit: u64,
        what: &str,
    ) -> Result<Cow<'_, [u8]>, Defect> {
        self.require(offset, length)?;
        Defect::limit(what, length, limit.min(isize::MAX as u64))?;
        if offset + length <= self.head.len() as u64 {
            return Ok(Cow::Borrowed(
                &self.head[offset as usize..][..length as usize],
            ));
        }
        let mut bytes = vec![0; length as usize];
        read_exact_at(&self.file, &mut bytes, offset)?;
        Ok(Cow::Owned(bytes))
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(not(unix))]
fn read_exact_at(mut file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    io::Read::read_exact(&mut file, bytes)
}

fn irregular(file_type: FileType) -> Defect {
    #[cfg(unix)]
    use std::os::unix::fs::FileTypeExt;
    Defect::NotALibrary(match file_type {
        _ if file_type.is_dir() => Content::Directory,
        #[cfg(unix)]
        _ if file_type.is_fifo() => Content::Pipe,
        #[cfg(unix)]
        _ if file_type.is_socket() => Content::Socket,
        _ => Content::Device,
    })
}
