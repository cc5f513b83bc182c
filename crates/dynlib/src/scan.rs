//! Lists the shared libraries in a folder, by name.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Action, Error};
use crate::format;

/// Whether a file name is that of a shared library on this platform.
///
/// That is `.dll` on Windows, `.dylib` on macOS, and elsewhere `.so` or `.so.`
/// followed by a digit. So `x.so.1.2` is one, and `x.so.` and `x.so.bak` are not.
pub fn is_shared_library_name(name: impl AsRef<OsStr>) -> bool {
    let Some(name) = Path::new(name.as_ref()).file_name() else {
        return false;
    };
    let name = name.to_string_lossy();
    if cfg!(windows) {
        name.to_ascii_lowercase().ends_with(".dll")
    } else if cfg!(target_vendor = "apple") {
        name.ends_with(".dylib")
    } else {
        name.ends_with(".so")
            || name
                .rsplit_once(".so.")
                .is_some_and(|(_, version)| version.starts_with(|c: char| c.is_ascii_digit()))
    }
}

/// The entries of `dir` that are [named as shared libraries](is_shared_library_name), sorted.
///
/// Only the name counts. A link that leads nowhere is listed, so that opening it
/// reports the fault. Subfolders are not entered.
pub fn scan_dir(dir: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
    let dir = dir.as_ref();
    let fail = |error| Error::new(Action::List, dir, format::why_unreadable(dir, &error));
    let mut names = Vec::new();
    for entry in fs::read_dir(dir).map_err(fail)? {
        let name = entry.map_err(fail)?.file_name();
        if is_shared_library_name(&name) {
            names.push(name);
        }
    }
    names.sort_unstable();
    Ok(names.into_iter().map(|name| dir.join(name)).collect())
}
