//! Things that are amiss with a library that loads.

use std::fmt;
use std::path::PathBuf;

use crate::escape::escape;
use crate::resolve::Tree;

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

/// What is amiss with a library and its dependencies, short of a failure.
pub(crate) fn warnings(tree: &Tree) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for node in &tree.nodes {
        let path = || node.path.clone();
        if node.is_cut_short {
            warnings.push(Warning::TruncatedTail { path: path() });
        }
        if node.wants_executable_stack {
            warnings.push(Warning::ExecutableStack { path: path() });
        }
    }
    for (name, used, ignored) in tree.displaced.clone() {
        let name = name.to_string_lossy().into_owned();
        warnings.push(Warning::SonameTaken {
            name,
            used,
            ignored,
        });
    }
    warnings
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::ChangedOnDisk { path, in_place } => {
                let result = if *in_place {
                    ", by being overwritten, which can crash this process; restart it, and replace libraries by renaming"
                } else {
                    "; this process keeps the old library until it restarts"
                };
                format!(
                    "{} changed on disk since it was loaded{result}",
                    path.display()
                )
            }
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
