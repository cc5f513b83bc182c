//! The calls into the system loader.
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::error::Error as _;
use std::ffi::c_void;
use std::path::Path;
use std::ptr::NonNull;

#[cfg(unix)]
use libloading::os::unix as os;
#[cfg(windows)]
use libloading::os::windows as os;

use super::LoadFlags;

/// The system's handle to a loaded library.
#[derive(Debug)]
pub(crate) struct Handle(os::Library);

impl Handle {
    /// Loads the library at an absolute path. The error is the loader's own text.
    ///
    /// # Safety
    /// The caller must meet the contract of [`Library::open_with`](super::Library::open_with).
    #[cfg(unix)]
    pub unsafe fn open(path: &Path, flags: LoadFlags) -> Result<Self, String> {
        let choose = |flag, set, unset| if flags.contains(flag) { set } else { unset };
        let mode = choose(LoadFlags::LAZY, libc::RTLD_LAZY, libc::RTLD_NOW)
            | choose(LoadFlags::GLOBAL, libc::RTLD_GLOBAL, libc::RTLD_LOCAL)
            | choose(LoadFlags::UNLOAD, 0, libc::RTLD_NODELETE);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        let mode = mode | choose(LoadFlags::DEEP_BIND, libc::RTLD_DEEPBIND, 0);
        // SAFETY: the caller trusts the library's constructors and destructors.
        unsafe { os::Library::open(Some(path), mode) }
            .map(Self)
            .map_err(message)
    }

    /// Loads the library at an absolute path. The error is the loader's own text.
    ///
    /// # Safety
    /// The caller must meet the contract of [`Library::open_with`](super::Library::open_with).
    #[cfg(windows)]
    pub unsafe fn open(path: &Path, flags: LoadFlags) -> Result<Self, String> {
        // These leave the current directory out of the search for dependencies.
        let mode = os::LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | os::LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
        // The loader needs backslashes, and `absolute` converts any slashes.
        let path = std::path::absolute(path).map_err(|error| error.to_string())?;
        // SAFETY: the caller trusts the library's constructors and destructors.
        let library = unsafe { os::Library::load_with_flags(&path, mode) }.map_err(message)?;
        if !flags.contains(LoadFlags::UNLOAD) {
            library.pin().map_err(message)?;
        }
        Ok(Self(library))
    }

    /// The address of a symbol of the library or of its dependencies.
    pub fn address(&self, name: &str) -> Option<NonNull<c_void>> {
        // SAFETY: the address is taken as a raw pointer, which is valid for any symbol.
        let symbol = unsafe { self.0.get::<*mut c_void>(name) }.ok()?;
        NonNull::new(symbol.as_raw_ptr())
    }
}

/// `libloading` prints only "dlopen failed", and keeps the reason in the source.
fn message(error: libloading::Error) -> String {
    error
        .source()
        .map_or_else(|| error.to_string(), ToString::to_string)
}
