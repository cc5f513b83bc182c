//! What a plugin's filesystem says: statuses, and descriptions of files.

use std::ffi::c_void;
use std::io::{self, ErrorKind};
use std::time::{Duration, UNIX_EPOCH};

use opdock_abi::{
    OPDOCK_FILE_FOLDER, OpdockFileInfo, OpdockFileList, OpdockSink, OpdockStatus as Status,
    read_sized,
};
use opdock_fs::{Entry, Metadata};

use crate::failure::ask;

/// Calls a fallible function. The error holds the [`Failure`](crate::Failure), if it has a message.
pub(super) fn call(function: impl FnOnce(OpdockSink) -> Status) -> io::Result<()> {
    ask(function).map_err(|failure| match kind(failure.status()) {
        kind if kind != ErrorKind::Other && failure.message().trim().is_empty() => kind.into(),
        kind => io::Error::new(kind, failure),
    })
}

fn kind(status: Status) -> ErrorKind {
    match status {
        Status::INVALID_ARGUMENT => ErrorKind::InvalidInput,
        Status::UNSUPPORTED => ErrorKind::Unsupported,
        Status::NOT_FOUND => ErrorKind::NotFound,
        Status::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        Status::ALREADY_EXISTS => ErrorKind::AlreadyExists,
        Status::PERMISSION_DENIED => ErrorKind::PermissionDenied,
        Status::TIMED_OUT => ErrorKind::TimedOut,
        Status::INVALID_DATA => ErrorKind::InvalidData,
        Status::IS_A_FOLDER => ErrorKind::IsADirectory,
        Status::NOT_A_FOLDER => ErrorKind::NotADirectory,
        Status::CHANGED => ErrorKind::StaleNetworkFileHandle,
        Status::UNREACHABLE => ErrorKind::NotConnected,
        Status::DISCONNECTED => ErrorKind::ConnectionAborted,
        Status::STORAGE_FULL => ErrorKind::StorageFull,
        Status::CROSSES_STORES => ErrorKind::CrossesDevices,
        _ => ErrorKind::Other,
    }
}

pub(super) fn faulty(fault: &str) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        format!("its plugin {fault}\nhelp: this is a bug in the plugin"),
    )
}

/// The descriptions that one call passed to its `found`.
#[derive(Default)]
pub(super) struct Found {
    entries: Vec<Entry>,
    fault: Option<&'static str>,
}

impl Found {
    /// `self` must not move or be used until the plugin returns.
    pub(super) fn list(&mut self) -> OpdockFileList {
        unsafe extern "C" fn add(context: *mut c_void, info: *const OpdockFileInfo) {
            // SAFETY: `context` is the `Found` that was lent, and the plugin lends `info`.
            let (found, entry) = unsafe { (&mut *context.cast::<Found>(), entry(info)) };
            match entry {
                Ok(entry) => found.entries.push(entry),
                Err(fault) => found.fault = Some(fault),
            }
        }
        OpdockFileList {
            context: std::ptr::from_mut(self).cast(),
            add: Some(add),
        }
    }

    pub(super) fn all(self) -> io::Result<Vec<Entry>> {
        self.fault
            .map_or(Ok(self.entries), |fault| Err(faulty(fault)))
    }

    pub(super) fn one(self) -> io::Result<Metadata> {
        match &self.all()?[..] {
            [entry] => Ok(entry.metadata().clone()),
            _ => Err(faulty("did not pass exactly one description to `found`")),
        }
    }
}

/// # Safety
///
/// `info` must be null, or point to an `OpdockFileInfo` that is valid, with its texts, for this
/// call.
unsafe fn entry(info: *const OpdockFileInfo) -> Result<Entry, &'static str> {
    if info.is_null() {
        return Err("passed null to `found`");
    }
    // SAFETY: `info` is not null, so the caller guarantees it and its texts.
    let (info, name, version) = unsafe {
        let info = read_sized(info);
        (info, info.name.as_bytes(), info.version.as_bytes())
    };
    // A plugin that forgot to set `size` would otherwise report every file as empty.
    if info.size < std::mem::offset_of!(OpdockFileInfo, modified) {
        return Err("did not set `size` in an OpdockFileInfo to its sizeof");
    }
    let text =
        |bytes| str::from_utf8(bytes).map_err(|_| "described a file in text that is not UTF-8");
    let mut metadata = if info.flags & OPDOCK_FILE_FOLDER != 0 {
        Metadata::folder()
    } else {
        Metadata::file(info.length)
    };
    if info.modified != 0 {
        metadata = metadata.with_modified(UNIX_EPOCH + Duration::from_nanos(info.modified));
    }
    if !version.is_empty() {
        metadata = metadata.with_version(text(version)?);
    }
    Ok(Entry::new(text(name)?, metadata))
}
