//! The calls into the system loader.
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::error::Error as _;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

#[cfg(unix)]
pub(super) use libloading::os::unix as os;
#[cfg(windows)]
pub(super) use libloading::os::windows as os;

use super::LoadFlags;
use crate::resolve::system;

/// The system's handle to a loaded library.
#[derive(Debug)]
pub(crate) struct Handle(NonNull<c_void>);

// SAFETY: every loader lets any thread use and close a handle.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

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
        unsafe { dlopen(path, mode) }
            .map(Self::from)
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
        Ok(library.into())
    }

    /// Takes over one reference to a library.
    ///
    /// # Safety
    /// The handle must be open, and the caller must own that reference.
    pub unsafe fn from_raw(raw: NonNull<c_void>) -> Self {
        Self(raw)
    }

    pub fn as_raw(&self) -> NonNull<c_void> {
        self.0
    }

    pub fn this_program() -> Option<Self> {
        #[cfg(unix)]
        // SAFETY: the program is loaded already, so no code runs.
        let program = unsafe { os::Library::open(None::<&Path>, libc::RTLD_LAZY) };
        #[cfg(windows)]
        let program = os::Library::this();
        program.ok().map(Self::from)
    }

    /// A further reference to a library, if it is loaded. With `pin`, it is never unloaded.
    pub fn if_loaded(name: &Path, pin: bool) -> Option<Self> {
        #[cfg(unix)]
        let library = {
            let mode =
                libc::RTLD_LAZY | libc::RTLD_NOLOAD | if pin { libc::RTLD_NODELETE } else { 0 };
            // SAFETY: with RTLD_NOLOAD nothing is loaded, so no foreign code runs.
            unsafe { dlopen(name, mode) }.ok()?
        };
        #[cfg(windows)]
        let library = os::Library::open_already_loaded(name)
            .ok()
            .filter(|it| !pin || it.pin().is_ok())?;
        Some(library.into())
    }

    /// Its file, where the system tells.
    pub fn path(&self) -> Option<PathBuf> {
        // SAFETY: the handle is open.
        unsafe { system::path_of(self.0.as_ptr()) }.filter(|path| !path.as_os_str().is_empty())
    }

    /// Gives its reference to `libloading`.
    pub fn into_library(self) -> os::Library {
        // SAFETY: the handle is open, and is not closed here.
        unsafe { os::Library::from_raw(ManuallyDrop::new(self).0.as_ptr() as _) }
    }

    /// The address of a symbol of the library, or on Unix of its dependencies.
    pub fn address(&self, name: &str) -> Option<NonNull<c_void>> {
        let mut short = [0; 128];
        let mut long = Vec::new();
        let text = short.get_mut(..=name.len()).unwrap_or_else(|| {
            long.resize(name.len() + 1, 0);
            &mut long
        });
        text[..name.len()].copy_from_slice(name.as_bytes());
        // `libloading` takes a name that ends with a zero, and so do we.
        let name = name.strip_suffix('\0').unwrap_or(name);
        NonNull::new((!name.contains('\0')).then(|| self.look_up(name, text))?)
    }

    /// `text` is the name with a zero after it.
    #[cfg(unix)]
    fn look_up(&self, name: &str, text: &mut [u8]) -> *mut c_void {
        if let Some(at) = name.find('@') {
            text[at] = 0;
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            {
                let version = name.rfind('@').unwrap_or(at) + 1;
                let (name, version) = (text.as_ptr().cast(), text[version..].as_ptr().cast());
                // SAFETY: the handle is open, and both texts end with a zero.
                return unsafe { libc::dlvsym(self.0.as_ptr(), name, version) };
            }
        }
        // SAFETY: the handle is open, and the text ends with a zero.
        unsafe { libc::dlsym(self.0.as_ptr(), text.as_ptr().cast()) }
    }

    /// `text` is the name with a zero after it.
    #[cfg(windows)]
    fn look_up(&self, name: &str, text: &mut [u8]) -> *mut c_void {
        use windows_sys::Win32::System::LibraryLoader::GetProcAddress;
        let ordinal = name.strip_prefix('#').and_then(|it| it.parse::<u16>().ok());
        let name = ordinal.map_or(text.as_ptr(), |it| std::ptr::without_provenance(it.into()));
        // SAFETY: the handle is open, and the name is an ordinal or a text that ends with a zero.
        let function = unsafe { GetProcAddress(self.0.as_ptr(), name) };
        function.map_or(std::ptr::null_mut(), |it| it as *mut c_void)
    }
}

/// # Safety
/// The caller must trust the library's constructors and destructors.
#[cfg(unix)]
unsafe fn dlopen(path: &Path, mode: std::ffi::c_int) -> Result<os::Library, libloading::Error> {
    // SAFETY: the caller trusts the library.
    let library = unsafe { os::Library::open(Some(path), mode) }?;
    // glibc 2.17 ignores RTLD_NODELETE for a library that is loaded already. A reference that is
    // never given back does the same, for every version before 2.31 reworked that flag.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the version is a static C string, and the library is loaded, so no code runs.
    unsafe {
        let version = std::ffi::CStr::from_ptr(libc::gnu_get_libc_version());
        if mode & libc::RTLD_NODELETE != 0 && version < c"2.31" {
            std::mem::forget(os::Library::open(Some(path), mode));
        }
    }
    Ok(library)
}

impl From<os::Library> for Handle {
    fn from(library: os::Library) -> Self {
        Self(NonNull::new(library.into_raw() as _).expect("an open library has a handle"))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        drop(Self(self.0).into_library());
    }
}

/// `libloading` prints only "dlopen failed", and keeps the reason in the source.
fn message(error: libloading::Error) -> String {
    error
        .source()
        .map_or_else(|| error.to_string(), ToString::to_string)
}
