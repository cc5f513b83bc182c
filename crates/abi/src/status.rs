//! How a function says that it failed, and why.

use core::ffi::c_void;

use crate::OpdockStr;

/// The result of a fallible function. A reader treats a code that it does not know as `FAILED`.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OpdockStatus(pub i32);

impl OpdockStatus {
    /// Success.
    pub const OK: OpdockStatus = OpdockStatus(0);
    /// A failure that no other code describes.
    pub const FAILED: OpdockStatus = OpdockStatus(1);
    /// The plugin caught a panic or an exception of its own.
    pub const PANICKED: OpdockStatus = OpdockStatus(2);
    /// The caller's input is wrong.
    pub const INVALID_ARGUMENT: OpdockStatus = OpdockStatus(3);
    /// The request is valid, but this implementation cannot serve it.
    pub const UNSUPPORTED: OpdockStatus = OpdockStatus(4);
    /// The named thing does not exist.
    pub const NOT_FOUND: OpdockStatus = OpdockStatus(5);
    /// An allocation failed.
    pub const OUT_OF_MEMORY: OpdockStatus = OpdockStatus(6);
    /// A driver or library that the plugin needs is absent.
    pub const NOT_INSTALLED: OpdockStatus = OpdockStatus(7);
    /// The driver is a stub for linking, and cannot run anything.
    pub const STUB: OpdockStatus = OpdockStatus(8);
    /// The driver or library is older than the plugin needs.
    pub const TOO_OLD: OpdockStatus = OpdockStatus(9);
    /// The driver works and has no devices.
    pub const NO_DEVICES: OpdockStatus = OpdockStatus(10);
    /// An environment variable hides every device.
    pub const HIDDEN: OpdockStatus = OpdockStatus(11);
    /// The state belongs to the process that this one was forked from.
    pub const FORKED: OpdockStatus = OpdockStatus(12);
    /// The thing to create exists.
    pub const ALREADY_EXISTS: OpdockStatus = OpdockStatus(13);
    /// Access was refused.
    pub const PERMISSION_DENIED: OpdockStatus = OpdockStatus(14);
    /// A deadline passed.
    pub const TIMED_OUT: OpdockStatus = OpdockStatus(15);
    /// Stored data is damaged, or is not what it should be.
    pub const INVALID_DATA: OpdockStatus = OpdockStatus(16);
    /// A file was wanted, and the name is a folder's.
    pub const IS_A_FOLDER: OpdockStatus = OpdockStatus(17);
    /// A folder was wanted, and the name is a file's.
    pub const NOT_A_FOLDER: OpdockStatus = OpdockStatus(18);
    /// The version of a file that was being read has been replaced or deleted.
    pub const CHANGED: OpdockStatus = OpdockStatus(19);
    /// No connection to a server could be made.
    pub const UNREACHABLE: OpdockStatus = OpdockStatus(20);
    /// A connection ended before its transfer did.
    pub const DISCONNECTED: OpdockStatus = OpdockStatus(21);
    /// The storage has no room left.
    pub const STORAGE_FULL: OpdockStatus = OpdockStatus(22);
    /// A rename would have to move a file between two stores, such as buckets.
    pub const CROSSES_STORES: OpdockStatus = OpdockStatus(23);
}

/// Receives text, such as an error message. The caller owns it, and it is valid until the function
/// that received it returns. One thread at a time may write.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockSink {
    /// Passed to `write`.
    pub context: *mut c_void,
    /// Appends a copy of `text`. When it is null, the caller does not want the text.
    pub write: Option<unsafe extern "C" fn(context: *mut c_void, text: OpdockStr)>,
}

impl OpdockSink {
    /// A sink that discards what it is given.
    pub const fn discard() -> Self {
        Self {
            context: core::ptr::null_mut(),
            write: None,
        }
    }

    /// A sink that appends to `bytes`, such as a `Vec<u8>`, and drops what goes beyond 1 MiB.
    /// `bytes` must not move or be used until the function that receives the sink returns.
    #[inline(always)]
    pub fn appending_to<V: for<'a> Extend<&'a u8> + AsRef<[u8]>>(bytes: &mut V) -> Self {
        unsafe extern "C" fn write<V: for<'a> Extend<&'a u8> + AsRef<[u8]>>(
            context: *mut c_void,
            text: OpdockStr,
        ) {
            // SAFETY: `context` is the `V` that was lent, and the writer lends `text` for this call.
            let (bytes, text) = unsafe { (&mut *context.cast::<V>(), text.as_bytes()) };
            let room = (1usize << 20).saturating_sub(bytes.as_ref().len());
            bytes.extend(&text[..text.len().min(room)]);
        }
        Self {
            context: core::ptr::from_mut(bytes).cast(),
            write: Some(write::<V>),
        }
    }

    /// Appends `text`.
    ///
    /// # Safety
    ///
    /// The function that received this sink has not returned, and no other thread is writing to it.
    pub unsafe fn append(&self, text: &str) {
        if let Some(write) = self.write {
            // SAFETY: the sink is live, and `text` outlives the call.
            unsafe { write(self.context, OpdockStr::new(text)) }
        }
    }
}
