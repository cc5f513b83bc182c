//! Asks the loader of glibc or musl what it has loaded, and what the process started with.
#![allow(unsafe_code, reason = "the loader is queried through its C interface")]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, ptr, slice};

use opdock_once::fork::Mutex;

use super::{Loader, LoaderPaths, SearchDir, is_privileged, own};

const DT_STRTAB: usize = 5;
const DT_SONAME: usize = 14;
const DT_RPATH: usize = 15;
const DT_RUNPATH: usize = 29;

/// A loaded object. The loader's lock keeps it mapped while this is borrowed.
struct Mapped<'a>(&'a libc::dl_phdr_info);

impl Mapped<'_> {
    /// On glibc, this is empty for the program itself.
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
        // musl pays no heed to sonames.
        let has_soname = Loader::HOST == Loader::Glibc && object.string(DT_SONAME) == Some(name);
        let is_musl = Loader::HOST == Loader::Musl
            && crate::resolve::tree::is_musl_itself(name)
            && (object.path().file_name()).is_some_and(|it| it.as_bytes().starts_with(b"ld-musl-"));
        if has_soname || is_musl || object.path().as_os_str() == name {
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
pub(super) fn with_loaded<T>(name: &CStr, query: impl FnOnce(*mut c_void) -> T) -> Option<T> {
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
    // A file that was first loaded by another path is listed under that one. musl goes by the file
    // alone, so it loads anew a path whose file has been replaced.
    (found && Loader::HOST != Loader::Musl)
        || (path.is_file() && is_surely_loaded(path.as_os_str()))
}

/// The paths of the loaded libraries.
pub(crate) fn loaded_paths() -> Vec<PathBuf> {
    let mut paths = Vec::new();
    visit(|object| {
        paths.push(object.path().to_owned());
        ControlFlow::Continue(())
    });
    let libraries = paths.into_iter().skip(1);
    libraries.filter(|path| path.is_absolute()).collect()
}

/// The file behind a handle. It is empty for the program itself on glibc.
///
/// # Safety
/// The handle must be open.
pub(crate) unsafe fn path_of(handle: *mut c_void) -> Option<PathBuf> {
    // The `libc` crate declares it only for glibc.
    unsafe extern "C" {
        fn dlinfo(handle: *mut c_void, request: c_int, info: *mut c_void) -> c_int;
    }
    const RTLD_DI_LINKMAP: c_int = 2;
    let mut map: *const [*const c_char; 2] = ptr::null();
    // SAFETY: the handle is open, and this request writes a pointer to its `link_map`. The second
    // word of that is its name, a C string that lives as long as the library.
    unsafe {
        (dlinfo(handle, RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0)
            .then(|| OsStr::from_bytes(CStr::from_ptr((*map)[1]).to_bytes()).into())
    }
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
    own::add_system_paths(&mut paths);
    paths
}

/// The loader reads `LD_LIBRARY_PATH` once, so later changes to it do not count.
fn initial_library_path() -> std::ffi::OsString {
    if is_privileged() {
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
        .map(|byte| if byte == own::SEPARATOR { b':' } else { byte })
        .collect();
    OsStr::from_bytes(&value).to_owned()
}
