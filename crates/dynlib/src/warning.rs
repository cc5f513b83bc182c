//! Things that are amiss with a library that loads.

use std::fmt;
use std::path::PathBuf;

use crate::escape;

/// Something that did not stop a load, but may surprise. It prints as one line.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// The path was loaded before and its file has changed since, so the process still has
    /// the old library.
    #[non_exhaustive]
    ChangedOnDisk {
        /// The library.
        path: PathBuf,
        /// Whether the loaded file itself was written to, which can crash the process.
        in_place: bool,
    },
    /// The library ships a dependency whose name another file has taken, and gets that one.
    #[non_exhaustive]
    SonameTaken {
        /// The dependency's name.
        name: String,
        /// The file that is used.
        used: PathBuf,
        /// The file that would have been.
        ignored: PathBuf,
    },
    /// The file has lost its end, but nothing that the loader reads.
    #[non_exhaustive]
    TruncatedTail {
        /// The library or dependency.
        path: PathBuf,
    },
    /// The file asks for an executable stack, which glibc refuses from version 2.41.
    #[non_exhaustive]
    ExecutableStack {
        /// The library or dependency.
        path: PathBuf,
    },
    /// The library loads here but not in the trial program, so its code was not tried there.
    #[non_exhaustive]
    NotTried {
        /// What the system loader said in the trial.
        loader_message: String,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::ChangedOnDisk {
                path,
                in_place: false,
            } => {
                format!(
                    "{} changed on disk since it was loaded; this process keeps the old library until it restarts",
                    path.display()
                )
            }
            Self::ChangedOnDisk {
                path,
                in_place: true,
            } => format!(
                "{} changed on disk since it was loaded, by being overwritten, which can crash this process; restart it, and replace libraries by renaming",
                path.display()
            ),
            Self::SonameTaken {
                name,
                used,
                ignored,
            } => format!(
                "the soname {name} is already taken by {}, which is used in place of {}; if they differ, give one another soname",
                used.display(),
                ignored.display()
            ),
            Self::TruncatedTail { path } => format!(
                "{} is truncated, after the parts that are loaded; download or copy it again",
                path.display()
            ),
            Self::ExecutableStack { path } => {
                format!(
                    "{} asks for an executable stack, which newer systems refuse; link it with -Wl,-z,noexecstack",
                    path.display()
                )
            }
            Self::NotTried { loader_message } => format!(
                "it was loaded untried, as the trial program could not load it: {loader_message}"
            ),
        };
        f.write_str(&escape(&text))
    }
}
