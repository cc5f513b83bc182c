//! Starts a worker in a job, and watches it.

use std::io::{self, Read, Write};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::is_exception;
use super::process::{self, Job};
use crate::diagnose::TrialError;
use crate::trial::Trial;
use crate::trial::caller::unavailable;
use crate::trial::tail::Tail;
use crate::trial::wire::{self, Message};

/// Runs a trial to its end, and gives the transcript.
pub(in crate::trial) fn run(
    trial: &Trial,
    program: &Path,
    request: &[u8],
) -> Result<Vec<Message>, TrialError> {
    let job = Job::new().map_err(unavailable)?;
    let (input_reader, input) = io::pipe().map_err(unavailable)?;
    let (output, output_writer) = io::pipe().map_err(unavailable)?;
    let script = crate::trial::script().filter(|_| trial.program.is_none());
    let mut worker = script
        .unwrap_or_else(|| Command::new(program))
        .arg(wire::WORKER)
        .env(wire::MARKER, "1")
        .stdin(input_reader)
        .stdout(output_writer.try_clone().map_err(unavailable)?)
        .stderr(output_writer)
        .creation_flags(CREATE_NO_WINDOW)
        .spawn()
        .map_err(|error| TrialError::NoProgram {
            program: program.to_owned(),
            message: error.to_string(),
        })?;
    // The worker waits for its request, so it has started nothing that the job would miss.
    let transcript = match job.add(&worker) {
        Ok(()) => watch(worker, job, (input, output), request, trial.timeout),
        Err(_) if matches!(worker.try_wait(), Ok(Some(_))) => Ok(None),
        Err(error) => worker.kill().and(Err(error)),
    };
    transcript
        .map_err(unavailable)?
        .ok_or_else(|| TrialError::NoHook {
            program: program.to_owned(),
        })
}

/// `None` if the program never greets.
fn watch(
    mut worker: Child,
    job: Job,
    (mut input, output): (io::PipeWriter, io::PipeReader),
    request: &[u8],
    timeout: Duration,
) -> io::Result<Option<Vec<Message>>> {
    let (mut reports, theirs) = io::pipe()?;
    let handle = match process::hand_over(theirs.into(), &worker) {
        Err(_) if worker.try_wait()?.is_some() => return Ok(None),
        handle => handle?,
    };
    let request = [&handle.to_le_bytes(), request].concat();
    let tail = Tail::follow(output)?;
    thread::Builder::new().spawn(move || input.write_all(&request))?;
    let report = thread::Builder::new().spawn(move || {
        let mut greeting = [0; wire::GREETING.len()];
        reports.read_exact(&mut greeting).ok()?;
        (greeting == *wire::GREETING).then(|| wire::read_report(&mut reports))
    })?;
    let (end, ended) = mpsc::channel();
    thread::Builder::new().spawn(move || end.send(worker.wait()))?;

    let status = ended.recv_timeout(timeout);
    drop(job);
    let Some(mut transcript) = report.join().unwrap_or_default() else {
        return Ok(None);
    };
    transcript.push((wire::OUTPUT, tail.finish()));
    transcript.push(match status {
        Ok(status) => match status?.code().unwrap_or(0) {
            code if is_exception(code) => (wire::SIGNALLED, code.to_le_bytes().into()),
            code => (wire::EXITED, code.to_le_bytes().into()),
        },
        Err(_) => (wire::TIMED_OUT, Vec::new()),
    });
    Ok(Some(transcript))
}
