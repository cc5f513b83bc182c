//! Reaching the driver that the host is using.

use std::ffi::{CStr, c_int};
use std::path::PathBuf;
use std::sync::OnceLock;

use opdock_dynlib::{Finder, Library, LoadOptions, Origin};
use opdock_plugin::{DeviceKind, Error, Result};

#[derive(Clone)]
pub(crate) struct Driver {
    pub library: Library,
    /// Whether a search for its compiler may follow environment variables.
    pub uses_environment: bool,
}

/// For CUDA and for HIP.
static STARTED: [OnceLock<Driver>; 2] = [const { OnceLock::new() }; 2];

/// For the plugin that has started a driver, which need not look for it again.
pub fn use_driver(kind: DeviceKind, library: &Library, uses_environment: bool) {
    let _ = STARTED[usize::from(kind == DeviceKind::HIP)].set(Driver {
        library: library.clone(),
        uses_environment,
    });
}

/// The driver of CUDA or HIP, which has the function `launch`. A tensor on its device proves that
/// it is loaded, and a second copy would know nothing of that tensor.
pub(crate) fn driver(kind: DeviceKind, finder: Finder, launch: &str) -> Result<Driver> {
    if let Some(started) = STARTED[usize::from(kind == DeviceKind::HIP)].get() {
        return Ok(started.clone());
    }
    // SAFETY: it is the vendor's driver, which the host has loaded.
    let open = |finder: Finder| unsafe { finder.find().open(&LoadOptions::new()) };
    let usual = finder.clone().prefer_loaded(true);
    let is_loaded =
        (usual.clone().find().trace().iter()).any(|step| step.origin == Origin::Process);
    // The user may have named a file that has neither the usual name nor the soname.
    let is_driver = |path: &PathBuf| {
        let file = opdock_dynlib::inspect(path);
        file.is_ok_and(|file| file.exports.iter().any(|symbol| symbol.name == launch))
    };
    let others = Library::loaded_paths().into_iter().rev().filter(is_driver);
    let others = others.map(|path| finder.clone().exact(path));
    let candidates = is_loaded.then(|| usual.clone()).into_iter().chain(others);
    let mut loaded = candidates.filter_map(|finder| open(finder).ok());
    let is_hosts = |library: &Library| kind == DeviceKind::HIP || has_context(library);
    let library = match loaded.next() {
        Some(first) if is_hosts(&first) => first,
        Some(first) => loaded.find(is_hosts).unwrap_or(first),
        None => open(usual).map_err(cannot_load)?,
    };
    Ok(Driver {
        library,
        uses_environment: false,
    })
}

/// Whether this thread has a context of this CUDA library. A stub or an unused copy has none.
fn has_context(library: &Library) -> bool {
    type GetCurrent = unsafe extern "C" fn(*mut usize) -> c_int;
    let mut context = 0;
    // SAFETY: that is its signature, and it writes one handle.
    let status =
        unsafe { symbol::<GetCurrent>(library, "cuCtxGetCurrent").map(|get| get(&mut context)) };
    matches!(status, Ok(0)) && context != 0
}

pub(crate) fn cannot_load(error: opdock_dynlib::Error) -> Error {
    format!("{}\nhelp: {}", error.summary(), error.help()).into()
}

/// # Safety
///
/// `F` must be the function's type.
pub(crate) unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get(name) }.map_err(|error| error.summary().into())
}

/// The text up to the first NUL of a buffer that a driver filled.
pub(crate) fn text(buffer: &[u8]) -> String {
    let bytes = CStr::from_bytes_until_nul(buffer).map_or(buffer, CStr::to_bytes);
    String::from_utf8_lossy(bytes).trim().to_owned()
}
