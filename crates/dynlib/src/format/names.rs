//! What the names of files and of symbol versions say.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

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

/// The entries of a folder that are named as shared libraries, sorted.
pub(crate) fn libraries_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir)? {
        names.extend(Some(entry?.file_name()).filter(|name| is_shared_library_name(name)));
    }
    names.sort_unstable();
    Ok(names.into_iter().map(|name| dir.join(name)).collect())
}

/// Splits `GLIBCXX_3.4.30` into `GLIBCXX_` and 3, 4, 30.
pub(crate) fn split_version(name: &str) -> (&str, Vec<u64>) {
    let family = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    (
        family,
        name[family.len()..]
            .split('.')
            .filter_map(|number| number.parse().ok())
            .collect(),
    )
}
