//! Bounded reads from a file that may be anything.
//!
//! Nothing is mapped, since a mapped file that shrinks raises SIGBUS.

use std::borrow::Cow;
use std::fs::{self, File, FileType, OpenOptions};
use std::io;
use std::path::Path;

use crate::file_id::Stamp;
use crate::{Cause, Content};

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
    pub fn open(path: &Path) -> Result<Self, Cause> {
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
                _ => why_unreadable(path, &error),
            })?;
        let metadata = file.metadata().map_err(unreadable)?;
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
    pub(super) fn require(&self, offset: u64, length: u64) -> Result<(), Cause> {
        let needed = offset.saturating_add(length);
        if length == 0 || needed <= self.size() {
            Ok(())
        } else {
            Err(Cause::Truncated {
                size: self.size(),
                needed,
            })
        }
    }

    pub(super) fn read(&self, offset: u64, length: u64) -> Result<Cow<'_, [u8]>, Cause> {
        self.read_limited(offset, length, TABLE_LIMIT, "one table")
    }

    pub(super) fn read_limited(
        &self,
        offset: u64,
        length: u64,
        limit: u64,
        what: &str,
    ) -> Result<Cow<'_, [u8]>, Cause> {
        self.require(offset, length)?;
        let limit = limit.min(isize::MAX as u64);
        if length > limit {
            return Err(Cause::TooLarge {
                what: what.to_owned(),
                size: length,
                limit,
            });
        }
        if offset + length <= self.head.len() as u64 {
            return Ok(Cow::Borrowed(
                &self.head[offset as usize..][..length as usize],
            ));
        }
        let mut bytes = vec![0; length as usize];
        read_exact_at(&self.file, &mut bytes, offset).map_err(unreadable)?;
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

fn irregular(file_type: FileType) -> Cause {
    #[cfg(unix)]
    use std::os::unix::fs::FileTypeExt;
    Cause::NotALibrary(match file_type {
        _ if file_type.is_dir() => Content::Directory,
        #[cfg(unix)]
        _ if file_type.is_fifo() => Content::Pipe,
        #[cfg(unix)]
        _ if file_type.is_socket() => Content::Socket,
        _ => Content::Device,
    })
}

fn unreadable(error: io::Error) -> Cause {
    Cause::Unreadable {
        kind: error.kind(),
        message: error.to_string(),
    }
}

/// Finds the part of `path` that is to blame for an error in opening it.
pub(crate) fn why_unreadable(path: &Path, error: &io::Error) -> Cause {
    #[cfg(unix)]
    if error.raw_os_error() == Some(libc::ELOOP) {
        return Cause::LinkLoop;
    }
    let last_reachable = |path: &Path| {
        path.ancestors()
            .find(|part| part.symlink_metadata().is_ok())
            .map(Path::to_owned)
    };
    match error.kind() {
        io::ErrorKind::NotFound => {
            let mut cause = Cause::NotFound;
            let mut path = path.to_owned();
            // The system follows at most 40 links.
            for _ in 0..40 {
                let Some(link) = last_reachable(&path).filter(|part| !part.exists()) else {
                    break;
                };
                let Ok(target) = link.read_link() else { break };
                path = link.with_file_name("").join(&target);
                cause = Cause::BrokenLink { link, target };
            }
            cause
        }
        io::ErrorKind::PermissionDenied => Cause::PermissionDenied {
            at: last_reachable(path).unwrap_or_else(|| path.to_owned()),
        },
        kind => Cause::Unreadable {
            kind,
            message: error.to_string(),
        },
    }
}
