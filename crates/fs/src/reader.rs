//! Reading one version of a file.

use std::fmt;
use std::io::{self, BufRead, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::{Cause, Error, Location, Metadata, Operation, ReadFile};

/// Smaller reads through [`Read`] are served from a buffer of this size.
const BUFFER_BYTES: usize = 64 << 10;

/// A range is read in steps of this size, so that a server's false size commits little memory.
const STEP_BYTES: usize = 64 << 20;

/// One version of a file, read by range or through [`Read`] and [`Seek`].
///
/// It is buffered, and a seek costs nothing until the next read.
pub struct Reader {
    location: Location,
    metadata: Metadata,
    file: Box<dyn ReadFile>,
    position: u64,
    buffer: Vec<u8>,
    /// The part of the file that is at the start of `buffer`.
    buffered: Range<u64>,
}

impl Reader {
    pub(crate) fn new(location: Location, file: Box<dyn ReadFile>, metadata: Metadata) -> Self {
        Self {
            location,
            metadata,
            file,
            position: 0,
            buffer: Vec::new(),
            buffered: 0..0,
        }
    }

    /// Where the file is.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The version that is being read.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Fills `buffer` from `offset`, and returns the count, which is short only at the file's end.
    /// It neither uses nor moves the position.
    pub fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut done = 0;
        loop {
            match self.read_some(offset + done as u64, &mut buffer[done..])? {
                0 => return Ok(done),
                count => done += count,
            }
        }
    }

    /// The part of `range` that is inside the file. It neither uses nor moves the position.
    pub fn read_range(&mut self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let size = range
            .end
            .min(self.metadata.size())
            .saturating_sub(range.start);
        let mut bytes = Vec::new();
        let len = usize::try_from(size)
            .ok()
            .filter(|&len| bytes.try_reserve_exact(len).is_ok())
            .ok_or_else(|| self.error(Cause::TooLarge { size }))?;
        while bytes.len() < len {
            let done = bytes.len();
            bytes.resize(done + STEP_BYTES.min(len - done), 0);
            self.read_at(range.start + done as u64, &mut bytes[done..])?;
        }
        Ok(bytes)
    }

    /// One read of the filesystem. It gives 0 only for an empty buffer or at the file's end.
    pub(crate) fn read_some(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize, Error> {
        let size = self.metadata.size();
        let wanted = size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        loop {
            return match self.file.read_at(offset, &mut buffer[..wanted]) {
                Ok(0) => Err(self.error(Cause::Truncated { size, end: offset })),
                Ok(count) if count > wanted => Err(self.error(Cause::Faulty {
                    fault: format!("read {count} bytes when asked for {wanted}"),
                })),
                Ok(count) => Ok(count),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => Err(Error::io(Operation::Read, &self.location, error)),
            };
        }
    }

    fn error(&self, cause: Cause) -> Error {
        Error::new(Operation::Read, &self.location, cause)
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_direct = buffer.is_empty()
            || buffer.len() >= BUFFER_BYTES && !self.buffered.contains(&self.position);
        let count = if is_direct {
            self.read_some(self.position, buffer)?
        } else {
            self.fill_buf()?.read(buffer)?
        };
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position >= self.metadata.size() {
            return Ok(&[]);
        }
        if !self.buffered.contains(&self.position) {
            self.buffered = 0..0;
            let mut buffer = std::mem::take(&mut self.buffer);
            buffer.resize(BUFFER_BYTES, 0);
            let count = self.read_at(self.position, &mut buffer)?;
            self.buffer = buffer;
            self.buffered = self.position..self.position + count as u64;
        }
        let index = |offset: u64| (offset - self.buffered.start) as usize;
        Ok(&self.buffer[index(self.position)..index(self.buffered.end)])
    }

    fn consume(&mut self, count: usize) {
        self.position = self.position.saturating_add(count as u64);
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.metadata.size().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or_else(|| {
            let message = format!(
                "cannot seek in {}: the position is negative or too large",
                self.location
            );
            io::Error::new(ErrorKind::InvalidInput, message)
        })?;
        Ok(self.position)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("location", &self.location)
            .field("metadata", &self.metadata)
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
