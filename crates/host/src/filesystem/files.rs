//! A plugin's readers and writers.

use std::ffi::c_void;
use std::io;
use std::sync::Arc;

use opdock_fs::{ReadFile, WriteFile};
use opdock_once::fork;

use super::answers::call;
use super::{Started, offered};

type Close = Option<unsafe extern "C" fn(*mut c_void)>;

/// An open reader or writer, which is closed once, by the process that opened it.
pub(super) struct Handle {
    started: Arc<Started>,
    raw: *mut c_void,
    close: Close,
    generation: u64,
}

// SAFETY: the ABI lets any one thread at a time use a reader or a writer.
unsafe impl Send for Handle {}

impl Handle {
    /// # Safety
    ///
    /// `raw` must be a new reader or writer of `started`, and `close` the table's function for it.
    pub(super) unsafe fn new(started: Arc<Started>, raw: *mut c_void, close: Close) -> Self {
        Self {
            started,
            raw,
            close,
            generation: fork::generation(),
        }
    }

    fn get(&mut self) -> io::Result<*mut c_void> {
        if self.generation != fork::generation() {
            return Err(io::Error::other(
                "it was opened by the process that this one was forked from\nhelp: open it again",
            ));
        }
        Ok(self.raw)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let (Ok(raw), Some(close)) = (self.get(), self.close) {
            // SAFETY: `close` is the function for this handle, as `new` requires, and this is its
            // last use.
            unsafe { close(raw) }
        }
    }
}

pub(super) struct Reader(pub(super) Handle);

impl ReadFile for Reader {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let (reader, read) = (self.0.get()?, offered(self.0.started.table.read)?);
        let mut count = 0;
        // SAFETY: the reader is open and ours alone. Only an `opdock_fs::Reader` can call this, and
        // it asks for a range that is inside the file and not empty.
        call(|error| unsafe {
            read(
                reader,
                offset,
                buffer.as_mut_ptr().cast(),
                buffer.len(),
                &mut count,
                error,
            )
        })?;
        Ok(count)
    }
}

pub(super) struct Writer(pub(super) Handle);

impl WriteFile for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (writer, write) = (self.0.get()?, offered(self.0.started.table.write)?);
        // SAFETY: the writer is open and ours alone. Only an `opdock_fs::Writer` can call this, and
        // it passes some bytes and stops at the first failure.
        call(|error| unsafe { write(writer, bytes.as_ptr().cast(), bytes.len(), error) })
    }

    fn commit(mut self: Box<Self>) -> io::Result<()> {
        let (writer, commit) = (self.0.get()?, offered(self.0.started.table.commit)?);
        // SAFETY: the writer is open and ours alone, and is closed next.
        call(|error| unsafe { commit(writer, error) })
    }
}
