//! Opening what the user names as an input. Every read of one starts here.

use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use opdock::fs::{FileSystems, Location};

use crate::problem::Problem;

/// A pipe is held in memory whole, so one that never ends must be cut off.
const MAX_PIPE_BYTES: u64 = 1 << 30;

pub trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

/// Opens a file, a pipe or a URI. The caller passes any error to [`cannot_read`].
pub fn open(files: &FileSystems, location: &Location) -> Result<Box<dyn Source>> {
    // A filesystem's reader notices a file that changes under it.
    let Some(path) = location.as_path().filter(|path| !path.is_file()) else {
        return Ok(Box::new(files.open(location)?));
    };
    let file = File::open(path)?;
    let kind = file.metadata()?.file_type();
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

/// Adds the location to an error, unless a filesystem is behind it and has done so.
pub fn cannot_read(location: &Location, error: anyhow::Error) -> anyhow::Error {
    let in_io = error
        .downcast_ref::<std::io::Error>()
        .and_then(|error| error.get_ref());
    match in_io.filter(|inner| inner.is::<opdock::fs::Error>()) {
        Some(inner) => Problem::of(inner).into(),
        None if error.is::<opdock::fs::Error>() => error,
        None => error.context(format!("cannot read {location}")),
    }
}

/// Reads the path of a library. Code is never fetched, so the only URI that it takes is `file://`.
pub fn library_path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().try_map(|text| {
        let path = Location::new(text).as_path().map(PathBuf::from);
        path.ok_or("libraries load from local files only; fetch it first with `opdock fs cp`")
    })
}

/// `text`, without the secrets of any URI in the process's arguments.
pub fn hide_secrets(mut text: String) -> String {
    for argument in crate::arguments() {
        let argument = argument.to_string_lossy();
        // A URI may follow a `NAME=` or a `NAME=@`.
        let starts = argument
            .match_indices(['=', '@'])
            .map(|(index, _)| index + 1);
        let tail = std::iter::once(0)
            .chain(starts)
            .map(|start| &argument[start..])
            .find(|tail| Location::new(tail).uri().is_some());
        if let Some(uri) = tail {
            text = text.replace(uri, &Location::new(uri).to_string());
        }
    }
    text
}
