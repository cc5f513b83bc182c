//! The entries of an ELF search path.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::format::os_string;

/// An entry of a search path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SearchDir {
    Known(PathBuf),
    /// It uses a word such as `$LIB`, whose value only the loader knows.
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
    pub fn split(list: &OsStr, origin: &Path) -> Vec<Self> {
        if list.is_empty() {
            return Vec::new();
        }
        let entries = list.as_encoded_bytes().split(|&byte| byte == b':');
        (entries.map(|entry| Self::expand(os_string(entry).into(), origin))).collect()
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
