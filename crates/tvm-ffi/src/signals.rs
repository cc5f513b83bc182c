//! Keeps the host's handler for SIGSEGV, which TVM FFI's runtime replaces when it is loaded.
//!
//! Rust reports stack overflows from that handler, and JVMs and WebAssembly engines cannot work
//! without theirs.
#![allow(unsafe_code, reason = "calls sigaction")]

#[cfg(unix)]
pub(crate) fn keeping_segv_handler<R>(load: impl FnOnce() -> R) -> R {
    use std::{mem::MaybeUninit, ptr};

    let mut before = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, it only fills in `before`.
    let is_known = unsafe { libc::sigaction(libc::SIGSEGV, ptr::null(), before.as_mut_ptr()) } == 0;
    let result = load();
    if is_known {
        // SAFETY: this is the action that the process had a moment ago.
        unsafe { libc::sigaction(libc::SIGSEGV, before.as_ptr(), ptr::null_mut()) };
    }
    result
}

#[cfg(not(unix))]
pub(crate) fn keeping_segv_handler<R>(load: impl FnOnce() -> R) -> R {
    load()
}
