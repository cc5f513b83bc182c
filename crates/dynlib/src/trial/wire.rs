//! The messages between a trial's processes: a tag, a length and that many bytes.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use super::{Request, os};
use crate::load::LoadFlags;

/// Set in the environment of a trial program, so that one without the hook starts no trials.
pub(super) const MARKER: &str = "OPDOCK_IN_TRIAL";
/// The first argument of the trial program, in its two roles.
#[cfg(unix)]
pub(super) const SUPERVISOR: &str = "--opdock-trial";
pub(super) const WORKER: &str = "--opdock-trial-worker";
/// The first bytes that the caller hears. The number changes when a message that is always sent
/// does.
pub(super) const GREETING: &[u8; 15] = b"opdock trial 1\n";
/// The most bytes in one message.
pub(super) const LIMIT: usize = 16 << 20;

// From the caller to the supervisor.
#[cfg(unix)]
pub(super) const TIMEOUT: u8 = b'T';
// From the caller, by way of the supervisor, to the worker.
const PRELOAD: u8 = b'P';
const LIBRARY: u8 = b'L';
const TASK: u8 = b'N';
const PAYLOAD: u8 = b'B';
const DESTRUCTORS: u8 = b'D';
const SEARCH_DIR: u8 = b'F';
const END: u8 = b'.';
// From the worker, by way of the supervisor, to the caller.
pub(super) const STARTED: u8 = b's';
pub(super) const LOADED: u8 = b'l';
pub(super) const REFUSED: u8 = b'r';
pub(super) const PASSED: u8 = b'p';
pub(super) const FAILED: u8 = b'f';
pub(super) const UNKNOWN_TASK: u8 = b'u';
// From the supervisor to the caller. One of the last four ends the trial.
#[cfg(unix)]
pub(super) const WORKER_ID: u8 = b'w';
pub(super) const OUTPUT: u8 = b'o';
pub(super) const EXITED: u8 = b'x';
pub(super) const SIGNALLED: u8 = b'k';
pub(super) const TIMED_OUT: u8 = b't';
#[cfg(unix)]
pub(super) const BROKE: u8 = b'!';

/// The exit status of a worker that has no way left to send a message.
pub(super) const CUT_OFF: i32 = 213;

pub(super) type Message = (u8, Vec<u8>);

pub(super) fn write(to: &mut impl Write, tag: u8, body: &[u8]) -> io::Result<()> {
    if body.len() > LIMIT {
        return Err(io::Error::other(format!(
            "a message has {} bytes, above the limit of {LIMIT}",
            body.len()
        )));
    }
    to.write_all(&[&[tag][..], &(body.len() as u32).to_le_bytes(), body].concat())
}

pub(super) fn read(from: &mut impl Read) -> io::Result<Message> {
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [tag, length @ ..] = header;
    let length = u32::from_le_bytes(length) as usize;
    if length > LIMIT {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    Ok((tag, body))
}

/// All that a worker sends, which is three messages at most. One that dies may leave the last
/// unfinished.
pub(super) fn read_report(from: &mut impl Read) -> Vec<Message> {
    std::iter::from_fn(|| read(from).ok()).take(3).collect()
}

impl Request {
    pub(super) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let preload = self.preload.iter().map(|library| (PRELOAD, library));
        for (tag, (path, flags)) in
            preload.chain(self.library.iter().map(|library| (LIBRARY, library)))
        {
            write(
                to,
                tag,
                &[&flags.bits().to_le_bytes()[..], &os::path_to_bytes(path)].concat(),
            )?;
        }
        if let Some((name, payload)) = &self.task {
            write(to, TASK, name.as_bytes())?;
            write(to, PAYLOAD, payload)?;
        }
        for dir in &self.search_dirs {
            write(to, SEARCH_DIR, &os::path_to_bytes(dir))?;
        }
        if self.destructors {
            write(to, DESTRUCTORS, &[])?;
        }
        write(to, END, &[])
    }

    pub(super) fn read(from: &mut impl Read) -> io::Result<Self> {
        let library = |body: &[u8]| -> io::Result<(PathBuf, LoadFlags)> {
            let (flags, path) = body.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
            Ok((
                os::path_from_bytes(path),
                LoadFlags::from_bits_truncate(u32::from_le_bytes(*flags)),
            ))
        };
        let mut request = Self::default();
        loop {
            match read(from)? {
                (PRELOAD, body) => request.preload.push(library(&body)?),
                (LIBRARY, body) => request.library = Some(library(&body)?),
                (TASK, name) => {
                    request.task =
                        Some((String::from_utf8_lossy(&name).into_owned(), read(from)?.1))
                }
                (DESTRUCTORS, _) => request.destructors = true,
                (SEARCH_DIR, dir) => request.search_dirs.push(os::path_from_bytes(&dir)),
                (END, _) => return Ok(request),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}
