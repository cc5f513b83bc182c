//! Reaching the driver that the host is using.

use std::ffi::CStr;
use std::path::Path;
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
    let mut search = finder.clone().prefer_loaded(true).find();
    if search
        .trace()
        .iter()
        .all(|step| step.origin != Origin::Process)
    {
        // The user may have named a file that has neither the usual name nor the soname.
        let is_driver = |path: &Path| {
            let file = opdock_dynlib::inspect(path);
            file.is_ok_and(|file| file.exports.iter().any(|symbol| symbol.name == launch))
        };
        if let Some(path) = Library::loaded_paths().iter().rfind(|path| is_driver(path)) {
            search = finder.exact(path).find();
        }
    }
    // SAFETY: it is the vendor's driver, which the host has loaded.
    let library = unsafe { search.open(&LoadOptions::new()) }.map_err(cannot_load)?;
    Ok(Driver {
        library,
        uses_environment: false,
    })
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
