//! Loading the OpenCL library before `opencl3` does.
//!
//! `opencl3` opens the library by a fixed name, says nothing of why it could not, and never tries
//! again. Once the right file is loaded, the system's loader gives it that one.

use std::ffi::c_void;

use opdock_dynlib::{Finder, LoadOptions};
use opdock_plugin::Settings;
use opdock_plugin::device::Unavailable;

const NAME: &str = if cfg!(windows) {
    "OpenCL.dll"
} else if cfg!(target_os = "macos") {
    "/System/Library/Frameworks/OpenCL.framework/OpenCL"
} else {
    "libOpenCL.so.1"
};
const VARIABLE: &str = "OPDOCK_OPENCL_LIBRARY";
const PROBE: &str = "clGetPlatformIDs";

/// Returns the library's path.
pub(crate) fn load(settings: &Settings) -> Result<String, Unavailable> {
    let mut finder = Finder::new("OpenCL")
        .versions(["1"])
        .environment(settings.uses_environment());
    let named = settings.library(VARIABLE);
    if let Some((path, _)) = &named {
        finder = finder.exact(path);
    } else if cfg!(target_os = "macos") {
        // The framework is in the system loader's cache, and has no file to find or to check.
        refuse_replacement(NAME, settings)?;
        // SAFETY: it is the system's own library, and is never unloaded.
        let framework = unsafe { libloading::Library::new(NAME) };
        let absent = |_| Unavailable::not_installed(format_args!("{NAME} does not load"));
        std::mem::forget(framework.map_err(absent)?);
        return Ok(NAME.to_owned());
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

    let path = library.path().display().to_string();
    refuse_replacement(&path, settings)?;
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
    Ok(path)
}

/// `opencl3` would load whatever this variable names instead.
fn refuse_replacement(path: &str, settings: &Settings) -> Result<(), Unavailable> {
    if std::env::var_os("OPENCL_DYLIB_PATH").is_none() {
        return Ok(());
    }
    let variable = settings.uses_environment().then_some(VARIABLE);
    let ours = variable.unwrap_or("the option `library`");
    Err(format!("OPENCL_DYLIB_PATH would replace {path}; unset it, and use {ours}").into())
}
