//! Keeps stdout for results, whatever plugins and the libraries under them print.
#![allow(unsafe_code, reason = "`std` cannot redirect a descriptor")]

use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;

static RESULTS: OnceLock<File> = OnceLock::new();

/// Takes a duplicate of stdout for [`stdout`], and points descriptor 1 at stderr.
pub fn reserve() {
    if let Some(duplicate) = duplicate() {
        RESULTS.get_or_init(|| duplicate);
        // SAFETY: `dup2` touches no memory, and descriptor 1 stays open.
        unsafe { libc::dup2(2, 1) };
    }
}

/// The stdout that the process was given.
pub fn stdout() -> Box<dyn Write> {
    match RESULTS.get() {
        Some(file) => Box::new(file),
        None => Box::new(io::stdout()),
    }
}

#[cfg(unix)]
fn duplicate() -> Option<File> {
    use std::os::fd::AsFd;
    io::stdout()
        .as_fd()
        .try_clone_to_owned()
        .map(File::from)
        .ok()
}

#[cfg(windows)]
fn duplicate() -> Option<File> {
    use std::io::IsTerminal;
    use std::os::windows::io::AsHandle;
    // Only `io::Stdout` writes Unicode to a console.
    let stdout = Some(io::stdout()).filter(|stdout| !stdout.is_terminal())?;
    stdout.as_handle().try_clone_to_owned().map(File::from).ok()
}
