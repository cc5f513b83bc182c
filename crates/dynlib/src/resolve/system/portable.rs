//! What is known of loaders other than glibc's: only their usual folders.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{LoaderPaths, SearchDir};

pub(super) fn read_loader_paths() -> LoaderPaths {
    let (variable, system): (_, Vec<PathBuf>) = if cfg!(windows) {
        (
            "PATH",
            env::var_os("SystemRoot")
                .map(|root| Path::new(&root).join("System32"))
                .into_iter()
                .collect(),
        )
    } else if cfg!(target_vendor = "apple") {
        (
            "DYLD_LIBRARY_PATH",
            vec!["/usr/local/lib".into(), "/usr/lib".into()],
        )
    } else {
        (
            "LD_LIBRARY_PATH",
            vec!["/lib".into(), "/usr/local/lib".into(), "/usr/lib".into()],
        )
    };
    LoaderPaths {
        library_path: SearchDir::split(&env::var_os(variable).unwrap_or_default(), Path::new("")),
        system: system.into_iter().map(SearchDir::Known).collect(),
        ..LoaderPaths::default()
    }
}

pub(crate) fn loaded_as(_name: &OsStr) -> Option<PathBuf> {
    None
}

pub(crate) fn is_still_loaded(_path: &Path) -> bool {
    false
}

pub(crate) fn is_surely_loaded(_name: &OsStr) -> bool {
    false
}

pub(crate) fn glibc_minor() -> u32 {
    u32::MAX
}

pub(crate) fn loaded_paths() -> Vec<PathBuf> {
    Vec::new()
}

pub(crate) fn is_global_symbol(_name: &str) -> bool {
    false
}

pub(crate) fn is_on_noexec_mount(_path: &Path) -> bool {
    false
}

/// These loaders have no cache that can be read.
#[derive(Debug)]
pub(crate) struct Cache;

impl Cache {
    pub fn read() -> Self {
        Self
    }

    pub fn entries(&self) -> impl Iterator<Item = (&OsStr, &Path)> {
        std::iter::empty()
    }

    pub fn lookup(&self, _name: &OsStr) -> Vec<PathBuf> {
        Vec::new()
    }
}
