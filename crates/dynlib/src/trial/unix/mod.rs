//! Trials on Unix.
//!
//! Three processes take part. The caller starts the trial program as a supervisor, and that
//! starts itself again as the worker. The supervisor keeps the deadline, notices if the caller
//! dies, and ends whatever the worker left running. If the supervisor dies, the caller does that.

mod launch;
mod line;
mod process;
pub(super) mod supervisor;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) use launch::run;
pub(super) use line::meet;
pub(super) use process::{become_worker, exit_at_once, run_uncaught};

/// Runs a load. These loaders catch nothing, so a crash ends the worker by itself.
pub(super) fn watch_load<T>(load: impl FnOnce() -> T) -> T {
    load()
}

pub(super) fn path_to_bytes(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().to_vec()
}

pub(super) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
