//! Libraries in memory that answer to the names of others, but only while an op library loads.
//!
//! A stand-in with the soname `libtorch_cpu.so` would keep that name for good, and a real PyTorch that
//! the process loads later would get the stand-in as its own dependency. So they have no soname. glibc
//! also matches a dependency against `l_name`, a public field of each library's link map, and remembers
//! no match that it makes there. [`Names`] sets that field for the length of a load.
#![allow(unsafe_code, reason = "works with the system loader directly")]

use std::ffi::{CStr, CString, c_char, c_int};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Release};

use opdock_dynlib::Library;
use opdock_once::fork::Mutex;

/// What a stand-in is called between loads. It is no path, so that no debugger opens it.
const UNNAMED: &CStr = c"[opdock-torch stand-in]";

/// The start of `struct link_map`, as `<link.h>` declares it.
#[repr(C)]
struct LinkMap {
    _base: usize,
    name: AtomicPtr<c_char>,
}

pub(super) struct StandIn {
    name: CString,
    image: Vec<u8>,
    pub(super) file: InMemory,
    pub(super) library: Library,
    map: &'static LinkMap,
    /// The loader's own copy of the path.
    _first_name: AtomicPtr<c_char>,
}

impl StandIn {
    /// The stand-in with this name and image, which is loaded once and stays.
    ///
    /// # Safety
    ///
    /// The libraries that the image needs must be sound to load.
    pub(super) unsafe fn get(name: &str, image: Vec<u8>) -> Result<&'static Self, String> {
        static MADE: Mutex<Vec<&StandIn>> = Mutex::new(Vec::new());
        let name = CString::new(name).map_err(|error| error.to_string())?;
        let known = MADE
            .lock()
            .iter()
            .copied()
            .find(|it| it.name == name && it.image == image);
        if let Some(known) = known {
            return Ok(known);
        }
        let file = InMemory::new(&image[..])?;
        // SAFETY: the image has no code, and the caller trusts what it needs. It is never unloaded,
        // so its link map lasts. A failed load always has a text.
        let (map, library) = unsafe {
            let handle = libc::dlopen(file.path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE);
            let handle = NonNull::new(handle)
                .ok_or_else(|| CStr::from_ptr(libc::dlerror()).to_string_lossy())?;
            let mut map = ptr::null::<LinkMap>();
            libc::dlinfo(
                handle.as_ptr(),
                libc::RTLD_DI_LINKMAP,
                (&raw mut map).cast(),
            );
            (
                map.as_ref().ok_or("the loader gave no link map")?,
                Library::from_raw(handle),
            )
        };
        let first_name = map.name.swap(UNNAMED.as_ptr().cast_mut(), AcqRel).into();
        let made = Box::leak(Box::new(Self {
            name,
            image,
            file,
            library,
            map,
            _first_name: first_name,
        }));
        MADE.lock().push(made);
        Ok(made)
    }
}

/// A file that has no name but its descriptor's. The loader knows a library by its path for good, so
/// one that was loaded must stay open, or its number would be used again.
pub(super) struct InMemory {
    pub(super) path: CString,
    _file: File,
}

impl InMemory {
    pub(super) fn new(mut content: impl Read) -> Result<Self, String> {
        let failed = |error| format!("a library cannot be written to memory: {error}");
        // The function is newer than the system call, and the program may be linked to an old C library.
        // SAFETY: the name is a C string, and a descriptor that the call returns is new.
        let mut file = unsafe {
            match libc::syscall(
                libc::SYS_memfd_create,
                c"opdock-torch".as_ptr(),
                libc::MFD_CLOEXEC,
            ) {
                ..0 => return Err(failed(io::Error::last_os_error())),
                descriptor => File::from_raw_fd(descriptor as c_int),
            }
        };
        io::copy(&mut content, &mut file).map_err(failed)?;
        // The dot keeps the path from matching one that other code loaded a file by, and then closed.
        let path =
            CString::new(format!("/proc/self/./fd/{}", file.as_raw_fd())).expect("it has no NUL");
        Ok(Self { path, _file: file })
    }
}

/// While this lives, the stand-ins answer to their names.
pub(super) struct Names<'a>(&'a [&'static StandIn]);

impl<'a> Names<'a> {
    pub(super) fn take(stand_ins: &'a [&'static StandIn]) -> Self {
        // Both names are static, so a thread that is reading the other is safe.
        stand_ins
            .iter()
            .for_each(|it| it.map.name.store(it.name.as_ptr().cast_mut(), Release));
        Self(stand_ins)
    }
}

impl Drop for Names<'_> {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|it| it.map.name.store(UNNAMED.as_ptr().cast_mut(), Release));
    }
}
