//! The paths in a Mach-O file, as macOS's loader reads them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::SearchDir;
use crate::format::{Binary, Dynamic};

/// Whether macOS itself provides a dependency. Most of those are in a cache, and are no files.
pub(super) fn is_system(name: &OsStr) -> bool {
    let name = Path::new(name);
    name.starts_with("/usr/lib") || name.starts_with("/System")
}

/// Replaces `@loader_path` or `@executable_path`.
fn expand(entry: &Path, origin: Option<&Path>, programs: &[PathBuf]) -> Vec<SearchDir> {
    let under = |dir: &Path, rest: &Path| SearchDir::Known(dir.join(rest).components().collect());
    if let Ok(rest) = entry.strip_prefix("@loader_path") {
        return Vec::from_iter(origin.map(|origin| under(origin, rest)));
    }
    match entry.strip_prefix("@executable_path") {
        Ok(_) if programs.is_empty() => vec![SearchDir::Unknown],
        Ok(rest) => programs.iter().map(|dir| under(dir, rest)).collect(),
        // A relative path depends on the working directory.
        Err(_) => Vec::from_iter(entry.has_root().then(|| SearchDir::Known(entry.into()))),
    }
}

pub(super) fn run_path(dynamic: &Dynamic, origin: &Path, programs: &[PathBuf]) -> Vec<SearchDir> {
    let expand = |entry| expand(Path::new(entry), Some(origin), programs);
    dynamic.dyld_paths.iter().flat_map(expand).collect()
}

pub(super) fn paths_of_program(program: &Path) -> Vec<SearchDir> {
    let dynamic = Binary::open(program).and_then(|binary| binary.dynamic());
    let dir = program.parent().unwrap_or(program);
    run_path(&dynamic.unwrap_or_default(), dir, &[dir.to_owned()])
}

/// The folders in which a dependency's name says that its file is.
pub(super) fn folders<'a>(
    name: &OsStr,
    origin: Option<&Path>,
    run_path: impl Iterator<Item = &'a SearchDir>,
    programs: &[PathBuf],
) -> Vec<SearchDir> {
    let dir = Path::new(name).parent().unwrap_or(Path::new(""));
    // The loader tries the run path for a bare name too.
    let is_bare = dir.as_os_str().is_empty();
    let Some(rest) = dir.strip_prefix("@rpath").ok().or(is_bare.then_some(dir)) else {
        return expand(dir, origin, programs);
    };
    let under = |entry: &SearchDir| match entry {
        SearchDir::Known(dir) => SearchDir::Known(dir.join(rest).components().collect()),
        SearchDir::Unknown => SearchDir::Unknown,
    };
    run_path.map(under).collect()
}
