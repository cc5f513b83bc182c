//! Notices a file that another program writes through a memory map, which need not change its time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use anyhow::{Result, ensure};
use crc32fast::Hasher;
use opdock::fs::Location;

use crate::location::Source;

/// Runs `read`. If the file is a local one, it then reads the same bytes again and compares.
pub fn read<T>(
    source: &mut dyn Source,
    file: &Location,
    read: impl FnOnce(&mut dyn Source) -> Result<T>,
) -> Result<T> {
    let Some(path) = file.as_path().filter(|path| path.is_file()) else {
        return read(source);
    };
    // `source` would answer a second read from its buffer.
    let mut unbuffered = File::open(path)?;
    let mut first = Noted::new(source);
    let value = read(&mut first)?;
    let (mut second, mut buffer) = (Noted::new(&mut unbuffered), vec![0; 1 << 20]);
    for range in first.ranges {
        second.seek(SeekFrom::Start(range.start))?;
        let mut part = (&mut second).take(range.end - range.start);
        while part.read(&mut buffer)? > 0 {}
    }
    ensure!(
        first.sum.finalize() == second.sum.finalize(),
        "it changed while it was being read"
    );
    Ok(value)
}

/// A source that notes what is read from it.
struct Noted<'a> {
    source: &'a mut dyn Source,
    ranges: Vec<Range<u64>>,
    sum: Hasher,
}

impl<'a> Noted<'a> {
    fn new(source: &'a mut dyn Source) -> Self {
        let (ranges, sum) = (Vec::new(), Hasher::new());
        Self {
            source,
            ranges,
            sum,
        }
    }
}

impl Read for Noted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (start, count) = (self.source.stream_position()?, self.source.read(buffer)?);
        self.sum.update(&buffer[..count]);
        match self.ranges.last_mut() {
            Some(last) if last.end == start => last.end += count as u64,
            _ => self.ranges.push(start..start + count as u64),
        }
        Ok(count)
    }
}

impl Seek for Noted<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.source.seek(to)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::UNIX_EPOCH;

    use opdock::fs::FileSystems;

    use super::*;

    #[test]
    fn a_change_that_nothing_else_notices_is_an_error() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(b"old").unwrap();
        file.as_file().set_modified(UNIX_EPOCH).unwrap();
        let location = Location::path(file.path());
        let mut source = crate::location::open(&FileSystems::new(), &location).unwrap();
        let all = |source: &mut dyn Source| Ok(source.rewind().and(io::read_to_string(source))?);
        assert_eq!(read(&mut source, &location, all).unwrap(), "old");
        let changed = read(&mut source, &location, |source| {
            let text = all(source);
            std::fs::write(file.path(), "new").unwrap();
            file.as_file().set_modified(UNIX_EPOCH).unwrap();
            text
        });
        assert!(changed.unwrap_err().to_string().contains("changed"));
    }
}
