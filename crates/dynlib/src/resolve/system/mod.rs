//! The system loader of this process, and what it knows.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod cache;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[path = "glibc.rs"]
mod own;
#[cfg(all(target_os = "linux", not(target_env = "gnu")))]
#[path = "musl.rs"]
mod own;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(any(target_os = "linux", windows)))]
mod portable;
#[cfg(windows)]
mod windows;

use std::path::{Path, PathBuf};

use opdock_once::fork::Mutex;

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) use self::without_glibc::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::without_linux::*;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) use cache::Cache;
#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(any(target_os = "linux", windows)))]
pub(crate) use portable::*;
#[cfg(windows)]
pub(crate) use windows::*;

use super::{Loader, SearchDir};

/// The folders that a loader is given when its process starts.
#[derive(Debug, Default, Clone)]
pub(crate) struct LoaderPaths {
    /// The folder of the program. A bundle may have several programs.
    pub program_dirs: Vec<PathBuf>,
    /// Where an application keeps its own libraries. Only opdock searches these.
    pub beside_program: Vec<PathBuf>,
    pub program_rpath: Vec<SearchDir>,
    /// `LD_LIBRARY_PATH`, `DYLD_LIBRARY_PATH`, or on Windows `PATH`.
    pub library_path: Vec<SearchDir>,
    pub program_runpath: Vec<SearchDir>,
    pub system: Vec<SearchDir>,
    /// Subfolders for better processors, tried in this order before each folder itself.
    pub subfolders: Vec<PathBuf>,
}

impl LoaderPaths {
    /// Notes the folder of a program, and those beside it in which an application keeps libraries.
    pub fn add_program_dir(&mut self, dir: &Path) {
        self.program_dirs.push(dir.to_owned());
        let prefix = dir.parent().filter(|_| dir.ends_with("bin"));
        // A program that is installed with the system's has no libraries of its own beside it.
        if prefix.is_some_and(|it| ["/", "/usr", "/usr/local"].map(Path::new).contains(&it)) {
            return;
        }
        let own = [dir.to_owned(), dir.join("lib")].into_iter();
        let own = own.chain(prefix.map(|prefix| prefix.join("lib")));
        self.beside_program
            .extend(own.filter(|own| is_folder_of_owner(own, dir)));
    }
}

/// Whether a folder exists, and nobody could put a file there who could not replace the program in
/// `home`. Anyone can in `/tmp`, and could make a `lib` there too.
#[cfg(unix)]
fn is_folder_of_owner(dir: &Path, home: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let is_shared = |dir: &Path| {
        dir.metadata()
            .is_ok_and(|it| it.mode() & 0o1000 != 0 && it.mode() & 0o022 != 0)
    };
    dir.is_dir() && !is_shared(dir) && !dir.parent().is_some_and(|up| dir != home && is_shared(up))
}

#[cfg(not(unix))]
fn is_folder_of_owner(dir: &Path, _: &Path) -> bool {
    dir.is_dir()
}

pub(crate) fn loader_paths() -> &'static LoaderPaths {
    static PATHS: Mutex<Option<&LoaderPaths>> = Mutex::new(None);
    if let Some(paths) = *PATHS.lock() {
        return paths;
    }
    // Read these without holding `PATHS`. Reading takes the loader's lock, and a constructor that
    // calls this function holds that lock already, so the other order could deadlock.
    let mut paths = read_loader_paths();
    // Anyone can link a privileged program into a folder of their own.
    if let (Ok(program), false) = (std::env::current_exe(), is_privileged()) {
        paths.add_program_dir(program.parent().unwrap_or(&program));
        if Loader::HOST == Loader::Dyld {
            paths.program_rpath = super::dyld::paths_of_program(&program);
        }
    }
    PATHS.lock().get_or_insert_with(|| Box::leak(paths.into()))
}

/// Whether this process has rights that whoever started it lacks.
#[cfg(unix)]
#[expect(unsafe_code, reason = "asks the C library")]
pub(crate) fn is_privileged() -> bool {
    // SAFETY: neither has preconditions.
    unsafe {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        let secure = libc::getauxval(libc::AT_SECURE);
        #[cfg(not(any(target_os = "linux", target_os = "android")))]
        let secure = libc::issetugid();
        secure != 0
    }
}

/// Windows has no setuid, so a program never has more rights than the one that started it.
#[cfg(windows)]
pub(crate) fn is_privileged() -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
mod without_linux {
    pub(crate) fn is_global_symbol(_name: &str) -> bool {
        false
    }

    pub(crate) fn is_on_noexec_mount(_path: &std::path::Path) -> bool {
        false
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod without_glibc {
    use std::ffi::OsStr;
    use std::path::{Path, PathBuf};

    /// These loaders have no cache that can be read.
    #[derive(Debug)]
    pub(crate) struct Cache;

    impl Cache {
        pub fn read() -> Self {
            Self
        }

        pub fn entries(&self) -> impl Iterator<Item = (&OsStr, &Path)> {
            std::iter::empty()
        }

        pub fn lookup(&self, _name: &OsStr) -> Vec<PathBuf> {
            Vec::new()
        }
    }
}
