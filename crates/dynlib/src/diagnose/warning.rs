//! Things that are amiss with a library that loads.

use std::fmt;
use std::path::{Path, PathBuf};

use super::{dependencies, hidden, leads, wording};
use crate::escape::escape;
use crate::resolve::windows::{self, VisualCxx};
use crate::resolve::{Loader, Reach, Target, Tree, system};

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
    /// A library opens another at a later call, and will not find it. That call usually ends the
    /// process. This is a delay-loaded DLL, or a part of cuDNN.
    #[non_exhaustive]
    MissingLater {
        /// The library or dependency that opens it.
        path: PathBuf,
        /// The name that it will ask for.
        name: String,
        /// Where it was looked for.
        search: Box<super::FailedSearch>,
    },
    /// A copy of a library is taken from the system, though the application has its own.
    #[non_exhaustive]
    HiddenCopy {
        /// The file that is used.
        used: PathBuf,
        /// The application's.
        ignored: PathBuf,
    },
    /// The process gets two OpenMP runtimes of LLVM or Intel, which abort it when both start.
    #[non_exhaustive]
    TwoOpenMpRuntimes {
        /// The one that was there first.
        first: PathBuf,
        /// The one that this load brings.
        second: PathBuf,
    },
    /// A file of a [`Bundle`](crate::Bundle) is found only while the folder stays where it is.
    #[non_exhaustive]
    NotMovable {
        /// The file that has the run path, or the link.
        path: PathBuf,
        /// That entry of the run path, or the link's target.
        leads_to: PathBuf,
    },
    /// The file is built for glibc, and musl loads it all the same.
    #[non_exhaustive]
    BuiltForGlibc {
        /// The library or dependency.
        path: PathBuf,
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
    for deferred in &tree.deferred {
        let Err(misses) = deferred.found.clone() else {
            continue;
        };
        warnings.push(Warning::MissingLater {
            path: tree.nodes[deferred.from].path.clone(),
            name: deferred.name.to_string_lossy().into_owned(),
            search: dependencies::with_leads(tree, deferred.from, &deferred.name, misses).into(),
        });
    }
    let for_glibc =
        dependencies::built_for_glibc(tree).map(|(node, _)| tree.nodes[node].path.clone());
    warnings.extend(for_glibc.map(|path| Warning::BuiltForGlibc { path }));
    warnings.extend(hidden_copies(tree));
    warnings.extend(two_openmp_runtimes(tree));
    warnings
}

/// The files from outside a bundle that it has too, and the DLLs in System32 that the application
/// or `PATH` has too.
fn hidden_copies(tree: &Tree) -> Vec<Warning> {
    let scene = &tree.scene;
    let is_bundle = scene.reach == Reach::Machine && scene.is_bundle();
    if !is_bundle && scene.loader != Loader::Windows {
        return Vec::new();
    }
    let root = &*tree.nodes[0].path;
    let was_searched = tree.asked.parent() == Some(Path::new(""));
    let taken = tree
        .edges
        .iter()
        .filter(|edge| !matches!(edge.target, Target::System(_)));
    let taken = taken.filter_map(|edge| Some((&*edge.name, tree.file(edge)?)));
    let taken = taken.chain(was_searched.then_some((tree.asked.as_os_str(), root)));
    let hidden = |(name, used): (_, &Path)| {
        let dirs = if is_bundle {
            let is_own = |dir: &PathBuf| used.starts_with(dir);
            (!scene.elsewhere.iter().any(is_own)).then(|| scene.elsewhere.clone())?
        } else {
            let is_shared = windows::is_system(name) || VisualCxx::of(name).is_some();
            (scene.is_system_folder(used.parent()) && !is_shared).then_some(())?;
            let path = scene
                .paths
                .library_path
                .iter()
                .filter_map(|dir| dir.known());
            let around = leads::around(scene, [root].into_iter()).into_iter();
            around.chain(path.map(Path::to_owned)).collect()
        };
        let ignored = hidden::copies(scene, name, used, dirs).next()?;
        let used = used.to_owned();
        Some(Warning::HiddenCopy { used, ignored })
    };
    taken.filter_map(hidden).collect()
}

/// GNU's runtime is left out, as it does not abort and wheels ship many copies of it.
fn two_openmp_runtimes(tree: &Tree) -> Option<Warning> {
    let is_runtime = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let stems: [&[u8]; 4] = [b"libomp.", b"libomp-", b"libomp140", b"libiomp5"];
        stems.iter().any(|stem| name.starts_with(stem))
    };
    let brought = (tree.nodes.iter().map(|node| &node.path)).filter(|path| is_runtime(path));
    let second = brought.clone().next_back()?;
    let loaded = (tree.scene.reach == Reach::Process).then(system::loaded_paths);
    let mut earlier = loaded
        .iter()
        .flatten()
        .filter(|path| is_runtime(path))
        .chain(brought);
    let id = |path| crate::format::FileId::of(path).ok();
    let first = earlier.find(|path| id(*path) != id(second))?.clone();
    let second = second.clone();
    Some(Warning::TwoOpenMpRuntimes { first, second })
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
            } if cfg!(windows) => format!(
                "a DLL named {name} is already loaded from {}, and is used in place of {}; if they differ, rename one",
                used.display(),
                ignored.display()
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
            Self::MissingLater { path, name, search } => {
                let remedy = match (search.out_of_reach.first(), search.passed_over.first()) {
                    (_, Some((path, cause))) => {
                        format!("{} {}", path.display(), wording::predicate(cause))
                    }
                    (Some(path), _) => format!(
                        "it is at {}, in a folder that is not searched",
                        path.display()
                    ),
                    _ => "install it, if that call is ever made".into(),
                };
                format!(
                    "{} loads {name} only at a later call, and will not find it, which usually ends the process; {remedy}",
                    path.display()
                )
            }
            Self::HiddenCopy { used, ignored } => format!(
                "{} hides {}, which is not used; to use that one, put it beside the program",
                used.display(),
                ignored.display()
            ),
            Self::TwoOpenMpRuntimes { first, second } => format!(
                "the process has two OpenMP runtimes, {} and {}, which abort it when both start; build the libraries against one",
                first.display(),
                second.display()
            ),
            Self::NotMovable { path, leads_to } => format!(
                "{} relies on the path {}, which does not move with the folder; use a relative link, or a run path that starts with $ORIGIN or @loader_path",
                path.display(),
                leads_to.display()
            ),
            Self::BuiltForGlibc { path } => format!(
                "{} is built for glibc, and may misbehave on musl; use a build marked musl or musllinux",
                path.display()
            ),
        };
        f.write_str(&escape(&text))
    }
}
