//! Asks glibc's loader what it has loaded and where it searches.
#![allow(unsafe_code, reason = "the loader is queried through its C interface")]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr, slice};

use opdock_once::fork::Mutex;

use super::{LoaderPaths, SearchDir};

const DT_STRTAB: usize = 5;
const DT_SONAME: usize = 14;
const DT_RPATH: usize = 15;
const DT_RUNPATH: usize = 29;

/// A loaded object. The loader's lock keeps it mapped while this is borrowed.
struct Mapped<'a>(&'a libc::dl_phdr_info);

impl Mapped<'_> {
    /// Empty for the program itself.
    fn path(&self) -> &Path {
        if self.0.dlpi_name.is_null() {
            return Path::new("");
        }
        // SAFETY: the loader gives a C string that lives as long as the object.
        Path::new(OsStr::from_bytes(
            unsafe { CStr::from_ptr(self.0.dlpi_name) }.to_bytes(),
        ))
    }

    /// A string of the dynamic section.
    fn string(&self, tag: usize) -> Option<&OsStr> {
        let base = self.0.dlpi_addr as usize;
        // SAFETY: the loader gives the address and number of the object's program headers.
        let segments = unsafe {
            slice::from_raw_parts(
                ptr::NonNull::new(self.0.dlpi_phdr.cast_mut())?.as_ptr(),
                self.0.dlpi_phnum.into(),
            )
        };
        let is_mapped = |address: usize| {
            let mut loads = segments.iter().filter(|segment| {
                segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_R != 0
            });
            loads.any(|load| {
                address
                    .wrapping_sub(base)
                    .wrapping_sub(load.p_vaddr as usize)
                    < load.p_memsz as usize
            })
        };
        let dynamic = segments
            .iter()
            .rfind(|segment| segment.p_type == libc::PT_DYNAMIC)?;
        let first = base.wrapping_add(dynamic.p_vaddr as usize);
        let (mut strings, mut offset) = (None, None);
        for index in 0..dynamic.p_memsz as usize / size_of::<[usize; 2]>() {
            // SAFETY: the loader has itself read these pairs of words, up to the zero tag.
            match unsafe { (first as *const [usize; 2]).add(index).read_unaligned() } {
                [0, _] => break,
                [DT_STRTAB, value] => strings = Some(value),
                [found, value] if found == tag => offset = Some(value),
                _ => {}
            }
        }
        // glibc relocates this address in place, unless the section is read-only.
        let strings = [strings?, base.wrapping_add(strings?)]
            .into_iter()
            .find(|&address| is_mapped(address))?;
        let address = Some(strings.wrapping_add(offset?)).filter(|&address| is_mapped(address))?;
        // SAFETY: the address is in a readable segment, and the loader reads it as a C string too.
        Some(OsStr::from_bytes(
            unsafe { CStr::from_ptr(address as *const c_char) }.to_bytes(),
        ))
    }
}

/// Visits the program, and then each library in the order of loading.
fn visit<F: FnMut(Mapped<'_>) -> ControlFlow<()>>(mut visitor: F) {
    unsafe extern "C" fn call<F: FnMut(Mapped<'_>) -> ControlFlow<()>>(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visitor: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and the `F` that `visit` gave it.
        let (info, visitor) = unsafe { (&*info, &mut *visitor.cast::<F>()) };
        visitor(Mapped(info)).is_break().into()
    }
    // glibc does not release this call's lock in a forked child, so hold off forks meanwhile.
    let gate = Mutex::new(());
    let _no_fork = gate.lock();
    // SAFETY: `visitor` outlives the call, and has the type that `call::<F>` expects.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visitor).cast()) };
}

/// The loaded library that the loader would give for this dependency name.
pub(crate) fn loaded_as(name: &OsStr) -> Option<PathBuf> {
    let (mut certain, mut possible) = (None, None);
    visit(|object| {
        if object.string(DT_SONAME) == Some(name) || object.path().as_os_str() == name {
            certain = Some(object.path().to_owned());
            return ControlFlow::Break(());
        }
        if possible.is_none()
            && object
                .path()
                .as_os_str()
                .as_bytes()
                .ends_with(name.as_bytes())
            && object.path().file_name() == Some(name)
        {
            possible = Some(object.path().to_owned());
        }
        ControlFlow::Continue(())
    });
    // A library also answers to each name that it was asked for by, which only the loader knows.
    certain.or_else(|| possible.filter(|_| is_surely_loaded(name)))
}

/// Asks the loader whether a name is loaded. That waits for loads in progress, and may search the
/// disk.
pub(crate) fn is_surely_loaded(name: &OsStr) -> bool {
    CString::new(name.as_bytes()).is_ok_and(|name| with_loaded(&name, |_| ()).is_some())
}

/// Runs `query` on the handle of a library, if it is already loaded.
fn with_loaded<T>(name: &CStr, query: impl FnOnce(*mut c_void) -> T) -> Option<T> {
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so no foreign code runs.
    let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!handle.is_null()).then(|| {
        let result = query(handle);
        // SAFETY: this gives back only the reference that was taken above.
        unsafe { libc::dlclose(handle) };
        result
    })
}

/// Whether a path that was once loaded still is. The list of loaded objects is tried first, because
/// asking the loader may open the file, which may have become a pipe.
pub(crate) fn is_still_loaded(path: &Path) -> bool {
    let mut found = false;
    visit(|object| {
        found = object.path().as_os_str() == path.as_os_str();
        if found {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    // A file that was first loaded by another path is listed under that one.
    found || (path.is_file() && is_surely_loaded(path.as_os_str()))
}

/// The paths of the loaded libraries.
pub(crate) fn loaded_paths() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    visit(|object| {
        paths.push(object.path().to_owned());
        ControlFlow::Continue(())
    });
    paths.retain(|path| path.is_absolute());
    paths
}

/// Whether the program or a globally loaded library defines a symbol.
pub(crate) fn is_global_symbol(name: &str) -> bool {
    // SAFETY: the name is a C string, and the address is only compared.
    CString::new(name)
        .is_ok_and(|name| !unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.is_null())
}

pub(crate) fn is_on_noexec_mount(path: &Path) -> bool {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else {
        return false;
    };
    let mut status = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the path is a C string, and `status` is read only after a success has filled it.
    unsafe {
        libc::statvfs(path.as_ptr(), status.as_mut_ptr()) == 0
            && status.assume_init().f_flag & libc::ST_NOEXEC != 0
    }
}

pub(super) fn read_loader_paths() -> LoaderPaths {
    let program = env::current_exe().unwrap_or_default();
    let origin = program.parent().unwrap_or(Path::new("/"));
    let mut paths = LoaderPaths {
        library_path: SearchDir::split(&initial_library_path(), origin),
        subfolders: subfolders(),
        ..LoaderPaths::default()
    };
    visit(|program| {
        match (program.string(DT_RUNPATH), program.string(DT_RPATH)) {
            (Some(runpath), _) => paths.program_runpath = SearchDir::split(runpath, origin),
            (None, Some(rpath)) => paths.program_rpath = SearchDir::split(rpath, origin),
            (None, None) => {}
        }
        ControlFlow::Break(())
    });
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
    paths
}

/// The loader reads `LD_LIBRARY_PATH` once, so later changes to it do not count.
fn initial_library_path() -> std::ffi::OsString {
    // SAFETY: `getauxval` has no preconditions.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return Default::default();
    }
    let value = match fs::read("/proc/self/environ") {
        Ok(block) => block
            .rsplit(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(b"LD_LIBRARY_PATH="))
            .map(<[u8]>::to_vec),
        Err(_) => env::var_os("LD_LIBRARY_PATH").map(|value| value.into_encoded_bytes()),
    };
    let value: Vec<u8> = value
        .into_iter()
        .flatten()
        .map(|byte| if byte == b';' { b':' } else { byte })
        .collect();
    OsStr::from_bytes(&value).to_owned()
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
pub(crate) fn glibc_minor() -> u32 {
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
