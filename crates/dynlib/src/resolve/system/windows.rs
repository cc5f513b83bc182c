//! Asks Windows what it has loaded and where it searches.
#![allow(unsafe_code, reason = "the loader is queried through its C interface")]

use std::ffi::{OsStr, OsString, c_void};
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, ptr};

use windows_sys::Win32::System::LibraryLoader::{GetModuleFileNameW, GetModuleHandleW};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::{LoaderPaths, SearchDir};

/// The path that `fill` writes into a buffer, whose length it returns.
fn filled(fill: impl FnOnce(*mut u16, u32) -> u32) -> Option<PathBuf> {
    // No path is longer.
    let mut buffer = vec![0; 1 << 15];
    let length = fill(buffer.as_mut_ptr(), 1 << 15) as usize;
    let units = buffer.get(..length).filter(|units| !units.is_empty())?;
    Some(OsString::from_wide(units).into())
}

pub(super) fn read_loader_paths() -> LoaderPaths {
    // SAFETY: the buffer has this size.
    let system = filled(|buffer, size| unsafe { GetSystemDirectoryW(buffer, size) });
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|dir| dir.is_absolute());
    LoaderPaths {
        library_path: folders.map(SearchDir::Known).collect(),
        system: system.into_iter().map(SearchDir::Known).collect(),
        ..LoaderPaths::default()
    }
}

/// The file behind a handle.
///
/// # Safety
/// There is nothing to meet here, as Windows checks the handle. Other systems need an open one.
pub(crate) unsafe fn path_of(handle: *mut c_void) -> Option<PathBuf> {
    // SAFETY: the buffer has this size, and a handle that is not loaded is an error.
    filled(|buffer, size| unsafe { GetModuleFileNameW(handle, buffer, size) })
}

/// The loaded DLL that the loader would give for this name or path.
pub(crate) fn loaded_as(name: &OsStr) -> Option<PathBuf> {
    let name: Vec<u16> = name.encode_wide().chain([0]).collect();
    // SAFETY: the name ends with a zero, and nothing is loaded. A stale handle gives no path.
    unsafe {
        let module = GetModuleHandleW(name.as_ptr());
        (!module.is_null()).then(|| path_of(module))?
    }
}

pub(crate) fn is_surely_loaded(name: &OsStr) -> bool {
    loaded_as(name).is_some()
}

pub(crate) fn is_still_loaded(path: &Path) -> bool {
    std::path::absolute(path).is_ok_and(|path| is_surely_loaded(path.as_os_str()))
}

/// The paths of the first 4,096 loaded DLLs.
pub(crate) fn loaded_paths() -> Vec<PathBuf> {
    let (mut modules, mut needed) = (vec![ptr::null_mut(); 4097], 0);
    let size = size_of_val(&*modules) as u32;
    // SAFETY: the list has this size in bytes. Entries that are not filled stay null.
    unsafe { K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), size, &mut needed) };
    // The program comes first.
    let libraries = modules.into_iter().skip(1).take_while(|it| !it.is_null());
    // SAFETY: a stale handle gives no path.
    libraries.filter_map(|it| unsafe { path_of(it) }).collect()
}
