//! Looks for one dependency as the system loader does.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::route::Stop;
use super::system::Cache;
use super::windows::{self, ApiSets};
use super::{At, Loader, Scene, Target, Via};
use crate::escape::escape;
use crate::format::{Binary, Content, Defect};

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

pub(crate) enum Outcome {
    /// The file at which the loader stops, whether or not it is sound. Then come what led to it,
    /// and whether only opdock searches there.
    Found(PathBuf, Result<Binary, Defect>, Via, bool),
    Missing(Misses),
    /// Only the loader can tell.
    Unsure,
}

/// Searches, keeping what it learns of folders and of the system's tables for one load.
#[derive(Default)]
pub(crate) struct Searcher {
    cache: OnceCell<Cache>,
    api_sets: OnceCell<Option<ApiSets>>,
    /// For each folder, those of its subfolders for better processors that exist.
    subfolders: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Searcher {
    pub fn find(&mut self, scene: &Scene, name: &OsStr, route: &[Stop<'_>]) -> Outcome {
        let mut failed = Misses::default();
        for stop in route {
            let (place, candidates) = match &stop.at {
                At::Unknown => return Outcome::Unsure,
                At::Dir(dir) => (
                    Place::Folder(dir.to_path_buf()),
                    self.candidates_in(scene, dir, name),
                ),
                At::Cache => (
                    Place::Cache,
                    self.cache.get_or_init(Cache::read).lookup(name),
                ),
            };
            if failed.searched.contains(&place) {
                continue;
            }
            failed.searched.push(place);
            for path in candidates {
                match Binary::open_for(&path, scene.platform) {
                    Err(Defect::NotFound | Defect::Unreadable(..)) => {}
                    // A DLL may import from the program that loads it.
                    Err(Defect::NotALibrary(Content::Executable)) if is_exe(&path) => {
                        return Outcome::Unsure;
                    }
                    // What lies by chance in a folder that opdock adds must not stop a load that would work.
                    Err(defect) if passes_over(scene, &defect) || is_optional(scene, stop) => {
                        failed.passed_over.push((path, defect))
                    }
                    Ok(binary)
                        if is_optional(scene, stop) && soname(&binary).as_deref() != Some(name) =>
                    {
                        let soname = soname(&binary).map(|it| it.to_string_lossy().into_owned());
                        failed.passed_over.push((path, Defect::OtherSoname(soname)))
                    }
                    result => return Outcome::Found(path, result, stop.via, stop.is_aid),
                }
            }
        }
        Outcome::Missing(failed)
    }

    /// The files in one folder that the loader would try for a name.
    pub fn candidates_in(&mut self, scene: &Scene, dir: &Path, name: &OsStr) -> Vec<PathBuf> {
        let name = match scene.loader {
            Loader::Windows if !name.as_encoded_bytes().contains(&b'.') => windows::file_name(name),
            _ => Path::new(name).file_name().unwrap_or(name).to_owned(),
        };
        if matches!(scene.loader, Loader::Windows | Loader::Dyld) {
            return vec![in_any_case(dir, name)];
        }
        let subfolders = self.subfolders.entry(dir.to_owned()).or_insert_with(|| {
            let all = scene.paths.subfolders.iter().map(|below| dir.join(below));
            all.filter(|dir| dir.exists()).collect()
        });
        let dirs = subfolders.iter().map(PathBuf::as_path).chain([dir]);
        dirs.map(|dir| dir.join(&name)).collect()
    }

    /// What Windows gives for an API set, or `None` if it would search for a file of that name.
    pub(super) fn api_set(&self, scene: &Scene, name: &OsStr) -> Option<Target> {
        let system = scene.paths.system.first().and_then(|dir| dir.known());
        let sets = self.api_sets.get_or_init(|| ApiSets::read(system?));
        match (sets, system) {
            (Some(sets), Some(system)) => Some(Target::System(Some(system.join(sets.host(name)?)))),
            _ => Some(Target::System(None)),
        }
    }
}

fn is_exe(path: &Path) -> bool {
    (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("exe"))
}

/// Windows and macOS ignore the case of a file's name, and the system that reads it here may not.
fn in_any_case(dir: &Path, name: OsString) -> PathBuf {
    let exact = dir.join(&name);
    if cfg!(windows) || exact.exists() {
        return exact;
    }
    let lower = |name: &OsStr| name.to_string_lossy().to_lowercase();
    let (wanted, mut entries) = (
        lower(&name),
        fs::read_dir(dir).into_iter().flatten().flatten(),
    );
    let found = entries.find(|entry| lower(&entry.file_name()) == wanted);
    found.map_or(exact, |entry| entry.path())
}

/// Whether a stop is one that opdock adds on Unix, where the loader knows nothing of it.
fn is_optional(scene: &Scene, stop: &Stop<'_>) -> bool {
    stop.is_aid && scene.loader != Loader::Windows
}

/// The only name for which the loader takes a library that was loaded by its path.
fn soname(binary: &Binary) -> Option<OsString> {
    binary.dynamic().ok()?.soname
}

fn passes_over(scene: &Scene, defect: &Defect) -> bool {
    match defect {
        _ if scene.loader == Loader::Dyld => true,
        // musl would map it.
        Defect::WrongPlatform { .. } if scene.loader == Loader::Musl => false,
        Defect::WrongPlatform { found, host } => {
            found.format == host.format && !found.has_processor_of(*host)
        }
        Defect::NotALibrary(content) => matches!(content, Content::Socket),
        Defect::BrokenLink { .. } | Defect::LinkLoop | Defect::PermissionDenied(_) => true,
        _ => false,
    }
}
