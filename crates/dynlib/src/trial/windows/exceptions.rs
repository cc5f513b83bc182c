//! Makes an exception in a DLL's start-up code end the worker, as it would anywhere else.
//!
//! The loader catches such an exception. From `DllMain` it becomes an ordinary load error, and from
//! a TLS callback it is dropped. Healthy code also raises exceptions and handles them itself, so
//! seeing one is not enough.
#![allow(unsafe_code, reason = "exception handlers have no safe interface")]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use windows_sys::Win32::Foundation::{ERROR_DLL_INIT_FAILED, EXCEPTION_STACK_OVERFLOW};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, CONTEXT, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
    RemoveVectoredExceptionHandler,
};

use super::{exit_at_once, is_exception};
use crate::diagnose::CXX_EXCEPTION;

thread_local! {
    static IS_LOADING: Cell<bool> = const { Cell::new(false) };
    /// The registration of [`last_handler`], or null.
    static LAST_HANDLER: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
    /// The latest exception that no vectored handler dealt with.
    static RAISED: Cell<Option<i32>> = const { Cell::new(None) };
}

/// Runs a load, and exits with the code of any exception that the loader had to catch.
pub(in crate::trial) fn watch_load<T>(
    load: impl FnOnce() -> Result<T, String>,
) -> Result<T, String> {
    IS_LOADING.set(true);
    // SAFETY: the handler has the right type, and lives as long as the program.
    let first = unsafe { AddVectoredExceptionHandler(1, Some(first_handler)) };
    let result = load();
    IS_LOADING.set(false);
    remove(first);
    remove(LAST_HANDLER.take());
    if let (Err(message), Some(code)) = (&result, RAISED.take()) {
        // Windows gives this error after an exception too. A DLL seldom handles a fault and then
        // fails, but it may well catch its own C++ exception and return FALSE.
        let may_have_returned = message.ends_with(&format!("(os error {ERROR_DLL_INIT_FAILED})"));
        if !(may_have_returned && code == CXX_EXCEPTION) {
            exit_at_once(code);
        }
    }
    result
}

fn remove(handler: *mut c_void) {
    if !handler.is_null() {
        // SAFETY: each registration is removed once.
        unsafe { RemoveVectoredExceptionHandler(handler) };
    }
}

/// Puts [`last_handler`] behind the vectored handlers that the DLL has added by now.
unsafe extern "system" fn first_handler(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: Windows passes valid pointers.
    let code = unsafe { (*(*exception).ExceptionRecord).ExceptionCode };
    if IS_LOADING.get() && is_exception(code) {
        // Too little stack is left to look any closer.
        if code == EXCEPTION_STACK_OVERFLOW {
            exit_at_once(code);
        }
        // SAFETY: the handler has the right type, and lives as long as the program.
        remove(LAST_HANDLER.replace(unsafe { AddVectoredExceptionHandler(0, Some(last_handler)) }));
    }
    EXCEPTION_CONTINUE_SEARCH
}

unsafe extern "system" fn last_handler(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: Windows passes valid pointers.
    let (record, context) = unsafe { (*(*exception).ExceptionRecord, *(*exception).ContextRecord) };
    if IS_LOADING.get() && is_exception(record.ExceptionCode) {
        // SAFETY: the context is of this thread, whose frames are still on the stack.
        if unsafe { is_surely_unhandled(context) } {
            exit_at_once(record.ExceptionCode);
        }
        RAISED.set(Some(record.ExceptionCode));
    }
    EXCEPTION_CONTINUE_SEARCH
}

/// Whether a DLL that is not the system's faulted, and no function of such a DLL between there and
/// this program has a handler.
///
/// # Safety
/// `context` must describe a frame on this thread's stack.
#[cfg(target_arch = "x86_64")]
unsafe fn is_surely_unhandled(mut context: CONTEXT) -> bool {
    use windows_sys::Win32::System::Diagnostics::Debug::{
        RtlLookupFunctionEntry, RtlVirtualUnwind, UNW_FLAG_EHANDLER,
    };

    use crate::resolve::system;

    let program = std::env::current_exe().ok();
    for depth in 0..256 {
        let (address, mut base, mut data, mut frame) = (context.Rip, 0, ptr::null_mut(), 0);
        // SAFETY: any address may be looked up, and any handle asked for its file.
        let (function, file) = unsafe {
            let function = RtlLookupFunctionEntry(address, &mut base, ptr::null_mut());
            (function, system::path_of(base as *mut c_void))
        };
        let Some(file) = file.filter(|_| !function.is_null()) else {
            return false;
        };
        if Some(&file) == program.as_ref() {
            return depth > 0;
        }
        // SAFETY: `function` is the entry for the frame that `context` describes.
        let handler = unsafe {
            RtlVirtualUnwind(
                UNW_FLAG_EHANDLER,
                base,
                address,
                function,
                &mut context,
                &mut data,
                &mut frame,
                ptr::null_mut(),
            )
        };
        let folder = file.parent().unwrap_or(&file).as_os_str();
        let mut system = (system::loader_paths().system.iter()).filter_map(|dir| dir.known());
        // The system's functions catch their own faults, and Wine's tables do not show it.
        let may_handle = match system.any(|dir| dir.as_os_str().eq_ignore_ascii_case(folder)) {
            true => depth == 0,
            false => handler.is_some(),
        };
        if may_handle {
            return false;
        }
    }
    false
}

/// Only the tables of x86-64 are read.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn is_surely_unhandled(_context: CONTEXT) -> bool {
    false
}
