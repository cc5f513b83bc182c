//! The process that watches a trial's worker. It runs no foreign code.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use super::{Request, process, wire};

/// How much of the end of the worker's output is kept.
const TAIL: usize = 4096;

enum Event {
    WorkerEnded(io::Result<ExitStatus>),
    CallerLeft,
}

pub(super) fn main() -> ! {
    if let Ok(mut caller) = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(UnixStream::from)
        && let Err(error) = supervise(&mut caller)
    {
        let _ = wire::write(&mut caller, wire::BROKE, error.to_string().as_bytes());
    }
    process::exit_at_once()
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

    let (events, next_event) = mpsc::channel();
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
        // A worker sends three at most. One that dies may leave the last unfinished.
        std::iter::from_fn(|| wire::read(&mut conversation).ok())
            .take(3)
            .collect::<Vec<_>>()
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
        Ok(Event::WorkerEnded(status)) => match status? {
            status if let Some(signal) = status.signal() => {
                wire::write(caller, wire::SIGNALLED, &signal.to_le_bytes())
            }
            status => wire::write(
                caller,
                wire::EXITED,
                &status.code().unwrap_or(0).to_le_bytes(),
            ),
        },
        Ok(Event::CallerLeft) => Ok(()),
        Err(_) => wire::write(caller, wire::TIMED_OUT, &[]),
    }
}

/// Drains a pipe, so that its writer never blocks, and keeps the end.
struct Tail {
    bytes: Arc<Mutex<Vec<u8>>>,
    closed: mpsc::Receiver<()>,
}

impl Tail {
    fn follow(mut pipe: io::PipeReader) -> io::Result<Self> {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let (shared, (close, closed)) = (Arc::clone(&bytes), mpsc::channel());
        thread::Builder::new().spawn(move || {
            let mut chunk = vec![0; 64 << 10];
            while let Ok(count @ 1..) = pipe.read(&mut chunk) {
                let mut bytes = shared.lock().unwrap_or_else(PoisonError::into_inner);
                bytes.extend(&chunk[count.saturating_sub(TAIL)..count]);
                let excess = bytes.len().saturating_sub(TAIL);
                bytes.drain(..excess);
            }
            close.send(())
        })?;
        Ok(Self { bytes, closed })
    }

    fn finish(self) -> Vec<u8> {
        // A process that could not be killed may hold the pipe open.
        let _ = self.closed.recv_timeout(Duration::from_secs(1));
        self.bytes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}
