//! The command line, and the trials that an interpreter serves.
#![allow(unsafe_code, reason = "the command sets a variable")]

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Says how to start an interpreter that calls this and then `main`.
#[pyfunction]
pub(crate) fn set_trial_script(interpreter: PathBuf, arguments: Vec<OsString>) {
    opdock::dynlib::set_trial_script(interpreter, arguments);
}

/// Runs the `opdock` command or serves a trial, and gives the exit status.
#[pyfunction]
pub(crate) fn main(arguments: Vec<OsString>) -> u8 {
    // SAFETY: this thread keeps the GIL, without which Python does not use the environment, and the
    // package calls this only at the start of a process, before opdock has any thread.
    unsafe { opdock_cli::main(arguments) }
}
