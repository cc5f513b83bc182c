//! The caller's side of a trial.

use std::path::Path;

use super::wire::{self, Message};
use super::{Request, Trial, os};
use crate::diagnose::{Stage, TrialError};
use crate::load::Verdict;

pub(super) fn unavailable(error: impl std::fmt::Display) -> TrialError {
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
    let (program, _) = trial.parts()?;
    let mut message = Vec::new();
    request.write(&mut message).map_err(unavailable)?;
    let transcript = os::run(trial, &program, &message)?;
    judge(transcript, trial, request, &program)
}

/// Decides a trial from its transcript: the worker's reports, its output, and last how it ended.
fn judge(
    mut transcript: Vec<Message>,
    trial: &Trial,
    request: &Request,
    program: &Path,
) -> Result<Verdict, TrialError> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let task = request.task.as_ref().map(|(name, _)| name.clone());
    let (mut started, mut loading) = (false, request.library.is_some());
    let (mut answer, mut output) = (None, String::new());
    let (end, body) = transcript.pop().unwrap_or_default();
    for message in transcript {
        match message {
            (wire::STARTED, _) => started = true,
            (wire::LOADED, _) => loading = false,
            (wire::OUTPUT, body) => output = text(&body),
            (wire::REFUSED | wire::PASSED | wire::FAILED | wire::UNKNOWN_TASK, _) => {
                answer = Some(message)
            }
            _ => {}
        }
    }
    let stage = match (&answer, &task) {
        (Some((wire::PASSED, _)), _) if request.destructors => Stage::Exit,
        (_, Some(task)) if !loading => Stage::Task(task.clone()),
        _ => Stage::Load,
    };
    let task = task.unwrap_or_default();
    let number = body
        .first_chunk()
        .map_or(0, |bytes| i32::from_le_bytes(*bytes));
    match (end, answer) {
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
        (wire::EXITED, _) if stage == Stage::Exit && number != 0 => Err(TrialError::Exited {
            status: number,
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
        (wire::EXITED, None) if number == wire::CUT_OFF => Err(unavailable(
            "its code closes every descriptor, stdin included, so the child cannot report",
        )),
        (wire::EXITED, None) => Err(TrialError::Exited {
            status: number,
            stage,
            output,
        }),
        _ => Err(unavailable(text(&body))),
    }
}
