//! The loader whose rules a walk follows, and how much of the world it may see.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use opdock_once::fork::Mutex;

use super::system::{self, LoaderPaths};
use crate::format::{Binary, Format, Platform};

/// A system loader.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loader {
    Glibc,
    Musl,
    Windows,
    Dyld,
    /// One whose search is not modelled, and is left to it.
    Other,
}

impl Loader {
    pub const HOST: Self = if cfg!(all(target_os = "linux", target_env = "gnu")) {
        Self::Glibc
    } else if cfg!(all(target_os = "linux", target_env = "musl")) {
        Self::Musl
    } else if cfg!(windows) {
        Self::Windows
    } else if cfg!(target_vendor = "apple") {
        Self::Dyld
    } else {
        Self::Other
    };

    /// The C library that a dependency's name belongs to.
    pub fn of_libc(name: &str) -> Option<Self> {
        let starts = |prefixes: [&str; 2]| prefixes.iter().any(|it| name.starts_with(it));
        if starts(["libc.so.6", "ld-linux"]) {
            return Some(Self::Glibc);
        }
        (name == "libc.so" || starts(["libc.musl-", "ld-musl-"])).then_some(Self::Musl)
    }

    /// The loader that a file is built for.
    pub fn of(binary: &Binary) -> Self {
        match binary.platform().format {
            Format::Pe => Self::Windows,
            Format::MachO => Self::Dyld,
            Format::Elf => {
                let needed = binary.dynamic().unwrap_or_default().needed;
                let named = needed.iter().find_map(|name| Self::of_libc(name.to_str()?));
                let is_ours = Platform::host().format == Format::Elf;
                named.unwrap_or(if is_ours { Self::HOST } else { Self::Glibc })
            }
        }
    }

    /// The variable that adds folders to its search.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Windows => "PATH",
            Self::Dyld => "DYLD_LIBRARY_PATH",
            _ => "LD_LIBRARY_PATH",
        }
    }
}

/// What may satisfy a dependency.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// What this process has loaded, and then this machine's files, as in a load.
    Process,
    /// This machine's files, as in a process that has loaded nothing.
    Machine,
    /// Only the files that the library's own paths lead to. It is for another machine.
    Files,
}

#[derive(Debug, Clone)]
pub(crate) struct Scene {
    pub loader: Loader,
    pub platform: Platform,
    pub reach: Reach,
    pub paths: Cow<'static, LoaderPaths>,
    /// Folders that opdock searches and the system loader does not. The loader gets what is found
    /// there by opdock loading it first.
    pub folders: Vec<PathBuf>,
    /// Whether Windows is told to search the folder of the DLL that is asked for.
    pub searches_own_folder: bool,
    /// Folders that nothing searches, but where a missing library may lie.
    pub elsewhere: Vec<PathBuf>,
    /// Whether the root is a program that is starting, and not a library that is opened.
    pub is_start_up: bool,
    /// In a bundle, the files that its program has loaded, by the names that they answer to.
    pub started_with: HashMap<OsString, PathBuf>,
}

static SEARCH_DIRS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub(crate) fn add_search_dir(dir: PathBuf) {
    let mut dirs = SEARCH_DIRS.lock();
    if !dirs.contains(&dir) {
        dirs.push(dir);
    }
}

/// The folders that the host has named for the whole process.
pub(crate) fn search_dirs() -> Vec<PathBuf> {
    SEARCH_DIRS.lock().clone()
}

impl Scene {
    /// A load in this process, with these folders for its dependencies.
    pub fn process(folders: &[PathBuf]) -> Self {
        let paths = system::loader_paths();
        Self {
            loader: Loader::HOST,
            platform: Platform::host(),
            reach: Reach::Process,
            paths: Cow::Borrowed(paths),
            folders: [folders, &search_dirs(), &paths.beside_program].concat(),
            searches_own_folder: true,
            elsewhere: Vec::new(),
            is_start_up: false,
            started_with: HashMap::new(),
        }
    }

    /// A load by a new process of this program.
    pub fn machine() -> Self {
        Self {
            reach: Reach::Machine,
            ..Self::process(&[])
        }
    }

    /// A load by some other program with an empty environment, on this machine if it can run there.
    pub fn bare(loader: Loader, platform: Platform) -> Self {
        let is_native = loader == Loader::HOST && platform.suits(Platform::host());
        let (mut paths, ours) = (LoaderPaths::default(), system::loader_paths());
        if is_native {
            (paths.system, paths.subfolders) = (ours.system.clone(), ours.subfolders.clone());
        }
        Self {
            loader,
            platform,
            reach: if is_native {
                Reach::Machine
            } else {
                Reach::Files
            },
            paths: Cow::Owned(paths),
            folders: Vec::new(),
            searches_own_folder: true,
            elsewhere: Vec::new(),
            is_start_up: false,
            started_with: HashMap::new(),
        }
    }

    pub fn is_bundle(&self) -> bool {
        self.reach != Reach::Process && !self.elsewhere.is_empty()
    }

    pub fn is_system_folder(&self, dir: Option<&Path>) -> bool {
        let is_same = |a: &Path, b: &Path| a.as_os_str().eq_ignore_ascii_case(b);
        let mut system = self.paths.system.iter().filter_map(|it| it.known());
        dir.is_some_and(|dir| system.any(|it| is_same(it, dir)))
    }
}
