//! Tries an engine, a provider or an extension in the host's trial program first.
//!
//! The child loads the engine, and the payload says what to do with it: a job's letter, `1` if the
//! environment may be read or else `0`, and the job's argument. A reply is empty or is an error: its
//! status in four bytes, and its message.
#![allow(unsafe_code, reason = "loads libraries in a child process")]

use std::path::Path;

use opdock_dynlib::{LoadFlags, Task, TrialError};
use opdock_plugin::{Error, Result, Status};

use crate::engine::Engine;
use crate::extension::Extension;
use crate::provider::Provider;
use crate::settings::PluginOptions;

/// It appears in messages. The child may be of another release, so a new payload needs a new name.
const TASK: &str = "the start of ONNX Runtime";

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Job {
    /// Starts the engine.
    Engine = b'e',
    /// Loads the engine's own provider of the given name.
    Provider = b'p',
    /// Also makes a session with that provider, which starts its device.
    Session = b's',
    /// Adds the extension at the given path.
    Extension = b'x',
    /// Also makes a session with that extension's providers.
    ExtensionSession = b'y',
}

/// Does `job` in a child process, and blames the file `subject` for a crash there. The result is
/// false if there is no trial, or its program lacks this plugin and has only loaded the engine.
///
/// # Safety
///
/// The caller must trust the engine and all that the job loads.
pub(crate) unsafe fn run(
    options: &PluginOptions,
    engine: &Path,
    (job, argument): (Job, &str),
    subject: &Path,
) -> Result<bool> {
    let Some(trial) = &options.trial else {
        return Ok(false);
    };
    let head = [job as u8, b'0' + u8::from(options.environment)];
    let payload = [&head, argument.as_bytes()].concat();
    // SAFETY: the caller trusts it.
    let error = match unsafe { trial.load_and_run(engine, LoadFlags::empty(), TASK, &payload) } {
        Err(error) => error,
        Ok(reply) => {
            let Some((status, message)) = reply.split_first_chunk() else {
                return Ok(true);
            };
            let status = Status(i32::from_le_bytes(*status));
            return Err(Error::new(status, String::from_utf8_lossy(message)));
        }
    };
    match error.trial() {
        Some(TrialError::UnknownTask { .. }) => Ok(false),
        Some(_) if subject != engine => {
            let lines = [error.reason()].into_iter().chain(error.details());
            let (subject, lines) = (subject.display(), lines.collect::<Vec<_>>().join("\n  "));
            Err(format!("cannot load {subject}\n  {lines}\nhelp: {}", error.help()).into())
        }
        _ => Err(Error::new(Status::FAILED, error)),
    }
}

/// The child's half of this plugin's trials, for `opdock_dynlib::trial_main_with`. It returns `None`
/// for other tasks. `opdock::trial_main` calls it when the facade links this plugin in.
pub fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    let library = task.library().filter(|_| task.name() == TASK)?;
    let (&[job, environment], argument) = task.payload().split_first_chunk()?;
    let argument = str::from_utf8(argument).ok()?;
    let options = &PluginOptions {
        telemetry: false,
        threads: 1,
        environment: environment == b'1',
        trial: None,
    };
    let is = |wanted: Job| job == wanted as u8;
    let work = || {
        // SAFETY: a task has a library only if the parent trusted it.
        let engine = unsafe { Engine::open(library.path(), options) }?;
        if is(Job::Provider) || is(Job::Session) {
            let provider = Provider::of_engine(engine, argument);
            provider.load(options)?;
            provider.try_out(options, is(Job::Session))?;
        } else if is(Job::Extension) || is(Job::ExtensionSession) {
            // SAFETY: the parent sends this job only for a file that it trusts.
            let extension = unsafe { Extension::attach(engine, argument.as_ref(), options) }?;
            for provider in extension.providers().filter(|_| is(Job::ExtensionSession)) {
                provider.try_out(options, true)?;
            }
        }
        Ok(())
    };
    let reply =
        |error: Error| [&error.status().0.to_le_bytes(), error.message().as_bytes()].concat();
    Some(Ok(work().map_or_else(reply, |()| Vec::new())))
}
