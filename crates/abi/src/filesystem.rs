//! Filesystems: the files of one URI scheme.

use core::ffi::{c_char, c_void};

use crate::{OpdockInit, OpdockSink, OpdockStatus, OpdockStr};

/// A bit of `OpdockFileInfo.flags`: it is a folder, or a prefix that some names share.
pub const OPDOCK_FILE_FOLDER: u64 = 1;

/// The filesystem of one URI scheme: an entry of `OpdockPlugin.filesystems`.
///
/// Only `open` and `read` are required, and `create` needs `write` and `commit`. The host reports
/// an operation whose function is null as unsupported.
///
/// A `uri` is whole, with its scheme in lower case, and may hold secrets that must stay out of
/// messages. The host adds the URI and the operation to each message. A missing file or folder is
/// `NOT_FOUND`.
///
/// Any thread may call any function, at the same time as others, but one thread at a time uses a
/// reader or a writer. A forked child never uses or closes its parent's readers and writers. It
/// may use its parent's `filesystem`, whose functions return `FORKED` if that cannot work.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockFileSystem {
    /// `sizeof(OpdockFileSystem)`.
    pub size: usize,
    /// The scheme, as in the manifest.
    pub scheme: *const c_char,
    /// Passed to `start`. Without `start`, the other functions get it as `filesystem`.
    pub data: *const c_void,
    /// Stores what the other functions get as `filesystem`. Each host calls it on the scheme's first
    /// use, and again after a failure. `init` is what that host gave to the plugin's `init`, so two
    /// hosts in one process can have different credentials.
    pub start: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            init: *const OpdockInit,
            filesystem: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Ends one `start`, after its readers and writers are closed. It may never be called.
    pub stop: Option<unsafe extern "C" fn(filesystem: *mut c_void)>,
    /// Opens the present version of a file, and passes that version's description to `found`. What
    /// it stores in `*reader` is passed to `read` and `close_reader`.
    pub open: Option<
        unsafe extern "C" fn(
            filesystem: *mut c_void,
            uri: OpdockStr,
            found: OpdockFileList,
            reader: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Reads from 1 to `size` bytes at `offset` into initialised memory, and stores how many. The
    /// range is not empty and is inside the file. Returns `CHANGED` if the version is gone.
    pub read: Option<
        unsafe extern "C" fn(
            reader: *mut c_void,
            offset: u64,
            to: *mut c_void,
            size: usize,
            count: *mut usize,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Frees a reader.
    pub close_reader: Option<unsafe extern "C" fn(reader: *mut c_void)>,
    /// Passes the description of a file or a folder to `found`. Without it, the host uses `open`.
    pub stat: Option<
        unsafe extern "C" fn(
            filesystem: *mut c_void,
            uri: OpdockStr,
            found: OpdockFileList,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Passes some of what is directly inside a folder to `found`. If more follows, it writes UTF-8
    /// text to `next`, which the host passes back as `token`. The first page's token is empty.
    pub list: Option<
        unsafe extern "C" fn(
            filesystem: *mut c_void,
            uri: OpdockStr,
            token: OpdockStr,
            found: OpdockFileList,
            next: OpdockSink,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Starts a file that nobody sees yet, creating its folders if need be. What it stores in
    /// `*writer` is passed to `write`, `commit` and `close_writer`.
    pub create: Option<
        unsafe extern "C" fn(
            filesystem: *mut c_void,
            uri: OpdockStr,
            writer: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Appends all `size` bytes, which is not zero. After a failure the writer is only closed.
    pub write: Option<
        unsafe extern "C" fn(
            writer: *mut c_void,
            from: *const c_void,
            size: usize,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Makes the whole file visible at once, in place of any other of its name. Whether or not it
    /// succeeds, the writer is then only closed.
    pub commit:
        Option<unsafe extern "C" fn(writer: *mut c_void, error: OpdockSink) -> OpdockStatus>,
    /// Frees a writer, and discards what it has not committed.
    pub close_writer: Option<unsafe extern "C" fn(writer: *mut c_void)>,
    /// Deletes a file.
    pub remove: Option<
        unsafe extern "C" fn(
            filesystem: *mut c_void,
            uri: OpdockStr,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Moves a file within this scheme, replacing any at `to` and creating its folders if need be.
    pub rename: Option<
        unsafe extern "C" fn(
            filesystem: *mut c_void,
            from: OpdockStr,
            to: OpdockStr,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
}

/// Receives descriptions of files. It is valid until the function that received it returns, for
/// one thread at a time.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockFileList {
    /// Passed to `add`.
    pub context: *mut c_void,
    /// Appends a copy of `info`. The host always sets it.
    pub add: Option<unsafe extern "C" fn(context: *mut c_void, info: *const OpdockFileInfo)>,
}

/// A file or a folder. Leave empty or zero what is not known, but a file's `length` must be right.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockFileInfo {
    /// `sizeof(OpdockFileInfo)`.
    pub size: usize,
    /// In a listing: its name inside the folder, with no `/` and no percent-encoding.
    pub name: OpdockStr,
    /// Bits such as `OPDOCK_FILE_FOLDER`.
    pub flags: u64,
    /// A file's size in bytes.
    pub length: u64,
    /// The time of the last change, in nanoseconds since 1970 began in UTC.
    pub modified: u64,
    /// A tag that changes whenever the content does, such as an ETag.
    pub version: OpdockStr,
}

growable!(OpdockFileSystem, OpdockFileInfo);
