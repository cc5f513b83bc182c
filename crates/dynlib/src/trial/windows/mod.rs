//! Trials on Windows.
//!
//! The caller starts the worker itself, in a job. Closing the job ends every process in it, and
//! the system closes it if the caller dies, so no supervisor is needed.

mod exceptions;
mod launch;
mod process;

use std::ffi::OsString;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

pub(super) use exceptions::watch_load;
pub(super) use launch::run;
pub(super) use process::{become_worker, exit_at_once, meet, run_uncaught};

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
    matches!(status.cast_unsigned() >> 28, 0x8 | 0xC) || status == crate::diagnose::CXX_EXCEPTION
}
