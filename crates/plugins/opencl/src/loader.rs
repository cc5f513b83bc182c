//! Loading the OpenCL library before `opencl3` does.
//!
//! `opencl3` opens the library by a fixed name, says nothing of why it could not, and never tries
//! again. Once the right file is loaded, the system's loader gives it that one.

use std::ffi::c_void;

use opdock_dynlib::{Finder, Library, LoadOptions};
use opdock_plugin::Settings;
use opdock_plugin::device::Unavailable;

const NAME: &str = if cfg!(windows) {
    "OpenCL.dll"
} else {
    "libOpenCL.so.1"
};
const VARIABLE: &str = "OPDOCK_OPENCL_LIBRARY";
const PROBE: &str = "clGetPlatformIDs";

pub(crate) fn load(settings: &Settings) -> Result<Library, Unavailable> {
    let mut finder = Finder::new("OpenCL")
        .versions(["1"])
        .environment(settings.uses_environment());
    let named = settings.library(VARIABLE);
    if let Some((path, _)) = &named {
        finder = finder.exact(path);
    }
    // SAFETY: the search is for the system's OpenCL library, or for the one that the user named.
    let library = unsafe { finder.find().open(&LoadOptions::new()) }.map_err(|error| {
        let path = error.path().display();
        match (&named, error.is_not_installed()) {
            (Some((_, by)), true) => format!("{by} names {path}, which does not exist").into(),
            (None, true) => Unavailable::not_installed(format_args!("{path} was not found")),
            (_, false) => format!("{}; {}", error.summary(), error.help()).into(),
        }
    })?;

    let path = library.path().display();
    if std::env::var_os("OPENCL_DYLIB_PATH").is_some() {
        let variable = settings.uses_environment().then_some(VARIABLE);
        let ours = variable.unwrap_or("the option `library`");
        let problem = format!("OPENCL_DYLIB_PATH would replace {path}");
        return Err(format!("{problem}; unset it, and use {ours}").into());
    }
    // SAFETY: the address is only compared.
    let ours = unsafe { library.get::<*const c_void>(PROBE) }.map_err(|error| error.summary())?;
    // SAFETY: `opencl3` would load the same name, and the address is only compared.
    let theirs = unsafe {
        let by_name = libloading::Library::new(NAME);
        by_name.and_then(|by_name| by_name.get::<*const c_void>(PROBE).map(|symbol| *symbol))
    };
    if theirs.ok() != Some(ours) {
        let rule = "it must be an OpenCL loader with that soname, and the first in the process";
        return Err(format!("the name {NAME} does not lead to {path}; {rule}").into());
    }
    Ok(library)
}
