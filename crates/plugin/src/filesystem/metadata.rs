//! Describing files and folders to the host.

use std::time::{SystemTime, UNIX_EPOCH};

use opdock_abi::{OPDOCK_FILE_FOLDER, OpdockFileInfo, OpdockStr};

/// What is known about a file or a folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Metadata {
    flags: u64,
    size: u64,
    modified: u64,
    version: String,
}

impl Metadata {
    /// A file of `size` bytes.
    pub fn file(size: u64) -> Self {
        Self {
            flags: 0,
            size,
            modified: 0,
            version: String::new(),
        }
    }

    /// A folder, or in an object store a prefix that some names share.
    pub fn folder() -> Self {
        Self {
            flags: OPDOCK_FILE_FOLDER,
            ..Self::file(0)
        }
    }

    /// Adds the time of the last change. One outside the years 1970 to 2554 counts as unknown.
    #[must_use]
    pub fn with_modified(mut self, modified: SystemTime) -> Self {
        let since = modified.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.modified = since.as_nanos().try_into().unwrap_or(0);
        self
    }

    /// Adds a tag that changes whenever the content does, such as an ETag.
    #[must_use]
    pub fn with_version(mut self, version: impl Into<String>) -> Self {
        self.version = version.into();
        self
    }

    /// It borrows from `self` and `name`.
    pub(super) fn to_raw(&self, name: &str) -> OpdockFileInfo {
        OpdockFileInfo {
            name: OpdockStr::new(name),
            flags: self.flags,
            length: self.size,
            modified: self.modified,
            version: OpdockStr::new(&self.version),
            ..OpdockFileInfo::EMPTY
        }
    }
}

/// Some of a folder's entries.
#[derive(Debug, Clone, Default)]
pub struct Page {
    pub(super) entries: Vec<(String, Metadata)>,
    pub(super) next: Option<String>,
}

impl Page {
    /// Each entry's name has no `/` and is not percent-encoded. `next` is the token that asks for
    /// the next page, if there is one, and is not empty.
    pub fn new(entries: Vec<(String, Metadata)>, next: Option<String>) -> Self {
        Self { entries, next }
    }
}
