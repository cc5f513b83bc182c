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
    let (mut found, mut top) = (Vec::new(), Some(top));
    let mut pending = vec![(OsString::new(), 0)];
    while let Some((prefix, depth)) = pending.pop() {
        let list = || files.list(location.join(&prefix));
        let listing = match top.take().map_or_else(list, Ok) {
            // The folder was emptied after its parent was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            listing => listing?,
        };
        ensure!(
            depth <= MAX_DEPTH,
            "{location} has folders more than {MAX_DEPTH} deep"
        );
        for entry in listing {
            let entry = entry?;
            let mut path = prefix.clone();
            path.push(entry.name());
            if is_recursive && entry.metadata().is_folder() && !is_link(&location.join(&path)) {
                pending.push((OsString::from_iter([&*path, "/".as_ref()]), depth + 1));
            }
            found.push((path, entry.metadata().clone()));
        }
    }
    found.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(Contents::Folder(found))
}

/// Whether a location is a local symbolic link.
pub fn is_link(location: &Location) -> bool {
    location.as_path().is_some_and(|path| path.is_symlink())
}

/// Whether a location is spelt as a folder: it ends in a separator, or is a root such as `s3://bucket`.
pub fn names_folder(location: &Location) -> bool {
    let text = location.to_string();
    location.file_name().is_none() || text.ends_with(std::path::is_separator)
}
