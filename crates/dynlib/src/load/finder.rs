//! Finds a vendor's library by its stem.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Origin, Search};
use crate::format::{Elf, Format, Platform};
use crate::resolve::system::{self, Cache};
use crate::resolve::{At, Place, Scene, Via, places};

/// Looks for a library such as `libcuda.so.1` by its stem, `cuda`.
///
/// An override, if there is one, is the only place tried. Otherwise the order is:
///
/// 1. the folders given to [`dir`](Self::dir);
/// 2. the system loader's path, then those of [`add_search_dir`](crate::add_search_dir) and the
///    program's own folders, and then the system's folders and cache;
/// 3. with [`environment`](Self::environment): `CUDA_HOME`, `CUDA_PATH`, `ROCM_PATH`,
///    `ROCM_HOME`, `HIP_PATH`, then `CONDA_PREFIX` and `VIRTUAL_ENV` with their wheels;
/// 4. `/usr/local/cuda*`, `/opt/cuda*`, `/opt/rocm*`, and the driver folders of WSL, GPU
///    containers and NixOS.
///
/// In each place, the newest version comes first and the unversioned name last.
/// The current directory is never searched.
///
/// ```
/// use opdock_dynlib::Finder;
///
/// let search = Finder::new("cuda").versions(["1"]).environment(true).find();
/// for step in search.trace() {
///     println!("{step}");
/// }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Finder {
    stem: String,
    versions: Vec<String>,
    exact: Option<PathBuf>,
    override_var: Option<String>,
    environment: bool,
    prefer_loaded: bool,
    dirs: Vec<PathBuf>,
}

impl Finder {
    /// A search for `lib<stem>.so*`, `lib<stem>*.dylib` or `<stem>*.dll`, by platform.
    pub fn new(stem: impl Into<String>) -> Self {
        Self {
            stem: stem.into(),
            versions: Vec::new(),
            exact: None,
            override_var: None,
            environment: false,
            prefer_loaded: false,
            dirs: Vec::new(),
        }
    }

    /// Accepts only these versions, best first, and the unversioned name.
    ///
    /// `"12"` matches `libx.so.12` and `libx.so.12.4.1`. An ELF file whose soname gives another
    /// version is passed over whatever it is called, as when `libx.so` is a link to `libx.so.11`.
    pub fn versions(mut self, versions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.versions = versions.into_iter().map(Into::into).collect();
        self
    }

    /// Uses exactly this file. It takes precedence over [`override_var`](Self::override_var).
    pub fn exact(mut self, path: impl Into<PathBuf>) -> Self {
        self.exact = Some(path.into());
        self
    }

    /// Uses exactly the file that this environment variable names, if it is set and not empty.
    pub fn override_var(mut self, variable: impl Into<String>) -> Self {
        self.override_var = Some(variable.into());
        self
    }

    /// Whether to search the toolkits and Python environments that the environment names.
    pub fn environment(mut self, read: bool) -> Self {
        self.environment = read;
        self
    }

    /// Whether a copy that this process has already loaded comes before every folder, even if a
    /// wheel has put a hash in its name. macOS's loader cannot tell.
    pub fn prefer_loaded(mut self, prefer: bool) -> Self {
        self.prefer_loaded = prefer;
        self
    }

    /// Adds a folder to search before the others.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dirs.push(dir.into());
        self
    }

    /// Searches. This lists folders, and runs no library's code.
    pub fn find(&self) -> Search {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let from_variable = self.override_var.as_ref().and_then(|variable| {
            let value = env::var_os(variable).filter(|value| !value.is_empty())?;
            Some((Origin::Variable(variable.clone()), PathBuf::from(value)))
        });
        if let Some((origin, path)) = self
            .exact
            .clone()
            .map(|path| (Origin::Caller, path))
            .or(from_variable)
        {
            return Search::exact(origin, absolute(&path));
        }

        let mut places: Vec<_> = self
            .dirs
            .iter()
            .map(|dir| (Origin::Caller, Place::Folder(absolute(dir))))
            .collect();
        let scene = Scene::process(&[]);
        let mut route = scene.program_route(self.usual_name().as_ref());
        // Windows searches System32 before `PATH`, but has only an old copy of such a library there.
        route.sort_by_key(|stop| stop.via == Via::System);
        places.extend(route.into_iter().map(|stop| match stop.at {
            At::Dir(dir) if scene.folders.iter().any(|own| *own == dir) => {
                (Origin::Program, Place::Folder(dir.into()))
            }
            At::Dir(dir) => (Origin::Loader, Place::Folder(dir.into())),
            At::Cache | At::Unknown => (Origin::Loader, Place::Cache),
        }));
        if self.environment {
            places.extend(
                places::from_environment()
                    .into_iter()
                    .map(|(variable, dir)| (Origin::Variable(variable.into()), Place::Folder(dir))),
            );
        }
        places.extend(
            places::usual_homes()
                .into_iter()
                .map(|dir| (Origin::UsualHome, Place::Folder(dir))),
        );

        let mut search = Search::new(self.usual_name());
        let loaded = self.prefer_loaded.then(|| self.loaded());
        for path in loaded.into_iter().flatten() {
            let place = Place::Folder(path.parent().unwrap_or(&path).to_owned());
            search.add(Origin::Process, place, vec![path], Vec::new());
        }
        let loaded = search.trace().len();
        for (origin, place) in places {
            if search.trace()[loaded..]
                .iter()
                .all(|step| step.place != place)
            {
                let (wanted, unwanted) = self.matches(&place);
                search.add(origin, place, wanted, unwanted);
            }
        }
        search
    }

    /// The loaded library that answers to the usual name, or else those whose files have the stem.
    fn loaded(&self) -> Vec<PathBuf> {
        if let Some(path) = system::loaded_as(self.usual_name().as_ref()) {
            return Vec::from_iter(std::path::absolute(path));
        }
        let preference = |path: &Path| {
            let (name, suffix) = path.file_name()?.to_str()?.split_once('.')?;
            let is_hash = |hash: &str| hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok();
            let hashed = name.rsplit_once('-').filter(|(_, hash)| is_hash(hash));
            let name = format!("{}.{suffix}", hashed.map_or(name, |(name, _)| name));
            let version = self.version_of(name.as_ref())?;
            self.preference(path, version)
        };
        let mut paths = system::loaded_paths();
        paths.retain(|path| preference(path).is_some());
        paths
    }

    /// The files for the stem in one place: of wanted versions, best first, and of others.
    fn matches(&self, place: &Place) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let files: Vec<PathBuf> = match place {
            Place::Folder(dir) => fs::read_dir(dir)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .collect(),
            Place::Cache => {
                let cache = Cache::read();
                cache
                    .entries()
                    .filter(|(name, _)| self.version_of(name).is_some())
                    .flat_map(|(name, _)| cache.lookup(name))
                    .collect()
            }
        };
        let (mut wanted, mut unwanted) = (Vec::new(), Vec::new());
        for path in files {
            let Some(version) = path.file_name().and_then(|name| self.version_of(name)) else {
                continue;
            };
            let Some(preference) = self.preference(&path, version) else {
                unwanted.push(path);
                continue;
            };
            let numbers: Vec<u64> = version
                .split(['.', '_'])
                .filter_map(|number| number.parse().ok())
                .collect();
            // Prefer the name with one number: it is the soname, whose link the installer keeps
            // current.
            wanted.push((
                (
                    preference,
                    Reverse(numbers.first().copied()),
                    numbers.len() > 1,
                    Reverse(numbers),
                ),
                path,
            ));
        }
        wanted.sort_by(|a, b| a.0.cmp(&b.0));
        unwanted.sort();
        (wanted.into_iter().map(|entry| entry.1).collect(), unwanted)
    }

    /// The rank of a file whose name has `version`, lowest first, or `None` if it is not wanted.
    fn preference(&self, path: &Path, version: &str) -> Option<usize> {
        let unversioned = version.is_empty().then_some(usize::MAX);
        if self.versions.is_empty() {
            return unversioned.or(Some(0));
        }
        let is_named = |wanted: &String| has_version(version, wanted);
        let rank = self.versions.iter().position(is_named).or(unversioned)?;
        let soname = Elf::open(path).and_then(|elf| elf.dynamic().ok()?.soname);
        let built = soname.as_deref().and_then(|name| self.version_of(name));
        let built = match built {
            None | Some("") => return Some(rank),
            Some(built) if version.is_empty() => built,
            // A soname may keep an older minor version than the file's name has.
            Some(built) => built.split('.').next()?,
        };
        let agrees = |wanted: &String| has_version(built, wanted) || has_version(wanted, built);
        self.versions.iter().any(agrees).then_some(rank)
    }

    /// The version in a file name of this stem, which is empty if there is none.
    fn version_of<'a>(&self, name: &'a OsStr) -> Option<&'a str> {
        version_in(name.to_str()?, &self.stem, Platform::host().format)
    }

    fn usual_name(&self) -> String {
        let name = format!(
            "{}{}{}",
            env::consts::DLL_PREFIX,
            self.stem,
            env::consts::DLL_SUFFIX
        );
        match &self.versions[..] {
            [version] if Platform::host().format == Format::Elf => format!("{name}.{version}"),
            _ => name,
        }
    }
}

fn has_version(version: &str, wanted: &str) -> bool {
    let rest = version.strip_prefix(wanted);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '_']))
}

fn version_in<'a>(name: &'a str, stem: &str, format: Format) -> Option<&'a str> {
    let rest = match format {
        Format::Elf => name
            .strip_prefix("lib")?
            .strip_prefix(stem)?
            .strip_prefix(".so")?,
        Format::MachO => name
            .strip_prefix("lib")?
            .strip_prefix(stem)?
            .strip_suffix(".dylib")?,
        Format::Pe => {
            let (start, rest) = name.split_at_checked(stem.len())?;
            let (rest, end) = rest.split_at_checked(rest.len().checked_sub(4)?)?;
            (start.eq_ignore_ascii_case(stem) && end.eq_ignore_ascii_case(".dll")).then_some(())?;
            rest.strip_prefix("64").unwrap_or(rest)
        }
    };
    if rest.is_empty() {
        return Some(rest);
    }
    rest.strip_prefix(['.', '_']).filter(|version| {
        version
            .split(['.', '_'])
            .all(|number| number.parse::<u64>().is_ok())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_has_its_own_versioned_names() {
        assert_eq!(version_in("libcuda.so.1", "cuda", Format::Elf), Some("1"));
        assert_eq!(version_in("libcuda.so", "cuda", Format::Elf), Some(""));
        assert_eq!(version_in("libcudart.so.12", "cuda", Format::Elf), None);
        assert_eq!(version_in("libcuda.so.1.bak", "cuda", Format::Elf), None);
        assert_eq!(
            version_in("libort.1.20.dylib", "ort", Format::MachO),
            Some("1.20")
        );
        assert_eq!(
            version_in("CUDART64_12.DLL", "cudart", Format::Pe),
            Some("12")
        );
    }
}
