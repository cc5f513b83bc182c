//! The names in a cache's folder. Whatever has another name is not ours, and is left alone.

use std::path::{Path, PathBuf};
use std::{fs, io};

use twox_hash::XxHash3_128;

use crate::error::{Error, at};

/// The subfolder for this version of the format.
pub(crate) const ROOT: &str = "opdock-1";
/// The file that describes an entry, and whose time of change is that of the entry's last use.
pub(crate) const INDEX: &str = "opdock-entry.txt";
pub(crate) const DRAFT: &str = ".draft";
pub(crate) const LOCK: &str = ".lock";

const DIGITS: usize = 32;

pub(crate) fn hash(bytes: &[u8]) -> String {
    hex(XxHash3_128::oneshot(bytes))
}

pub(crate) fn hex(hash: u128) -> String {
    format!("{hash:0DIGITS$x}")
}

/// One of our names: the hash of a key, and then `.draft`, `.lock`, or a dot and the hash of an index.
pub(crate) struct Name {
    pub(crate) path: PathBuf,
    pub(crate) stem: String,
    pub(crate) is_entry: bool,
}

pub(crate) fn list(root: &Path) -> Result<Vec<Name>, Error> {
    let is_hash = |text: &str| text.len() == DIGITS && text.bytes().all(|c| c.is_ascii_hexdigit());
    let ours = |item: fs::DirEntry| {
        let name = item.file_name().into_string().ok()?;
        let (stem, rest) = name.split_at_checked(DIGITS)?;
        let is_entry = rest.strip_prefix('.').is_some_and(is_hash);
        (is_hash(stem) && (is_entry || [DRAFT, LOCK].contains(&rest))).then(|| Name {
            path: item.path(),
            stem: stem.to_owned(),
            is_entry,
        })
    };
    match fs::read_dir(root) {
        Ok(items) => Ok(items.flatten().filter_map(ours).collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(at(root)(error)),
    }
}

/// Removes an entry or a draft, unless another process has just done so. It follows no link.
pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    let removed = match path.symlink_metadata() {
        Ok(about) if about.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    };
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(path)(error)),
        _ => Ok(()),
    }
}
