//! Opening what the user names as an input. Every read of one starts here.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Cursor, Read, Seek};

use anyhow::{Result, bail, ensure};

/// A pipe is held in memory whole, so one that never ends must be cut off.
const MAX_PIPE_BYTES: u64 = 1 << 30;

pub trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

/// Opens a file or a pipe. The caller adds the location to any error.
pub fn open(location: &OsStr) -> Result<Box<dyn Source>> {
    let file = File::open(location)?;
    let kind = file.metadata()?.file_type();
    if kind.is_file() {
        return Ok(Box::new(file));
    }
    if kind.is_dir() {
        bail!("it is a folder");
    }
    #[cfg(unix)]
    {
        use std::os::unix::fs::FileTypeExt;
        ensure!(kind.is_fifo(), "it is a device, not a file or a pipe");
    }
    let mut bytes = Vec::new();
    file.take(MAX_PIPE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_PIPE_BYTES,
        "the pipe holds more than {MAX_PIPE_BYTES} bytes; save it to a file first"
    );
    Ok(Box::new(Cursor::new(bytes)))
}
