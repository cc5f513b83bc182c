//! Answers two of the C library's functions differently for ONNX Runtime, and for nothing else.
//!
//! Both concern state of the whole process that its API gives no way to reach. The library's file
//! is not changed: only the places where the loader stored the two addresses are.
#![allow(unsafe_code, reason = "edits a loaded library's table of imports")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_plugin::once::fork;

/// Makes `ORT_DISABLE_TELEMETRY` read as `1` in the library that has the address `inside`, and says
/// whether that worked. The library reads it when its first environment is made.
pub(crate) fn silence_telemetry(inside: usize) -> bool {
    unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
        // SAFETY: the caller of `getenv` passes a C string.
        unsafe {
            match CStr::from_ptr(name) == c"ORT_DISABLE_TELEMETRY" {
                true => c"1".as_ptr(),
                false => libc::getenv(name),
            }
        }
    }
    // SAFETY: the replacement has the type and the behaviour of `getenv`.
    unsafe { redirect(inside, c"getenv", getenv as *const () as usize) }
}

/// Keeps an exit from destroying the statics that the library makes from now on.
///
/// It makes hundreds during its first load and run. The destructor of each would run ahead of any
/// exit hook of ours, while the thread that made the static is still using it.
pub(crate) fn keep_statics(inside: usize) {
    extern "C" fn register(_: *mut c_void, _: *mut c_void, _: *mut c_void) -> c_int {
        0
    }
    // SAFETY: the replacement has the type of `__cxa_atexit`. The library is never unloaded, and a
    // process may always end without running destructors.
    unsafe { redirect(inside, c"__cxa_atexit", register as *const () as usize) };
}

/// # Safety
///
/// `inside` must be in a library that stays loaded, and `to` a function that can stand for `name`.
unsafe fn redirect(inside: usize, name: &CStr, to: usize) -> bool {
    const WORD: usize = size_of::<usize>();
    let segments = segments(inside);
    let of_type = |kind| {
        segments
            .iter()
            .filter(move |segment| segment.p_type == kind)
    };
    // SAFETY: the name is a C string, and `sysconf` has no conditions.
    let (from, page) = unsafe {
        (
            libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()).addr(),
            libc::sysconf(libc::_SC_PAGESIZE) as usize,
        )
    };
    // The loader has made the whole pages of this range read-only.
    let sealed = of_type(libc::PT_GNU_RELRO).next().map_or(0..0, |range| {
        range.p_vaddr as usize / page * page..(range.p_vaddr + range.p_memsz) as usize / page * page
    });
    let words = of_type(libc::PT_LOAD)
        .filter(|segment| segment.p_flags & libc::PF_W != 0 && from != 0)
        .flat_map(|segment| {
            let (start, size) = (segment.p_vaddr as usize, segment.p_filesz as usize);
            (start.next_multiple_of(WORD)..(start + size) / WORD * WORD).step_by(WORD)
        });

    // Another thread could otherwise seal a page again just before this one writes to it.
    static TURN: fork::Mutex<()> = fork::Mutex::new(());
    let _turn = TURN.lock();
    let mut is_redirected = false;
    for address in words {
        // SAFETY: it is an aligned word of a mapped segment, and a relaxed load of one word may read
        // memory that is read-only.
        let word = unsafe { AtomicUsize::from_ptr(std::ptr::with_exposed_provenance_mut(address)) };
        if word.load(Ordering::Relaxed) != from {
            continue;
        }
        let protect = |access| {
            let start = std::ptr::with_exposed_provenance_mut(address / page * page);
            // SAFETY: the page is the library's data, and it stays readable throughout.
            !sealed.contains(&address) || unsafe { libc::mprotect(start, page, access) } == 0
        };
        if !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        word.store(to, Ordering::Release);
        protect(libc::PROT_READ);
        is_redirected = true;
    }
    is_redirected
}

/// The program headers of the library that has the address `inside`, with their addresses in memory.
fn segments(inside: usize) -> Vec<libc::Elf64_Phdr> {
    type Search = (u64, Vec<libc::Elf64_Phdr>);
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader lends `info` and its headers, and passes back the pointer from below.
        let (base, headers, (inside, found)) = unsafe {
            let headers = crate::sys::items((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            ((*info).dlpi_addr, headers, &mut *search.cast::<Search>())
        };
        let placed = headers.iter().map(|&header| libc::Elf64_Phdr {
            p_vaddr: base.wrapping_add(header.p_vaddr),
            ..header
        });
        let has_it = placed.clone().any(|segment| {
            segment.p_type == libc::PT_LOAD
                && inside.wrapping_sub(segment.p_vaddr) < segment.p_memsz
        });
        found.extend(placed.filter(|_| has_it));
        has_it.into()
    }
    let mut search: Search = (inside as u64, Vec::new());
    // SAFETY: `visit` expects exactly this pointer, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}
