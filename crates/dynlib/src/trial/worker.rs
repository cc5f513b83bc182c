//! The process in which a trial's foreign code runs.
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::io;
use std::os::unix::net::UnixStream;

use super::{Request, Task, process, wire};
use crate::Library;

pub(super) type Handler = Box<dyn FnOnce(&Task) -> Option<Result<Vec<u8>, String>> + Send>;

pub(super) fn main(handler: Handler) -> ! {
    process::become_worker();
    process::run_uncaught(Box::new(|| {
        if let Err(error) = process::take_stdin().and_then(|channel| work(channel, handler)) {
            eprintln!("the trial lost contact with its supervisor: {error}");
        }
    }))
}

fn work(mut channel: UnixStream, handler: Handler) -> io::Result<()> {
    let request = Request::read(&mut channel)?;
    let worker = std::process::id();
    let mut send = |tag, body: &[u8]| {
        // A constructor may fork and return in both processes.
        if std::process::id() != worker {
            process::exit_at_once();
        }
        wire::write(&mut channel, tag, body)
    };
    send(wire::STARTED, &[])?;
    for (path, flags) in request.preload {
        // SAFETY: the caller has this library loaded. If it fails here, the load below says so.
        drop(unsafe { Library::open_unchecked(path, flags) });
    }
    // SAFETY: the caller asked for this load through an unsafe function, and so trusts it.
    let library = match request
        .library
        .map(|(path, flags)| unsafe { Library::open_unchecked(path, flags) })
        .transpose()
    {
        Ok(library) => library,
        Err(message) => return send(wire::REFUSED, message.as_bytes()),
    };
    send(wire::LOADED, &[])?;
    let Some((name, payload)) = request.task else {
        return send(wire::PASSED, &[]);
    };
    match handler(&Task {
        name,
        payload,
        library,
    }) {
        Some(Ok(reply)) if reply.len() > wire::LIMIT => send(
            wire::FAILED,
            format!(
                "its reply has {} bytes, above the limit of {}",
                reply.len(),
                wire::LIMIT
            )
            .as_bytes(),
        ),
        Some(Ok(reply)) => send(wire::PASSED, &reply),
        Some(Err(message)) => send(
            wire::FAILED,
            &message.as_bytes()[..message.len().min(wire::LIMIT)],
        ),
        None => send(wire::UNKNOWN_TASK, &[]),
    }
}
