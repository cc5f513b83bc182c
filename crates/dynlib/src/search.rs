//! Looks for one dependency as the system loader does.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::format::Binary;
use crate::system::{self, Cache, SearchDir};
use crate::{Cause, FailedSearch, Place};

/// One stop of a search.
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

/// The stops for a name that the program itself asks for, less any that depend on the
/// current directory.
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
    Found(PathBuf, Result<Binary, Cause>),
    Missing(FailedSearch),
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
    pub fn cache(&self) -> &Cache {
        self.cache.get_or_init(Cache::read)
    }

    pub fn find(&mut self, name: &OsStr, route: &[Stop<'_>]) -> Outcome {
        let mut failed = FailedSearch::default();
        for stop in route {
            let (place, candidates) = match stop {
                Stop::Dir(SearchDir::Unknown) => return Outcome::Unsure,
                Stop::Dir(SearchDir::Known(dir)) => {
                    (Place::Folder(dir.clone()), self.candidates_in(dir, name))
                }
                Stop::Cache => (Place::Cache, self.cache().lookup(name)),
            };
            if failed.searched.contains(&place) {
                continue;
            }
            failed.searched.push(place);
            for path in candidates {
                match Binary::open_native(&path) {
                    Err(Cause::NotFound | Cause::Unreadable { .. }) => {}
                    Err(cause) if loader_passes_over(&cause) => {
                        failed.passed_over.push((path, cause))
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

    /// Adds what a user would want to know: other versions, and copies in `nearby` folders.
    pub fn add_leads(
        &self,
        name: &OsStr,
        failed: &mut FailedSearch,
        nearby: impl IntoIterator<Item = PathBuf>,
    ) {
        let searched: Vec<PathBuf> = failed
            .searched
            .iter()
            .filter_map(Place::folder)
            .map(Path::to_owned)
            .collect();
        let nearby: Vec<PathBuf> = nearby
            .into_iter()
            .filter(|dir| !searched.contains(dir))
            .collect();
        let listed = searched
            .iter()
            .chain(&nearby)
            .flat_map(|dir| crate::scan_dir(dir).unwrap_or_default());
        let cached = self.cache().entries().map(|(_, path)| path.to_owned());
        let mut kin: Vec<PathBuf> = listed
            .chain(cached)
            .filter(|path| {
                path.file_name()
                    .is_some_and(|other| family(other) == family(name))
            })
            .collect();
        // Of the names for one file, the shortest with a version is usually its soname.
        kin.sort_by_key(|path| {
            (
                path.file_name() != Some(name),
                path.extension() == Some("so".as_ref()),
                path.file_name().map(OsStr::len),
            )
        });
        let mut seen = Vec::new();
        for path in kin {
            let Ok(binary) = Binary::open_native(&path) else {
                continue;
            };
            if !seen.contains(&binary.source().stamp.id) {
                seen.push(binary.source().stamp.id.clone());
                if path.file_name() == Some(name) {
                    &mut failed.out_of_reach
                } else {
                    &mut failed.other_versions
                }
                .push(path);
            }
        }
    }
}

fn loader_passes_over(cause: &Cause) -> bool {
    match cause {
        Cause::WrongPlatform { found, .. } => {
            found.format == crate::Format::Elf && !found.has_host_processor()
        }
        Cause::NotALibrary(content) => matches!(content, crate::Content::Socket),
        Cause::BrokenLink { .. } | Cause::LinkLoop | Cause::PermissionDenied { .. } => true,
        _ => false,
    }
}

/// The name without its version: `libfoo` for both `libfoo.so.1` and `libfoo-2.1.so`.
fn family(name: &OsStr) -> &[u8] {
    let name = name.as_encoded_bytes();
    let stem = &name[..name
        .windows(3)
        .position(|window| window == b".so")
        .unwrap_or(name.len())];
    let version = stem
        .iter()
        .rev()
        .take_while(|byte| byte.is_ascii_digit() || b".-".contains(byte))
        .count();
    let (base, version) = stem.split_at(stem.len() - version);
    if version.contains(&b'.') || version.contains(&b'-') {
        base
    } else {
        stem
    }
}
