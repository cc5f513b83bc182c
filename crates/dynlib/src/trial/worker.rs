//! The process in which a trial's foreign code runs.
#![allow(unsafe_code, reason = "loading a library runs foreign code")]

use std::io::{self, Write};

use super::{Request, Task, os, wire};
use crate::load::{Library, LoadFlags};
use crate::resolve::add_search_dir;

pub(super) type Handler = Box<dyn FnOnce(&Task) -> Option<Result<Vec<u8>, String>> + Send>;

pub(super) fn main(handler: Handler) -> ! {
    os::become_worker();
    os::run_uncaught(Box::new(|| {
        if let Err(error) = os::meet().and_then(|(request, line)| work(request, line, handler)) {
            let _ = writeln!(io::stderr(), "the trial cannot report: {error}");
            os::exit_at_once(wire::CUT_OFF);
        }
    }))
}

fn work(request: Request, mut channel: impl Write, handler: Handler) -> io::Result<()> {
    let worker = std::process::id();
    let mut send = |tag, body: &[u8]| {
        // A constructor may fork and return in both processes.
        if std::process::id() != worker {
            os::exit_at_once(0);
        }
        wire::write(&mut channel, tag, body)
    };
    send(wire::STARTED, &[])?;
    request.search_dirs.into_iter().for_each(add_search_dir);
    // SAFETY: the caller has each library loaded, or asked for it or for what depends on it through
    // an unsafe function, and so trusts it.
    let open = |(path, flags)| os::watch_load(|| unsafe { Library::open_unchecked(path, flags) });
    for (path, flags) in request.preload {
        match open((path, flags)) {
            Err(message) if !flags.contains(LoadFlags::LAZY) => {
                return send(wire::REFUSED, message.as_bytes());
            }
            // If another fails here and is needed, the load below says so.
            _ => {}
        }
    }
    let library = match request.library.map(open).transpose() {
        Ok(library) => library,
        Err(message) => return send(wire::REFUSED, message.as_bytes()),
    };
    send(wire::LOADED, &[])?;
    let answer = match request.task {
        Some((name, payload)) => handler(&Task {
            name,
            payload,
            library,
        }),
        None => Some(Ok(Vec::new())),
    };
    match answer {
        Some(Ok(reply)) if reply.len() > wire::LIMIT => send(
            wire::FAILED,
            format!(
                "its reply has {} bytes, above the limit of {}",
                reply.len(),
                wire::LIMIT
            )
            .as_bytes(),
        ),
        Some(Ok(reply)) => {
            send(wire::PASSED, &reply)?;
            if request.destructors {
                std::process::exit(0);
            }
            Ok(())
        }
        Some(Err(message)) => send(
            wire::FAILED,
            &message.as_bytes()[..message.len().min(wire::LIMIT)],
        ),
        None => send(wire::UNKNOWN_TASK, &[]),
    }
}
