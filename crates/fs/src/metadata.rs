//! What is known about a file or a folder.

use std::time::SystemTime;

/// What is known about a file or a folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Metadata {
    is_folder: bool,
    size: u64,
    modified: Option<SystemTime>,
    version: Option<String>,
}

impl Metadata {
    /// A file of `size` bytes.
    pub fn file(size: u64) -> Self {
        Self {
            is_folder: false,
            size,
            modified: None,
            version: None,
        }
    }

    /// A folder, or in an object store a prefix that some names share.
    pub fn folder() -> Self {
        Self {
            is_folder: true,
            ..Self::file(0)
        }
    }

    /// Adds the time of the last change.
    #[must_use]
    pub fn with_modified(mut self, modified: SystemTime) -> Self {
        self.modified = Some(modified);
        self
    }

    /// Adds a tag that changes whenever the content does, such as an ETag.
    #[must_use]
    pub fn with_version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// The size in bytes. A folder's is 0.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The time of the last change.
    pub fn modified(&self) -> Option<SystemTime> {
        self.modified
    }

    /// A tag that changes whenever the content does.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }
}
