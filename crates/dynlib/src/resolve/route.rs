//! The order in which each loader searches.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::{Loader, Node, Reach, Scene, SearchDir, dyld, lineage, windows};

/// One step of a search.
#[derive(Debug, Clone)]
pub(crate) struct Stop<'a> {
    pub at: At<'a>,
    pub via: Via,
    /// Whether only opdock searches here, so that what it finds must be loaded first.
    pub is_aid: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum At<'a> {
    Dir(Cow<'a, Path>),
    Cache,
    /// A place that only the loader knows.
    Unknown,
}

/// Why a place is searched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    /// The library, one that needs it, or the program leads there.
    Own,
    /// [`Loader::variable`] names it.
    Variable,
    System,
}

#[derive(Default)]
struct Route<'a>(Vec<Stop<'a>>);

impl<'a> Route<'a> {
    fn push(&mut self, at: At<'a>, via: Via, is_aid: bool) {
        self.0.push(Stop { at, via, is_aid });
    }

    fn add(&mut self, dirs: impl IntoIterator<Item = &'a SearchDir>, via: Via, is_aid: bool) {
        for dir in dirs {
            self.push(
                dir.known().map_or(At::Unknown, |dir| At::Dir(dir.into())),
                via,
                is_aid,
            );
        }
    }

    fn add_own(&mut self, dirs: &'a [PathBuf], is_aid: bool) {
        for dir in dirs {
            self.push(At::Dir(dir.into()), Via::Own, is_aid);
        }
    }
}

impl Scene {
    /// The stops for a name that node `from` needs. With no such node, the program asks for it.
    ///
    /// `is_deferred` means that the library opens the dependency itself, at a later call.
    pub fn route<'a>(
        &'a self,
        nodes: &'a [Node],
        from: usize,
        name: &OsStr,
        is_deferred: bool,
    ) -> Vec<Stop<'a>> {
        let (paths, node, mut route) = (&*self.paths, nodes.get(from), Route::default());
        let rpaths = lineage(nodes, from).flat_map(|node| &node.rpath);
        let rpaths = rpaths.chain(&paths.program_rpath);
        match self.loader {
            Loader::Glibc | Loader::Other => {
                let runpath = match node {
                    Some(node) => node.runpath.as_deref(),
                    None => Some(&*paths.program_runpath).filter(|it| !it.is_empty()),
                };
                route.add(rpaths.filter(|_| runpath.is_none()), Via::Own, false);
                route.add(&paths.library_path, Via::Variable, false);
                route.add(runpath.unwrap_or_default(), Via::Own, false);
                route.add_own(&self.folders, true);
                if node.is_some_and(|node| node.dynamic.skips_system_folders) {
                    // The loader still takes cached libraries from outside the system's folders.
                    route.push(At::Unknown, Via::System, false);
                } else if self.loader == Loader::Glibc && self.reach != Reach::Files {
                    route.push(At::Cache, Via::System, false);
                }
            }
            Loader::Musl => {
                route.add(&paths.library_path, Via::Variable, false);
                let inherited = lineage(nodes, from)
                    .flat_map(|node| node.runpath.as_ref().unwrap_or(&node.rpath));
                let program = paths.program_rpath.iter().chain(&paths.program_runpath);
                route.add(inherited.chain(program), Via::Own, false);
                // musl does not match a dependency to a library that was loaded by its path, so
                // loading one first would not help.
                if node.is_none() {
                    route.add_own(&self.folders, true);
                }
            }
            Loader::Windows => {
                if !windows::is_known_dll(name) {
                    let own = nodes.first().and_then(|root| root.path.parent());
                    if let Some(dir) = own.filter(|_| self.searches_own_folder) {
                        route.push(At::Dir(dir.into()), Via::Own, is_deferred);
                    }
                    route.add_own(&paths.program_dirs, false);
                    route.add_own(&self.folders, true);
                }
                route.add(&paths.system, Via::System, false);
                // The flags that keep the working directory out of a load keep `PATH` out too.
                let is_aid = self.searches_own_folder && !is_deferred;
                route.add(&paths.library_path, Via::Variable, is_aid);
                return route.0;
            }
            Loader::Dyld => {
                route.add(&paths.library_path, Via::Variable, false);
                let origin = node.and_then(|node| node.path.parent());
                let dirs = dyld::folders(name, origin, rpaths, &paths.program_dirs);
                for dir in dirs.iter().filter_map(SearchDir::known) {
                    route.push(At::Dir(dir.to_owned().into()), Via::Own, false);
                }
                route.add_own(&self.folders, true);
                route.add(&paths.system, Via::System, false);
                if dirs.contains(&SearchDir::Unknown) {
                    route.push(At::Unknown, Via::Own, false);
                }
                return route.0;
            }
        }
        route.add(&paths.system, Via::System, false);
        route.0
    }

    /// The stops for a name that the program itself asks for. Relative folders are left out.
    pub fn program_route(&self, name: &OsStr) -> Vec<Stop<'_>> {
        let mut stops = self.route(&[], 0, name, false);
        stops.retain(|stop| match &stop.at {
            At::Dir(dir) => dir.is_absolute(),
            at => matches!(at, At::Cache),
        });
        stops
    }
}
