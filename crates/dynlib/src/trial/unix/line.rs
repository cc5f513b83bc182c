//! The worker's socket to its supervisor, kept usable whatever foreign code closes.
#![allow(
    unsafe_code,
    reason = "`std` aborts when a descriptor that it owns is closed behind its back"
)]

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use crate::trial::Request;

/// Two descriptors for one socket: stdin and a high number. Some start-up code closes every
/// descriptor from 3 up, and some replaces stdin, but little does both.
struct Line {
    descriptors: [RawFd; 2],
    socket: libc::stat,
}

/// Reads the request, and returns it with the writer for the worker's reports.
pub(in crate::trial) fn meet() -> io::Result<(Request, impl Write)> {
    let request = Request::read(&mut io::stdin())?;
    // SAFETY: `fcntl` touches no memory. If it fails, `write` passes over the -1 that it returns.
    let spare = unsafe { libc::fcntl(0, libc::F_DUPFD_CLOEXEC, 100) };
    let line = Line {
        descriptors: [spare, 0],
        socket: status(0).ok_or_else(io::Error::last_os_error)?,
    };
    Ok((request, line))
}

fn status(descriptor: RawFd) -> Option<libc::stat> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `status` is read only after a success has filled it.
    unsafe { (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A number that was closed may since have been given to one of the library's own files.
        let is_socket = |found: libc::stat| {
            (found.st_dev, found.st_ino) == (self.socket.st_dev, self.socket.st_ino)
        };
        let descriptor = (self.descriptors.into_iter())
            .find(|&descriptor| status(descriptor).is_some_and(is_socket))
            .ok_or_else(|| io::Error::other("its descriptors were closed"))?;
        // SAFETY: the pointer and the length are those of a slice.
        let count = unsafe { libc::write(descriptor, bytes.as_ptr().cast(), bytes.len()) };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
