//! The CUDA libraries that a wheel needs: the real ones where they are installed, or else stubs.
#![allow(unsafe_code, reason = "calls the CUDA runtime")]

use std::ffi::{CStr, c_char};
use std::fs;
use std::path::{Path, PathBuf};

use opdock_dynlib::{Library, Symbol};

use crate::platform::Result;

const DRIVER: &str = "libcuda.so.1";
const TOOLKIT: [&str; 9] = [
    "cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse", "nvjpeg", "nvrtc",
];

/// Whether a dependency is one that only CUDA kernels use.
pub(super) fn is_cuda(name: &str) -> bool {
    let stem = name
        .strip_prefix("lib")
        .and_then(|name| name.split_once(".so"));
    name == DRIVER || stem.is_some_and(|(stem, _)| TOOLKIT.contains(&stem))
}

/// A library that the loader would not find, in NVIDIA's wheels beside `library` or in the toolkit.
pub(super) fn find(name: &str, library: &Path) -> Option<PathBuf> {
    let list = |folder: PathBuf| {
        let mut paths: Vec<_> = fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path())
            .collect();
        paths.sort();
        paths
    };
    // A wheel's library is at most a few folders below `site-packages`.
    let packages = || {
        library
            .ancestors()
            .skip(1)
            .take(3)
            .filter_map(|it| Some((it.parent()?, it.file_name()?)))
    };
    let wheels = packages().flat_map(|(site, _)| list(site.join("nvidia")));
    let folders = wheels
        .map(|wheel| wheel.join("lib"))
        .chain(["/usr/local/cuda/lib64".into()]);
    folders
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .or_else(|| {
            // A wheel may bring its own copy, under a name with a hash in it. That says nothing about the
            // machine, so it counts only beside a driver.
            let (stem, version) = name.split_once(".so")?;
            let mut bundled = packages()
                .flat_map(|(site, package)| list(site.join(package).with_extension("libs")));
            let is_it = |file: &str| {
                let rest = file.strip_prefix(stem).unwrap_or_default();
                rest.starts_with(['.', '-']) && rest.ends_with(&format!(".so{version}"))
            };
            (bundled.find(|path| {
                path.file_name()
                    .is_some_and(|file| is_it(&file.to_string_lossy()))
            }))
            .filter(|_| opdock_dynlib::check(DRIVER).is_ok())
        })
}

/// What a stand-in for the library of this name must define, and in which version.
pub(super) fn stubs<'a>(
    name: &'a str,
    imports: &'a [Symbol],
) -> (Vec<(&'a str, usize)>, Option<&'a str>) {
    /// `cudaErrorInsufficientDriver`. To every library of the toolkit, only 0 is success.
    extern "C" fn fail() -> usize {
        35
    }
    extern "C" fn describe() -> *const c_char {
        c"the CUDA libraries are not installed".as_ptr()
    }
    // The toolkit's symbols have their library's name as their version. The driver's have none.
    let version = (name != DRIVER).then_some(name);
    let is_of_driver = |name: &str| {
        name.strip_prefix("cu")
            .is_some_and(|it| it.starts_with(char::is_uppercase))
    };
    let own = imports.iter().filter(|it| {
        it.version.as_deref() == version && (version.is_some() || is_of_driver(&it.name))
    });
    let stub = |symbol: &'a Symbol| {
        let is_text =
            version.is_some() && (symbol.name.ends_with("String") || symbol.name.ends_with("Name"));
        (
            &*symbol.name,
            if is_text {
                describe as *const ()
            } else {
                fail as *const ()
            } as usize,
        )
    };
    (own.map(stub).collect(), version)
}

/// The functions of the runtime that a library is linked to.
#[derive(Clone, Copy)]
pub(crate) struct CudaRuntime {
    set_device: unsafe extern "C" fn(i32) -> i32,
    describe: unsafe extern "C" fn(i32) -> *const c_char,
}

impl CudaRuntime {
    /// `library` must stay loaded.
    pub(super) fn of(library: &Library) -> Option<Self> {
        // SAFETY: these are the types in CUDA's header.
        unsafe {
            Some(Self {
                set_device: library.find(&["cudaSetDevice"])?,
                describe: library.find(&["cudaGetErrorString"])?,
            })
        }
    }

    pub(crate) fn set_device(self, index: i32) -> Result {
        // SAFETY: it takes any index.
        match unsafe { (self.set_device)(index) } {
            0 => Ok(()),
            status => Err(format!("cannot use cuda:{index}: {}", self.describe(status)).into()),
        }
    }

    pub(crate) fn describe(self, status: i32) -> String {
        // SAFETY: it returns a static string for any status.
        unsafe { CStr::from_ptr((self.describe)(status)) }
            .to_string_lossy()
            .into_owned()
    }
}
