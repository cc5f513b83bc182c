//! The caller's side of a trial.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{HOOKED, Request, Stage, Trial, TrialError, Verdict, process, wire};

/// How long the trial program may take to start, and to tidy up, beyond the deadline.
const GRACE: Duration = Duration::from_secs(5);

fn unavailable(error: impl std::fmt::Display) -> TrialError {
    TrialError::Unavailable {
        message: error.to_string(),
    }
}

pub(super) fn send(trial: &Trial, request: &Request) -> Result<Verdict, TrialError> {
    // A trial program without the hook runs its own `main`, which may ask for a trial too.
    if std::env::var_os(wire::MARKER).is_some() {
        return Err(unavailable(format!(
            "this process is itself part of a trial ({} is set)",
            wire::MARKER
        )));
    }
    let program = match &trial.program {
        Some(program) => program.clone(),
        None => std::env::current_exe().unwrap_or_else(|_| "this program".into()),
    };
    if trial.program.is_none() && !HOOKED.load(Ordering::Relaxed) {
        return Err(TrialError::NoHook { program });
    }
    let mut message = Vec::new();
    let micros = u64::try_from(trial.timeout.as_micros()).unwrap_or(u64::MAX);
    wire::write(&mut message, wire::TIMEOUT, &micros.to_le_bytes())
        .and_then(|()| request.write(&mut message))
        .map_err(unavailable)?;

    let (mut channel, theirs) = UnixStream::pair().map_err(unavailable)?;
    let patience = Some(trial.timeout.saturating_add(GRACE));
    channel
        .set_read_timeout(patience)
        .and_then(|()| channel.set_write_timeout(patience))
        .map_err(unavailable)?;
    let mut supervisor = trial
        .program
        .as_ref()
        .map_or_else(process::this_program, Command::new)
        .arg(wire::SUPERVISOR)
        .env(wire::MARKER, "1")
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|error| TrialError::NoProgram {
            program: program.clone(),
            message: error.to_string(),
        })?;

    let mut greeting = [0; wire::GREETING.len()];
    let verdict = if channel.read_exact(&mut greeting).is_ok() && greeting == *wire::GREETING {
        let verdict = channel
            .write_all(&message)
            .and_then(|()| listen(&mut channel, trial, request, &program));
        verdict.unwrap_or_else(|error| {
            Err(unavailable(format!(
                "{} stopped answering: {error}",
                program.display()
            )))
        })
    } else {
        Err(TrialError::NoHook { program })
    };
    process::kill_group(supervisor.id());
    // This fails if the caller ignores SIGCHLD, and then the system has reaped it.
    let _ = supervisor.wait();
    verdict
}

fn listen(
    channel: &mut UnixStream,
    trial: &Trial,
    request: &Request,
    program: &Path,
) -> io::Result<Result<Verdict, TrialError>> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let task = request.task.as_ref().map(|(name, _)| name.clone());
    let (mut started, mut loading) = (false, request.library.is_some());
    let (mut answer, mut output) = (None, String::new());
    let (end, body) = loop {
        match wire::read(channel)? {
            (wire::STARTED, _) => started = true,
            (wire::LOADED, _) => loading = false,
            (wire::OUTPUT, body) => output = text(&body),
            message @ (wire::REFUSED | wire::PASSED | wire::FAILED | wire::UNKNOWN_TASK, _) => {
                answer = Some(message)
            }
            end => break end,
        }
    };
    let stage = task
        .clone()
        .filter(|_| !loading)
        .map_or(Stage::Load, Stage::Task);
    let task = task.unwrap_or_default();
    let number = body
        .first_chunk()
        .map_or(0, |bytes| i32::from_le_bytes(*bytes));
    Ok(match (end, answer) {
        (wire::TIMED_OUT, _) => Err(TrialError::TimedOut {
            timeout: trial.timeout,
            stage,
            output,
        }),
        (wire::SIGNALLED | wire::EXITED, _) if !started => Err(unavailable(format!(
            "{} ended before it could begin: {output}",
            program.display()
        ))),
        (wire::SIGNALLED, _) => Err(TrialError::Crashed {
            signal: number,
            stage,
            output,
        }),
        (wire::EXITED, Some((wire::PASSED, reply))) => Ok(Verdict::Passed(reply)),
        (wire::EXITED, Some((wire::REFUSED, message))) => Ok(Verdict::Refused(text(&message))),
        (wire::EXITED, Some((wire::FAILED, message))) => Err(TrialError::TaskFailed {
            task,
            message: text(&message),
            output,
        }),
        (wire::EXITED, Some(_)) => Err(TrialError::UnknownTask {
            task,
            program: program.to_owned(),
        }),
        (wire::EXITED, None) => Err(TrialError::Exited {
            status: number,
            stage,
            output,
        }),
        _ => Err(unavailable(text(&body))),
    })
}
