//! What the names of files and of symbol versions say.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Format, Platform};

/// Whether a file name is that of a shared library on this platform.
///
/// That is `.dll` on Windows, `.dylib` on macOS, and elsewhere `.so` or `.so.`
/// followed by a digit. So `x.so.1.2` is one, and `x.so.` and `x.so.bak` are not.
pub fn is_shared_library_name(name: impl AsRef<OsStr>) -> bool {
    is_library_name_of(name.as_ref(), Platform::host().format)
}

pub(crate) fn is_library_name_of(name: &OsStr, format: Format) -> bool {
    let Some(name) = Path::new(name).file_name() else {
        return false;
    };
    let name = name.to_string_lossy();
    match format {
        Format::Pe => name.to_ascii_lowercase().ends_with(".dll"),
        Format::MachO => name.ends_with(".dylib"),
        Format::Elf => {
            let version = name.rsplit_once(".so.").map(|(_, version)| version);
            name.ends_with(".so")
                || version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit()))
        }
    }
}

/// A library's name without its version: `libfoo` for `libfoo.so.1`, `libfoo-2.1.so` and
/// `libfoo.2.dylib`, and `cudart` for `cudart64_12.dll`.
pub(crate) fn family(name: &OsStr, format: Format) -> String {
    let name = name.to_string_lossy();
    let is_version = |c: char| c.is_ascii_digit() || ".-".contains(c);
    if format == Format::Pe {
        let name = name.to_lowercase();
        let stem = name.trim_end_matches(".dll");
        return stem.trim_end_matches(|c| is_version(c) || c == '_').into();
    }
    let stem = name.split(".so").next().unwrap_or_default();
    let stem = stem.trim_end_matches(".dylib");
    let base = stem.trim_end_matches(is_version);
    let has_version = stem[base.len()..].contains(['.', '-']);
    if has_version { base } else { stem }.into()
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
