//! What can be wrong with one file.

use std::io;
use std::path::{Path, PathBuf};

use super::{Content, Platform};

/// Why a file cannot be read as a library. Each becomes the public `Cause` of the same name.
#[derive(Debug, Clone)]
pub(crate) enum Defect {
    NotFound,
    BrokenLink {
        link: PathBuf,
        target: PathBuf,
    },
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix reports it"))]
    LinkLoop,
    PermissionDenied(PathBuf),
    Unreadable(io::ErrorKind, String),
    NotALibrary(Content),
    Truncated {
        size: u64,
        needed: u64,
    },
    Malformed(String),
    TooLarge {
        what: String,
        size: u64,
        limit: u64,
    },
    WrongPlatform {
        found: Platform,
        host: Platform,
    },
    NotOpenable,
    OtherSoname(Option<String>),
}

impl Defect {
    /// Fails if a part of a file, called `what`, has more than `limit` bytes.
    pub fn limit(what: &str, size: u64, limit: u64) -> Result<(), Self> {
        if size <= limit {
            return Ok(());
        }
        let what = what.to_owned();
        Err(Self::TooLarge { what, size, limit })
    }

    /// Finds the part of `path` that is to blame for an error in opening it.
    pub fn of_path(path: &Path, error: &io::Error) -> Self {
        #[cfg(unix)]
        if error.raw_os_error() == Some(libc::ELOOP) {
            return Self::LinkLoop;
        }
        let last_reachable = |path: &Path| {
            path.ancestors()
                .find(|part| part.symlink_metadata().is_ok())
                .map(Path::to_owned)
        };
        match error.kind() {
            io::ErrorKind::NotFound => {
                let mut defect = Self::NotFound;
                let mut path = path.to_owned();
                // The system follows at most 40 links.
                for _ in 0..40 {
                    let Some(link) = last_reachable(&path).filter(|part| !part.exists()) else {
                        break;
                    };
                    let Ok(target) = link.read_link() else { break };
                    path = link.with_file_name("").join(&target);
                    defect = Self::BrokenLink { link, target };
                }
                defect
            }
            io::ErrorKind::PermissionDenied => {
                Self::PermissionDenied(last_reachable(path).unwrap_or_else(|| path.to_owned()))
            }
            kind => Self::Unreadable(kind, error.to_string()),
        }
    }
}

impl From<io::Error> for Defect {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.kind(), error.to_string())
    }
}

pub(super) fn malformed(detail: impl Into<String>) -> Defect {
    Defect::Malformed(detail.into())
}
