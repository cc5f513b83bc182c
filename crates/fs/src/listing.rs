//! The contents of a folder, a page at a time.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;

use crate::location::is_plain_name;
use crate::{Cause, Error, FileSystem, Location, Metadata, Operation};

/// A file or a folder inside a folder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    name: OsString,
    metadata: Metadata,
}

impl Entry {
    /// An entry with this name, which has no `/` and is not percent-encoded.
    pub fn new(name: impl Into<OsString>, metadata: Metadata) -> Self {
        Self {
            name: name.into(),
            metadata,
        }
    }

    /// Its name, for [`Location::join`]. A name from a [`Listing`] never leads out of the folder.
    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// What is known about it.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

/// Some of a folder's entries, as a filesystem returns them.
#[derive(Debug, Clone, Default)]
pub struct Page {
    entries: Vec<Entry>,
    next: Option<String>,
}

impl Page {
    /// `next` is the token that asks for the next page, if there is one.
    pub fn new(entries: Vec<Entry>, next: Option<String>) -> Self {
        Self { entries, next }
    }
}

/// The entries of a folder. It holds one page at a time, and ends after an error.
pub struct Listing {
    filesystem: Arc<dyn FileSystem>,
    folder: Location,
    entries: std::vec::IntoIter<Entry>,
    next: Option<String>,
    used_tokens: HashSet<String>,
}

impl Listing {
    pub(crate) fn start(filesystem: Arc<dyn FileSystem>, folder: Location) -> Result<Self, Error> {
        let mut listing = Self {
            filesystem,
            folder,
            entries: Default::default(),
            next: None,
            used_tokens: HashSet::new(),
        };
        listing.fetch(None)?;
        Ok(listing)
    }

    fn fetch(&mut self, token: Option<&str>) -> Result<(), Error> {
        let page = self
            .filesystem
            .list(&self.folder, token)
            .map_err(|error| Error::io(Operation::List, &self.folder, error))?;
        let faulty = |fault| Error::new(Operation::List, &self.folder, Cause::Faulty { fault });
        if let Some(entry) = page
            .entries
            .iter()
            .find(|entry| !is_plain_name(&entry.name))
        {
            return Err(faulty(format!(
                "listed {:?}, which is not a file's name",
                entry.name
            )));
        }
        if let Some(next) = &page.next
            && !self.used_tokens.insert(next.clone())
        {
            return Err(faulty("gave the same page twice".to_owned()));
        }
        (self.entries, self.next) = (page.entries.into_iter(), page.next);
        Ok(())
    }
}

impl Iterator for Listing {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(entry) = self.entries.next() {
                return Some(Ok(entry));
            }
            let token = self.next.take()?;
            if let Err(error) = self.fetch(Some(&token)) {
                return Some(Err(error));
            }
        }
    }
}

impl std::iter::FusedIterator for Listing {}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing")
            .field("folder", &self.folder)
            .finish_non_exhaustive()
    }
}
