//! What this process has loaded through this crate.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use opdock_once::fork::Mutex;

use super::LoadFlags;
use crate::diagnose::Warning;
use crate::format::Stamp;
use crate::resolve::system;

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

/// The warning for a file that is no longer in the state in which it was loaded.
pub(super) fn change_since(path: &Path, loaded: &Stamp) -> Option<Warning> {
    let now = Stamp::of(path);
    (now.as_ref() != Some(loaded)).then(|| Warning::ChangedOnDisk {
        path: path.to_owned(),
        in_place: now.is_some_and(|now| now.id == loaded.id),
    })
}

/// The loader reuses a library that has the same path, or else the same file by another path.
pub(super) fn change_since_load(path: &Path) -> Option<Warning> {
    let now = Stamp::of(path)?;
    let mut stale = Vec::new();
    for (loaded_as, stamp) in &HISTORY.lock().stamps {
        if *stamp != now && (loaded_as == path.as_os_str() || stamp.id == now.id) {
            stale.push((PathBuf::from(loaded_as), stamp.clone()));
        }
    }
    stale.retain(|(loaded_as, _)| system::is_still_loaded(loaded_as));
    change_since(path, &stale.first()?.1)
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
