//! What this process has loaded through this crate.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use opdock_once::fork::Mutex;

use super::LoadFlags;
use crate::diagnose::Warning;
use crate::format::Stamp;
use crate::resolve::system;

struct History {
    /// The state of each file when it was loaded, and its build ID.
    stamps: BTreeMap<OsString, (Stamp, Option<BuildId>)>,
    /// The libraries with global visibility, in order.
    globals: Vec<PathBuf>,
}

static HISTORY: Mutex<History> = Mutex::new(History {
    stamps: BTreeMap::new(),
    globals: Vec::new(),
});

/// The state of the file when this path was loaded, if it was.
pub(crate) fn stamp(path: &Path) -> Option<Stamp> {
    Some(HISTORY.lock().stamps.get(path.as_os_str())?.0.clone())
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
    // A host discovers its plugins before it loads any, and then need not look at each file.
    if HISTORY.lock().stamps.is_empty() {
        return None;
    }
    let now = Stamp::of(path)?;
    let mut stale = Vec::new();
    for (loaded_as, (stamp, build)) in &HISTORY.lock().stamps {
        if *stamp != now && (loaded_as == path.as_os_str() || stamp.id == now.id) {
            stale.push((PathBuf::from(loaded_as), stamp.clone(), *build));
        }
    }
    // Touching a file, or installing the same build again, leaves its code as it was.
    stale.retain(|(loaded_as, stamp, build)| {
        let is_same_build = stamp.size == now.size && build.is_some() && *build == build_id(path);
        !is_same_build && system::is_still_loaded(loaded_as)
    });
    change_since(path, &stale.first()?.1)
}

pub(crate) fn record(path: &Path, stamp: Stamp, flags: LoadFlags) {
    let is_new = self::stamp(path).as_ref() != Some(&stamp);
    let entry = is_new.then(|| (path.into(), (stamp, build_id(path))));
    let mut history = HISTORY.lock();
    history.stamps.extend(entry);
    if flags.contains(LoadFlags::GLOBAL) && !history.globals.iter().any(|global| global == path) {
        history.globals.push(path.to_owned());
    }
}

type BuildId = [u8; 16];

/// The start of the hash that a linker puts in an ELF file's first page, in a note of type 3 from "GNU".
fn build_id(path: &Path) -> Option<BuildId> {
    let mut page = [0; 4096];
    let len = File::open(path).ok()?.read(&mut page).ok()?;
    let note = [3u32.to_ne_bytes(), *b"GNU\0"].concat();
    let at = page[..len].windows(8).position(|bytes| bytes == note)?;
    page[at + 8..len].first_chunk().copied()
}

pub(crate) fn globals() -> Vec<PathBuf> {
    HISTORY.lock().globals.clone()
}
