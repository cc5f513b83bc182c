//! The public questions about one file or folder, whose failures are diagnosed as a load's are.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Action, Error};
use crate::format::{Binary, Defect, FileId, libraries_in};

/// Reads a named section of a shared library, without running any of its code.
///
/// Gives `None` if there is no such section, and an error if it has more than `limit`
/// bytes. A file that is not a whole shared library for this machine gives the cause that
/// loading it would. Its dependencies are not looked at.
///
/// In a Mach-O file, the name `.x` also finds `__x`.
pub fn read_section(
    path: impl AsRef<Path>,
    name: &str,
    limit: u64,
) -> Result<Option<Vec<u8>>, Error> {
    let path = path.as_ref();
    Binary::open_native(path)
        .and_then(|binary| binary.section(name, limit))
        .map_err(|defect| Error::of_file(Action::Load, path, defect))
}

/// The entries of `dir` that are [named as shared libraries](crate::is_shared_library_name), sorted.
///
/// Only the name counts. A link that leads nowhere is listed, so that opening it
/// reports the fault. Subfolders are not entered.
pub fn scan_dir(dir: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
    let dir = dir.as_ref();
    libraries_in(dir)
        .map_err(|error| Error::of_file(Action::List, dir, Defect::of_path(dir, &error)))
}

impl FileId {
    /// Identifies the file at `path`, following links.
    pub fn of(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let fail = |error| Error::of_file(Action::Read, path, Defect::of_path(path, &error));
        Ok(Self::new(path, &fs::metadata(path).map_err(fail)?))
    }
}
