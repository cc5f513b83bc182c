//! Keeps stdout for results, whatever plugins and the libraries under them print or close.
#![allow(unsafe_code, reason = "`std` cannot redirect a descriptor")]

use std::fs::File;
use std::io::{self, Write};
use std::sync::{OnceLock, mpsc};
use std::thread;

/// Bytes to write, and where to say how that went.
type Order = (Vec<u8>, mpsc::Sender<io::Result<()>>);

static WRITER: OnceLock<mpsc::Sender<Order>> = OnceLock::new();

/// Gives a duplicate of stdout to a thread that writes for [`stdout`], and points descriptor 1 at
/// stderr. If that cannot be done, results share descriptor 1 with everything else.
pub fn reserve() {
    let Some(mut file) = duplicate() else { return };
    let (writer, orders) = mpsc::channel::<Order>();
    let started = thread::Builder::new().spawn(move || {
        #[cfg(target_os = "linux")]
        take_private_descriptors();
        for (bytes, done) in orders {
            let _ = done.send(file.write_all(&bytes));
        }
    });
    // The empty write waits until the thread has taken its own descriptors.
    if started.is_ok() && Results(&writer).write(&[]).is_ok() && WRITER.set(writer).is_ok() {
        // SAFETY: `dup2` touches no memory, and descriptor 1 stays open.
        unsafe { libc::dup2(2, 1) };
    }
}

/// The stdout that the process was given.
pub fn stdout() -> Box<dyn Write> {
    match WRITER.get() {
        Some(writer) => Box::new(Results(writer)),
        None => Box::new(io::stdout()),
    }
}

struct Results<'a>(&'a mpsc::Sender<Order>);

impl Write for Results<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (done, result) = mpsc::channel();
        (self.0.send((bytes.to_vec(), done))).map_err(io::Error::other)?;
        result.recv().map_err(io::Error::other)??;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives this thread its own table of descriptors, out of reach of a plugin's `closefrom(3)`.
#[cfg(target_os = "linux")]
fn take_private_descriptors() {
    let none = libc::c_uint::MAX;
    // SAFETY: neither call touches memory or closes a descriptor, and the thread uses only one
    // that is already open. Containers often refuse `unshare`, and old kernels lack `close_range`.
    unsafe {
        if libc::unshare(libc::CLONE_FILES) != 0 {
            libc::syscall(libc::SYS_close_range, none, none, libc::CLOSE_RANGE_UNSHARE);
        }
    }
}

#[cfg(unix)]
fn duplicate() -> Option<File> {
    use std::os::fd::AsFd;
    io::stdout()
        .as_fd()
        .try_clone_to_owned()
        .map(File::from)
        .ok()
}

#[cfg(windows)]
fn duplicate() -> Option<File> {
    use std::io::IsTerminal;
    use std::os::windows::io::AsHandle;
    // Only `io::Stdout` writes Unicode to a console.
    let stdout = Some(io::stdout()).filter(|stdout| !stdout.is_terminal())?;
    stdout.as_handle().try_clone_to_owned().map(File::from).ok()
}
