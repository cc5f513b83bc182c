//! Finding and loading `libtvm_ffi`.
#![allow(unsafe_code, reason = "loads TVM FFI's runtime")]

use std::path::{Path, PathBuf};
use std::{env, fs};

use opdock_dynlib::{FileId, Finder, LoadFlags};
use opdock_once::Once;

use crate::error::VARIABLE;
use crate::signals::keeping_segv_handler;
use crate::sys::{Api, GetVersion};
use crate::{Error, Options};

/// TVM FFI's runtime library. A process has only one, because kernels bind to whichever copy's
/// symbols became global first, and would raise their errors there.
pub(crate) struct Runtime {
    pub(crate) api: Api,
    pub(crate) path: PathBuf,
}

impl Runtime {
    /// The process's runtime, which is loaded if need be. `linked` is the copy that the kernels'
    /// own search path leads to.
    ///
    /// # Safety
    ///
    /// The caller must trust whichever runtime library `options` leads to.
    pub(crate) unsafe fn get(
        options: &Options,
        linked: Option<&Path>,
    ) -> Result<&'static Self, Error> {
        static RUNTIME: Once<Runtime, Error> = Once::new();

        let from_variable = || {
            env::var_os(VARIABLE)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
        };
        let exact = options
            .runtime
            .clone()
            .or_else(|| options.environment.then(from_variable)?);
        // SAFETY: the caller trusts the library that the search finds.
        let load =
            || keeping_segv_handler(|| unsafe { Self::load(options, exact.as_deref(), linked) });
        let runtime = RUNTIME.get_or_try_init(load).map_err(|error| match error {
            opdock_once::Error::Failed(error) => error,
            other => Error::Interrupted(other.to_string()),
        })?;
        match exact {
            Some(asked) if Some(FileId::of(&asked)?) != FileId::of(&runtime.path).ok() => {
                Err(Error::SecondRuntime {
                    asked,
                    loaded: runtime.path.clone(),
                })
            }
            _ => Ok(runtime),
        }
    }

    /// # Safety
    ///
    /// The caller must trust whichever runtime library the arguments lead to.
    unsafe fn load(
        options: &Options,
        exact: Option<&Path>,
        linked: Option<&Path>,
    ) -> Result<Self, Error> {
        let finder = Finder::new("tvm_ffi").environment(options.environment);
        let finder = exact.into_iter().fold(finder, Finder::exact);
        let finder = linked
            .and_then(Path::parent)
            .into_iter()
            .fold(finder, Finder::dir);
        let mut search = finder.find();
        if search.candidates().is_empty() && options.environment {
            search = folders_of_python_on_path()
                .into_iter()
                .fold(finder, Finder::dir)
                .find();
        }
        // The symbols stay local until the version is checked, so that kernels cannot bind to a
        // library that is refused.
        // SAFETY: the caller trusts the library that the search finds.
        let library =
            unsafe { search.open(&options.loading(LoadFlags::empty())) }.map_err(|cause| {
                match exact.is_none() && cause.is_not_installed() {
                    true => Error::NoRuntime {
                        cause,
                        environment: options.environment,
                    },
                    false => Error::Library(cause),
                }
            })?;
        let path = library.path().to_owned();
        // A runtime that lacks this function is older than any change of the ABI.
        // SAFETY: TVM FFI's header declares the function with this type.
        if let Ok(get_version) = unsafe { library.get::<GetVersion>("TVMFFIGetVersion") } {
            let mut version = [0; 3];
            // SAFETY: the function writes three numbers, and `version` has room for them.
            unsafe { get_version(&mut version) };
            let [major, minor, _] = version;
            if (major, minor) != (0, 1) {
                return Err(Error::RuntimeVersion { path, major, minor });
            }
        }
        // SAFETY: the version is checked, and without the UNLOAD flag the library stays.
        let api = unsafe { Api::bind(&library) }?;
        // Kernels from the TVM compiler import its symbols without naming it as a dependency.
        // SAFETY: the library is already loaded, so no new code runs.
        unsafe { opdock_dynlib::Library::open_with(&path, &options.loading(LoadFlags::GLOBAL)) }?;
        Ok(Self { api, path })
    }
}

/// The wheel's folders in the first Python on `PATH`, for when no variable names its environment.
fn folders_of_python_on_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let has_python = |bin: &PathBuf| {
        bin.is_absolute()
            && ["python3", "python.exe"]
                .iter()
                .any(|name| bin.join(name).is_file())
    };
    let Some(prefix) = env::split_paths(&path)
        .find(has_python)
        .and_then(|bin| Some(bin.parent()?.to_owned()))
    else {
        return Vec::new();
    };
    let entries = ["lib", "local/lib"].iter().flat_map(|lib| {
        fs::read_dir(prefix.join(lib))
            .into_iter()
            .flatten()
            .flatten()
    });
    let pythons = entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"))
        .map(|entry| entry.path());
    let sites = pythons
        .chain([prefix.join("Lib")])
        .flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));
    let mut folders: Vec<_> = sites
        .map(|site| site.join("tvm_ffi/lib"))
        .filter(|folder| folder.is_dir())
        .collect();
    folders.sort();
    folders
}
