//! Writing a file that appears whole, or not at all.

use std::fmt;
use std::io::{self, Write};
use std::marker::PhantomData;

use crate::drafts::Slot;
use crate::{Cause, Error, Location, Operation, WriteFile};

/// Smaller writes are gathered to this size.
const BUFFER_BYTES: usize = 64 << 10;

/// Larger writes are split to this size, so that [`abandon_writes`](crate::abandon_writes) need not wait long.
const PIECE_BYTES: usize = 8 << 20;

/// A file that nobody sees until [`commit`](Self::commit). Dropping it discards what was written.
///
/// It is buffered. The child of a `fork` can neither write, commit nor discard its parent's file.
#[must_use = "the file is discarded unless this is committed"]
pub struct Writer {
    location: Location,
    /// It is empty after a failure.
    slot: Slot,
    buffer: Vec<u8>,
    /// A writer has the auto traits of the file in its slot.
    file: PhantomData<Box<dyn WriteFile>>,
}

impl Writer {
    pub(crate) fn start(
        location: Location,
        create: impl FnOnce(&Location) -> Result<Box<dyn WriteFile>, Error>,
    ) -> Result<Self, Error> {
        let slot =
            Slot::reserve().map_err(|cause| Error::new(Operation::Write, &location, cause))?;
        slot.put(create(&location)?);
        Ok(Self {
            location,
            slot,
            buffer: Vec::new(),
            file: PhantomData,
        })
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
        self.with(|_| Ok(()))?;
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// Makes the whole file visible at once, in place of any other of its name.
    pub fn commit(mut self) -> Result<(), Error> {
        self.drain()?;
        (self.slot.take().map_err(|cause| self.error(cause))?)
            .commit()
            .map_err(|error| Error::io(Operation::Write, &self.location, error))
    }

    /// Ends the writing, short of making the file visible. A full local disk then shows before any
    /// of several files is committed. A plugin's filesystem may store the file only at the commit.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.drain()?;
        self.with(|file| file.sync())
    }

    fn drain(&mut self) -> Result<(), Error> {
        let mut buffer = std::mem::take(&mut self.buffer);
        self.send(&buffer)?;
        buffer.clear();
        self.buffer = buffer;
        Ok(())
    }

    fn send(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if bytes.is_empty() {
            return self.with(|_| Ok(()));
        }
        (bytes.chunks(PIECE_BYTES)).try_for_each(|piece| self.with(|file| file.write(piece)))
    }

    // The file is put back only on success, so an error or a panic discards it.
    fn with(&self, call: impl FnOnce(&mut dyn WriteFile) -> io::Result<()>) -> Result<(), Error> {
        let mut file = self.slot.take().map_err(|cause| self.error(cause))?;
        if let Err(error) = call(&mut *file) {
            drop(file);
            self.slot.vacate();
            return Err(Error::io(Operation::Write, &self.location, error));
        }
        self.slot.put(file);
        Ok(())
    }

    fn error(&self, cause: Cause) -> Error {
        Error::new(Operation::Write, &self.location, cause)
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

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("location", &self.location)
            .finish_non_exhaustive()
    }
}
