//! The process that watches a trial's worker. It runs no foreign code.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::process;
use crate::diagnose::signal_name;
use crate::trial::tail::Tail;
use crate::trial::{Request, wire};

enum Event {
    WorkerEnded(io::Result<ExitStatus>),
    CallerLeft,
    Interrupted(i32),
}

pub(in crate::trial) fn main() -> ! {
    if let Ok(mut caller) = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(UnixStream::from)
        && let Err(error) = supervise(&mut caller)
    {
        let _ = wire::write(&mut caller, wire::BROKE, error.to_string().as_bytes());
    }
    process::exit_at_once(0)
}

fn supervise(caller: &mut UnixStream) -> io::Result<()> {
    caller.write_all(wire::GREETING)?;
    let (_, micros) = wire::read(caller)?;
    let timeout = Duration::from_micros(
        micros
            .first_chunk()
            .map_or(0, |bytes| u64::from_le_bytes(*bytes)),
    );
    let request = Request::read(caller)?;

    process::become_supervisor();
    let (channel, theirs) = UnixStream::pair()?;
    let (output, output_writer) = io::pipe()?;
    let mut worker = process::this_program()
        .arg(wire::WORKER)
        .stdin(OwnedFd::from(theirs))
        .stdout(output_writer.try_clone()?)
        .stderr(output_writer)
        .process_group(0)
        .spawn()?;
    let worker_id = worker.id();
    wire::write(caller, wire::WORKER_ID, &worker_id.to_le_bytes())?;

    let (events, next_event) = mpsc::channel();
    // Block the signals here: after starting the worker, which must not inherit the mask, and
    // before starting the threads, which must.
    let (next_interrupt, interrupted) = (process::hold_interrupts(), events.clone());
    thread::Builder::new().spawn(move || interrupted.send(Event::Interrupted(next_interrupt())))?;
    let (mut watched, left) = (caller.try_clone()?, events.clone());
    thread::Builder::new().spawn(move || {
        // The caller sends nothing more, so this returns when it has gone.
        let _ = watched.read_exact(&mut [0]);
        left.send(Event::CallerLeft)
    })?;
    thread::Builder::new().spawn(move || events.send(Event::WorkerEnded(worker.wait())))?;
    let mut conversation = channel.try_clone()?;
    let messages = thread::Builder::new().spawn(move || {
        let _ = request.write(&mut conversation);
        // This socket is also the worker's stdin. Close our side, so that a library that reads
        // stdin gets end-of-file and does not hang.
        let _ = conversation.shutdown(Shutdown::Write);
        wire::read_report(&mut conversation)
    })?;
    let tail = Tail::follow(output)?;

    let event = next_event.recv_timeout(timeout);
    process::end_descendants(worker_id);
    let _ = channel.shutdown(Shutdown::Both);
    for (tag, body) in messages.join().unwrap_or_default() {
        wire::write(caller, tag, &body)?;
    }
    wire::write(caller, wire::OUTPUT, &tail.finish())?;
    match event {
        Ok(Event::WorkerEnded(status)) => {
            let status = status?;
            let (tag, number) = match status.signal() {
                Some(signal) => (wire::SIGNALLED, signal),
                None => (wire::EXITED, status.code().unwrap_or(0)),
            };
            wire::write(caller, tag, &number.to_le_bytes())
        }
        Ok(Event::CallerLeft) => Ok(()),
        Ok(Event::Interrupted(signal)) => Err(io::Error::other(format!(
            "the process that supervised it was ended by {}",
            signal_name(signal)
        ))),
        Err(_) => wire::write(caller, wire::TIMED_OUT, &[]),
    }
}
