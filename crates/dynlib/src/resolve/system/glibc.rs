//! Where glibc's loader searches.
#![allow(unsafe_code, reason = "the loader is queried through its C interface")]

use std::ffi::{CStr, OsStr, c_char, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, slice};

use super::linux::with_loaded;
use super::{LoaderPaths, SearchDir};

/// Separates the folders of `LD_LIBRARY_PATH`, as a colon does.
pub(super) const SEPARATOR: u8 = b';';

pub(super) fn add_system_paths(paths: &mut LoaderPaths) {
    paths.subfolders = subfolders();
    // libc has no run path of its own, so the loader's search list for it is the program's `RPATH`,
    // then `LD_LIBRARY_PATH`, then the system's folders. Only the last part is wanted.
    let all = with_loaded(c"libc.so.6", search_list)
        .unwrap_or_default()
        .into_iter()
        .map(SearchDir::Known);
    paths.system = all
        .filter(|dir| !paths.program_rpath.contains(dir) && !paths.library_path.contains(dir))
        .collect();
    if paths.system.is_empty() && paths.library_path.is_empty() {
        paths.system.push(SearchDir::Unknown);
    }
}

/// `Dl_serinfo` and `Dl_serpath` of `<dlfcn.h>`.
#[repr(C)]
struct SearchInfo {
    size: usize,
    count: c_uint,
    paths: [SearchPath; 0],
}

#[repr(C)]
struct SearchPath {
    name: *const c_char,
    flags: c_uint,
}

fn search_list(handle: *mut c_void) -> Vec<PathBuf> {
    let mut sizes = SearchInfo {
        size: 0,
        count: 0,
        paths: [],
    };
    // SAFETY: the handle is open, and this request writes only the two sizes.
    if unsafe { libc::dlinfo(handle, libc::RTLD_DI_SERINFOSIZE, (&raw mut sizes).cast()) } != 0 {
        return Vec::new();
    }
    let mut buffer = vec![
        0usize;
        sizes
            .size
            .max(size_of::<SearchInfo>())
            .div_ceil(size_of::<usize>())
    ];
    let (info, count) = (
        buffer.as_mut_ptr().cast::<SearchInfo>(),
        sizes.count as usize,
    );
    // SAFETY: the buffer is aligned and as large as the loader asked, and starts with the sizes
    // as dlinfo(3) requires. The loader fills in at most `count` entries, whose names are C
    // strings within the buffer; any others stay null.
    unsafe {
        info.write(sizes);
        if libc::dlinfo(handle, libc::RTLD_DI_SERINFO, info.cast()) != 0 {
            return Vec::new();
        }
        let entries = slice::from_raw_parts((&raw const (*info).paths).cast::<SearchPath>(), count);
        let named = entries.iter().filter(|entry| !entry.name.is_null());
        named
            .map(|entry| OsStr::from_bytes(CStr::from_ptr(entry.name).to_bytes()).into())
            .collect()
    }
}

/// The minor version of glibc, such as 36 for 2.36.
fn glibc_minor() -> u32 {
    // SAFETY: glibc returns a static C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    version
        .split('.')
        .nth(1)
        .and_then(|minor| minor.parse().ok())
        .unwrap_or(u32::MAX)
}

fn subfolders() -> Vec<PathBuf> {
    let minor = glibc_minor();
    let mut subfolders = Vec::new();
    if minor >= 33 {
        subfolders
            .extend(crate::cpu::higher_levels().map(|level| Path::new("glibc-hwcaps").join(level)));
    }
    if minor < 37 {
        let (tls, arch) = (Path::new("tls"), env::consts::ARCH);
        subfolders.extend([tls.join(arch), tls.to_owned(), arch.into()]);
    }
    subfolders
}
