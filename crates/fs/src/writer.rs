//! Writing a file that appears whole, or not at all.

use std::fmt;
use std::io::{self, Write};

use opdock_once::fork;

use crate::{Cause, Error, Location, Operation, WriteFile};

/// Smaller writes are gathered to this size.
const BUFFER_BYTES: usize = 64 << 10;

/// A file that nobody sees until [`commit`](Self::commit). Dropping it discards what was written.
///
/// It is buffered. The child of a `fork` can neither write, commit nor discard its parent's file.
#[must_use = "the file is discarded unless this is committed"]
pub struct Writer {
    location: Location,
    /// `None` after a failure.
    file: Option<Box<dyn WriteFile>>,
    buffer: Vec<u8>,
    generation: u64,
}

impl Writer {
    pub(crate) fn new(location: Location, file: Box<dyn WriteFile>) -> Self {
        Self {
            location,
            file: Some(file),
            buffer: Vec::new(),
            generation: fork::generation(),
        }
    }

    /// Where the file will be.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Appends all of `bytes`. After an error the file cannot be committed.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if self.buffer.len() + bytes.len() >= BUFFER_BYTES {
            self.drain()?;
        }
        if bytes.len() >= BUFFER_BYTES {
            return self.send(bytes);
        }
        self.file = Some(self.take()?);
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Makes the whole file visible at once, in place of any other of its name.
    pub fn commit(mut self) -> Result<(), Error> {
        self.drain()?;
        self.take()?
            .commit()
            .map_err(|error| Error::io(Operation::Write, &self.location, error))
    }

    fn drain(&mut self) -> Result<(), Error> {
        let mut buffer = std::mem::take(&mut self.buffer);
        self.send(&buffer)?;
        buffer.clear();
        self.buffer = buffer;
        Ok(())
    }

    // The file is put back only on success, so an error or a panic discards it.
    fn send(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let mut file = self.take()?;
        if !bytes.is_empty() {
            file.write(bytes)
                .map_err(|error| Error::io(Operation::Write, &self.location, error))?;
        }
        self.file = Some(file);
        Ok(())
    }

    fn take(&mut self) -> Result<Box<dyn WriteFile>, Error> {
        let error = |cause| Error::new(Operation::Write, &self.location, cause);
        if self.generation != fork::generation() {
            return Err(error(Cause::Forked));
        }
        self.file.take().ok_or_else(|| error(Cause::Incomplete))
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)?;
        Ok(bytes.len())
    }

    /// Passes the buffer to the filesystem. The file stays invisible.
    fn flush(&mut self) -> io::Result<()> {
        Ok(self.drain()?)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.generation != fork::generation() {
            std::mem::forget(self.file.take());
        }
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("location", &self.location)
            .finish_non_exhaustive()
    }
}
