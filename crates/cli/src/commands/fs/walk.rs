//! What is inside a folder, at one level or at all.

use std::ffi::OsString;
use std::io::ErrorKind;

use anyhow::{Result, ensure};
use opdock::fs::{FileSystems, Location, Metadata};

/// A filesystem with folders deeper than this is assumed to loop.
const MAX_DEPTH: usize = 512;

pub enum Contents {
    /// The location is itself a file.
    File(Metadata),
    /// Each entry's path from the folder, with `/` between its parts, in order.
    Folder(Vec<(OsString, Metadata)>),
}

/// Local links to folders are listed, and not entered.
pub fn contents(files: &FileSystems, location: &Location, is_recursive: bool) -> Result<Contents> {
    let top = match files.list(location) {
        Ok(listing) => listing,
        Err(error) => {
            let may_be_file = matches!(
                error.kind(),
                ErrorKind::NotADirectory | ErrorKind::NotFound | ErrorKind::Unsupported
            );
            if !may_be_file || names_folder(location) {
                return Err(error.into());
            }
            return match files.stat(location) {
                Ok(metadata) if !metadata.is_folder() => Ok(Contents::File(metadata)),
                Err(other) if other.kind() != error.kind() => Err(other.into()),
                _ => Err(error.into()),
            };
        }
    };
    let (mut found, mut pending) = (Vec::new(), Vec::new());
    let mut current = Some((top, OsString::new(), 0));
    while let Some((listing, prefix, depth)) = current {
        ensure!(
            depth <= MAX_DEPTH,
            "{location} has folders more than {MAX_DEPTH} deep"
        );
        for entry in listing {
            let entry = entry?;
            let mut path = prefix.clone();
            path.push(entry.name());
            let is_link = || {
                location
                    .join(&path)
                    .as_path()
                    .is_some_and(|path| path.is_symlink())
            };
            if is_recursive && entry.metadata().is_folder() && !is_link() {
                pending.push((path.clone(), depth + 1));
            }
            found.push((path, entry.metadata().clone()));
        }
        current = None;
        while current.is_none()
            && let Some((mut path, depth)) = pending.pop()
        {
            path.push("/");
            current = match files.list(location.join(&path)) {
                // The folder was emptied after its parent was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                listing => Some((listing?, path, depth)),
            };
        }
    }
    found.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(Contents::Folder(found))
}

/// Whether a location is spelt as a folder: it ends in a separator, or is a root such as `s3://bucket`.
pub fn names_folder(location: &Location) -> bool {
    let text = location.to_string();
    location.file_name().is_none() || text.ends_with(std::path::is_separator)
}
