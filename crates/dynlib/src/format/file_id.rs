//! The identity of a file, whatever path leads to it.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::SystemTime;

/// Identifies a file. Every path and link to one file gives an equal `FileId`.
///
/// On Windows, two hard links count as different files.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FileId {
    #[cfg(unix)]
    device_and_inode: (u64, u64),
    #[cfg(not(unix))]
    canonical: std::path::PathBuf,
}

impl FileId {
    #[cfg(unix)]
    pub(crate) fn new(_: &Path, metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self {
            device_and_inode: (metadata.dev(), metadata.ino()),
        }
    }

    #[cfg(not(unix))]
    pub(crate) fn new(path: &Path, _: &Metadata) -> Self {
        Self {
            canonical: fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()),
        }
    }
}

/// One state of a file: it differs after the file is replaced or written to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub id: FileId,
    pub size: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    pub fn new(path: &Path, metadata: &Metadata) -> Self {
        Self {
            id: FileId::new(path, metadata),
            size: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }

    pub fn of(path: &Path) -> Option<Self> {
        Some(Self::new(path, &fs::metadata(path).ok()?))
    }
}
