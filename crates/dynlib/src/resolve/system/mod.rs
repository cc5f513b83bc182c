//! The system loader, and what it knows.
//!
//! Only glibc's search is modelled. Elsewhere the same functions give the usual folders,
//! and dependencies are left to the loader.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod cache;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod glibc;
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod portable;

use std::path::{Path, PathBuf};

use opdock_once::fork::Mutex;

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) use portable::*;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) use {cache::Cache, glibc::*};

/// Whether the loader's search for dependencies is modelled here.
pub(crate) const SEARCH_IS_KNOWN: bool = cfg!(all(target_os = "linux", target_env = "gnu"));

/// The folders that the loader was given when the process started.
#[derive(Debug, Default)]
pub(crate) struct LoaderPaths {
    pub program_rpath: Vec<SearchDir>,
    pub library_path: Vec<SearchDir>,
    pub program_runpath: Vec<SearchDir>,
    pub system: Vec<SearchDir>,
    /// Subfolders for better processors, tried in this order before each folder itself.
    pub subfolders: Vec<PathBuf>,
}

pub(crate) fn loader_paths() -> &'static LoaderPaths {
    static PATHS: Mutex<Option<&LoaderPaths>> = Mutex::new(None);
    if let Some(paths) = *PATHS.lock() {
        return paths;
    }
    // Read these without holding `PATHS`. Reading takes the loader's lock, and a constructor that
    // calls this function holds that lock already, so the other order could deadlock.
    let paths = read_loader_paths();
    PATHS.lock().get_or_insert_with(|| Box::leak(paths.into()))
}

/// An entry of a search path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SearchDir {
    Known(PathBuf),
    /// It uses `$LIB` or `$PLATFORM`, whose values only the loader knows.
    Unknown,
}

impl SearchDir {
    pub fn known(&self) -> Option<&Path> {
        match self {
            Self::Known(dir) => Some(dir),
            Self::Unknown => None,
        }
    }

    /// Splits a run path, replacing `$ORIGIN`.
    pub fn split(list: &std::ffi::OsStr, origin: &Path) -> Vec<Self> {
        if list.is_empty() {
            return Vec::new();
        }
        std::env::split_paths(list)
            .map(|entry| Self::expand(entry, origin))
            .collect()
    }

    pub fn expand(entry: PathBuf, origin: &Path) -> Self {
        if entry.as_os_str().is_empty() {
            return Self::Known(".".into());
        }
        if super::token::first_in(&entry).is_none() {
            return Self::Known(entry);
        }
        let rest = entry.to_str().and_then(|entry| {
            entry
                .strip_prefix("$ORIGIN")
                .or_else(|| entry.strip_prefix("${ORIGIN}"))
        });
        match rest {
            Some("") => Self::Known(origin.to_owned()),
            Some(rest) if rest.starts_with('/') && !rest.contains('$') => {
                Self::Known(origin.join(rest.trim_start_matches('/')))
            }
            _ => Self::Unknown,
        }
    }
}
