//! Trials on Windows.
//!
//! The caller starts the worker itself, in a job. Closing the job ends every process in it, and
//! the system closes it if the caller dies, so no supervisor is needed.

mod launch;
mod process;

use std::ffi::OsString;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use windows_sys::Win32::Foundation as codes;

pub(super) use launch::run;
pub(super) use process::{become_worker, exit_at_once, is_privileged, meet, run_uncaught};

/// The code with which Microsoft's C++ runtime raises an exception.
const CXX_EXCEPTION: i32 = 0xE06D_7363_u32.cast_signed();

pub(super) fn path_to_bytes(path: &Path) -> Vec<u8> {
    let units = path.as_os_str().encode_wide();
    units.flat_map(u16::to_le_bytes).collect()
}

pub(super) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    let pairs = bytes.as_chunks().0.iter();
    let units: Vec<_> = pairs.map(|&pair| u16::from_le_bytes(pair)).collect();
    OsString::from_wide(&units).into()
}

/// Whether an exit status is the code of an exception that nothing handled. `exit(-1)` is not.
fn is_exception(status: i32) -> bool {
    matches!(status.cast_unsigned() >> 28, 0x8 | 0xC) || status == CXX_EXCEPTION
}

pub(super) fn signal_name(code: i32) -> String {
    let meaning = match code {
        codes::EXCEPTION_ACCESS_VIOLATION => " (access violation)",
        codes::EXCEPTION_ILLEGAL_INSTRUCTION => " (illegal instruction)",
        codes::EXCEPTION_IN_PAGE_ERROR => " (a page could not be read)",
        codes::EXCEPTION_INT_DIVIDE_BY_ZERO => " (division by zero)",
        codes::EXCEPTION_STACK_OVERFLOW => " (stack overflow)",
        codes::EXCEPTION_BREAKPOINT => " (breakpoint)",
        codes::STATUS_HEAP_CORRUPTION => " (heap corruption)",
        codes::STATUS_STACK_BUFFER_OVERRUN => " (abort, or a failed security check)",
        CXX_EXCEPTION => " (uncaught C++ exception)",
        _ => "",
    };
    format!("exception {code:#010X}{meaning}")
}
