//! Looks for one dependency as the system loader does.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use super::system::{self, Cache, SearchDir};
use crate::escape::escape;
use crate::format::{Binary, Content, Defect, Format};

/// A place where libraries are looked for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// A folder.
    Folder(PathBuf),
    /// The system library cache, `/etc/ld.so.cache`.
    Cache,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(dir) => f.write_str(&escape(&dir.to_string_lossy())),
            Self::Cache => f.write_str("the system library cache"),
        }
    }
}

/// Where a search looked in vain, and the unusable files of the right name that it met.
#[derive(Default, Clone)]
pub(crate) struct Misses {
    pub searched: Vec<Place>,
    pub passed_over: Vec<(PathBuf, Defect)>,
}

/// A folder or the cache, as one step of a search.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Stop<'a> {
    Dir(&'a SearchDir),
    Cache,
}

/// The stops for a library with these run paths. `rpaths` includes the inherited ones.
pub(crate) fn route<'a>(
    rpaths: impl Iterator<Item = &'a SearchDir>,
    runpath: Option<&'a [SearchDir]>,
    system_folders: bool,
) -> Vec<Stop<'a>> {
    let paths = system::loader_paths();
    let mut stops = Vec::new();
    if runpath.is_none() {
        stops.extend(rpaths.chain(&paths.program_rpath).map(Stop::Dir));
    }
    stops.extend(
        paths
            .library_path
            .iter()
            .chain(runpath.unwrap_or_default())
            .map(Stop::Dir),
    );
    if system_folders {
        stops.extend(system::SEARCH_IS_KNOWN.then_some(Stop::Cache));
        stops.extend(paths.system.iter().map(Stop::Dir));
    } else {
        // The loader still takes cached libraries from outside the system's folders.
        stops.push(Stop::Dir(&SearchDir::Unknown));
    }
    stops
}

/// The stops for a name that the program itself asks for. Relative folders are left out.
pub(crate) fn program_route() -> Vec<Stop<'static>> {
    let runpath = &system::loader_paths().program_runpath;
    let mut stops = route(
        std::iter::empty(),
        (!runpath.is_empty()).then_some(runpath),
        true,
    );
    stops.retain(
        |stop| !matches!(stop, Stop::Dir(dir) if !dir.known().is_some_and(Path::is_absolute)),
    );
    stops
}

pub(crate) enum Outcome {
    /// The file at which the loader stops, whether or not it is sound.
    Found(PathBuf, Result<Binary, Defect>),
    Missing(Misses),
    /// Only the loader can tell.
    Unsure,
}

/// Searches, keeping what it learns of folders and of the cache for one load.
#[derive(Default)]
pub(crate) struct Searcher {
    cache: OnceCell<Cache>,
    /// For each folder, those of its subfolders for better processors that exist.
    subfolders: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Searcher {
    pub fn find(&mut self, name: &OsStr, route: &[Stop<'_>]) -> Outcome {
        let mut failed = Misses::default();
        for stop in route {
            let (place, candidates) = match stop {
                Stop::Dir(SearchDir::Unknown) => return Outcome::Unsure,
                Stop::Dir(SearchDir::Known(dir)) => {
                    (Place::Folder(dir.clone()), self.candidates_in(dir, name))
                }
                Stop::Cache => (
                    Place::Cache,
                    self.cache.get_or_init(Cache::read).lookup(name),
                ),
            };
            if failed.searched.contains(&place) {
                continue;
            }
            failed.searched.push(place);
            for path in candidates {
                match Binary::open_native(&path) {
                    Err(Defect::NotFound | Defect::Unreadable(..)) => {}
                    Err(defect) if loader_passes_over(&defect) => {
                        failed.passed_over.push((path, defect))
                    }
                    result => return Outcome::Found(path, result),
                }
            }
        }
        Outcome::Missing(failed)
    }

    fn candidates_in(&mut self, dir: &Path, name: &OsStr) -> Vec<PathBuf> {
        let subfolders = self.subfolders.entry(dir.to_owned()).or_insert_with(|| {
            system::loader_paths()
                .subfolders
                .iter()
                .map(|subfolder| dir.join(subfolder))
                .filter(|dir| dir.exists())
                .collect()
        });
        subfolders
            .iter()
            .map(PathBuf::as_path)
            .chain([dir])
            .map(|dir| dir.join(name))
            .collect()
    }
}

fn loader_passes_over(defect: &Defect) -> bool {
    match defect {
        Defect::WrongPlatform(found) => found.format == Format::Elf && !found.has_host_processor(),
        Defect::NotALibrary(content) => matches!(content, Content::Socket),
        Defect::BrokenLink { .. } | Defect::LinkLoop | Defect::PermissionDenied(_) => true,
        _ => false,
    }
}
