//! What is known of the loaders of macOS and other Unix systems: only their usual folders.
#![allow(
    unsafe_code,
    reason = "one function has the contract that other systems need"
)]

use std::env;
use std::ffi::{OsStr, c_void};
use std::path::{Path, PathBuf};

use super::{Loader, LoaderPaths, SearchDir};

pub(super) fn read_loader_paths() -> LoaderPaths {
    let (variable, system): (_, &[&str]) = match Loader::HOST {
        Loader::Dyld => ("DYLD_LIBRARY_PATH", &["/usr/local/lib", "/usr/lib"]),
        _ => ("LD_LIBRARY_PATH", &["/lib", "/usr/local/lib", "/usr/lib"]),
    };
    LoaderPaths {
        library_path: SearchDir::split(&env::var_os(variable).unwrap_or_default(), Path::new("")),
        system: (system.iter().map(|dir| SearchDir::Known(dir.into()))).collect(),
        ..LoaderPaths::default()
    }
}

/// # Safety
/// There is nothing to meet here. Other systems need an open handle.
pub(crate) unsafe fn path_of(_handle: *mut c_void) -> Option<PathBuf> {
    None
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

pub(crate) fn loaded_paths() -> Vec<PathBuf> {
    Vec::new()
}
