//! What this process has loaded through this crate.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, TryLockError};

use crate::LoadFlags;
use crate::file_id::Stamp;

struct History {
    /// The state of each file when it was loaded.
    stamps: BTreeMap<OsString, Stamp>,
    /// The libraries with global visibility, in order.
    globals: Vec<PathBuf>,
}

static HISTORY: Mutex<History> = Mutex::new(History {
    stamps: BTreeMap::new(),
    globals: Vec::new(),
});

/// Gives up rather than wait for ever: a forked child may have inherited the lock held.
fn with<T>(action: impl FnOnce(&mut History) -> T) -> Option<T> {
    for _ in 0..100_000 {
        match HISTORY.try_lock() {
            Ok(mut history) => return Some(action(&mut history)),
            Err(TryLockError::Poisoned(history)) => return Some(action(&mut history.into_inner())),
            Err(TryLockError::WouldBlock) => std::thread::yield_now(),
        }
    }
    None
}

/// The state of the file when this path was loaded, if it was.
pub(crate) fn stamp(path: &Path) -> Option<Stamp> {
    with(|history| history.stamps.get(path.as_os_str()).cloned())?
}

pub(crate) fn record(path: &Path, stamp: Stamp, flags: LoadFlags) {
    with(|history| {
        history.stamps.insert(path.into(), stamp);
        if flags.contains(LoadFlags::GLOBAL) && !history.globals.iter().any(|global| global == path)
        {
            history.globals.push(path.to_owned());
        }
    });
}

pub(crate) fn globals() -> Vec<PathBuf> {
    with(|history| history.globals.clone()).unwrap_or_default()
}
