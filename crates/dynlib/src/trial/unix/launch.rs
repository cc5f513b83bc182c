//! Starts a supervisor, and listens to it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use super::process;
use crate::diagnose::{TrialError, signal_name};
use crate::trial::Trial;
use crate::trial::caller::unavailable;
use crate::trial::wire::{self, Message};

/// How long the trial program may take to start, and to tidy up, beyond the deadline.
const GRACE: Duration = Duration::from_secs(5);

/// Runs a trial to its end, and gives the transcript.
pub(in crate::trial) fn run(
    trial: &Trial,
    program: &Path,
    request: &[u8],
) -> Result<Vec<Message>, TrialError> {
    let (mut channel, theirs) = UnixStream::pair().map_err(unavailable)?;
    let patience = Some(trial.timeout.saturating_add(GRACE));
    channel
        .set_read_timeout(patience)
        .and_then(|()| channel.set_write_timeout(patience))
        .map_err(unavailable)?;
    let mark = unique_mark();
    let mut supervisor = trial
        .program
        .as_ref()
        .map_or_else(process::this_program, Command::new)
        .arg(wire::SUPERVISOR)
        .env(wire::MARKER, &mark)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|error| TrialError::NoProgram {
            program: program.to_owned(),
            message: error.to_string(),
        })?;

    let (mut greeting, mut transcript) = ([0; wire::GREETING.len()], Vec::new());
    let heard = (channel.read_exact(&mut greeting).is_ok() && greeting == *wire::GREETING)
        .then(|| converse(&mut channel, trial.timeout, request, &mut transcript));
    process::kill_group(supervisor.id());
    // This fails if the caller ignores SIGCHLD, and then the system has reaped it.
    let status = supervisor.wait();
    let error = match heard {
        Some(Ok(())) => return Ok(transcript),
        Some(Err(error)) => error,
        None => {
            let program = program.to_owned();
            return Err(TrialError::NoHook { program });
        }
    };

    if let Some((wire::WORKER_ID, id)) = transcript.first()
        && let Some(id) = id.first_chunk()
    {
        process::kill_group(u32::from_le_bytes(*id));
    }
    #[cfg(target_os = "linux")]
    process::end_marked(&format!("{}={mark}", wire::MARKER));
    let fate = match status.ok().and_then(|status| status.signal()) {
        _ if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            "stopped answering".to_owned()
        }
        Some(signal) => format!("was ended by {}", signal_name(signal)),
        None => "ended early".to_owned(),
    };
    Err(unavailable(format!(
        "the process that supervised it {fate}"
    )))
}

/// A value that the environment of no other trial's processes has.
fn unique_mark() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    format!("{}-{count}-{}", std::process::id(), now.as_nanos())
}

fn converse(
    channel: &mut UnixStream,
    timeout: Duration,
    request: &[u8],
    transcript: &mut Vec<Message>,
) -> io::Result<()> {
    let micros = u64::try_from(timeout.as_micros()).unwrap_or(u64::MAX);
    wire::write(channel, wire::TIMEOUT, &micros.to_le_bytes())?;
    channel.write_all(request)?;
    loop {
        let (tag, body) = wire::read(channel)?;
        transcript.push((tag, body));
        if let wire::EXITED | wire::SIGNALLED | wire::TIMED_OUT | wire::BROKE = tag {
            return Ok(());
        }
    }
}
