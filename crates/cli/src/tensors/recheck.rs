//! Notices a file that another program writes through a memory map, which need not change its time.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use crc32fast::Hasher;
use opdock::fs::Location;

use crate::location::Source;

/// A system writes a changed page to disk within about half this time. The next store to it then
/// changes the file's time, so a file that is older than this is not being written.
const RECENT: Duration = Duration::from_secs(60);

/// Runs `read`. If the file has changed lately, it then reads the same bytes again and compares.
pub fn read<T>(
    source: &mut dyn Source,
    file: &Location,
    read: impl FnOnce(&mut dyn Source) -> Result<T>,
) -> Result<T> {
    let modified = file
        .as_path()
        .and_then(|path| path.metadata().ok()?.modified().ok());
    if modified.is_none_or(|time| time.elapsed().is_ok_and(|age| age > RECENT)) {
        return read(source);
    }
    let mut first = Noted::new(source);
    let value = read(&mut first)?;
    let (mut second, mut buffer) = (Noted::new(first.source), vec![0; 1 << 20]);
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

    use super::*;

    #[test]
    fn a_change_that_nothing_else_notices_is_an_error() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let (mut source, location) = (file.reopen().unwrap(), Location::path(file.path()));
        file.write_all(b"old").unwrap();
        let all = |source: &mut dyn Source| Ok(source.rewind().and(io::read_to_string(source))?);
        assert_eq!(read(&mut source, &location, all).unwrap(), "old");
        let changed = read(&mut source, &location, |source| {
            all(source).inspect(|_| std::fs::write(file.path(), "new").unwrap())
        });
        assert!(changed.unwrap_err().to_string().contains("changed"));
    }
}
