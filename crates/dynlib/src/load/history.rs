//! What this process has loaded through this crate.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use opdock_once::fork::Mutex;

use super::LoadFlags;
use crate::format::Stamp;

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

/// The state of the file when this path was loaded, if it was.
pub(crate) fn stamp(path: &Path) -> Option<Stamp> {
    HISTORY.lock().stamps.get(path.as_os_str()).cloned()
}

pub(crate) fn record(path: &Path, stamp: Stamp, flags: LoadFlags) {
    let mut history = HISTORY.lock();
    history.stamps.insert(path.into(), stamp);
    if flags.contains(LoadFlags::GLOBAL) && !history.globals.iter().any(|global| global == path) {
        history.globals.push(path.to_owned());
    }
}

pub(crate) fn globals() -> Vec<PathBuf> {
    HISTORY.lock().globals.clone()
}
