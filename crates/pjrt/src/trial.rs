//! What is done in a child process first: both sides of each task.
#![allow(unsafe_code, reason = "loads a trusted plugin again, in the child")]

use std::time::Duration;

use opdock_dynlib::{Cause, Error, Library, LoadFlags, Task, Trial, escape};
use opdock_graph::{Failure, FailureKind};

use crate::api::Api;
use crate::client::{Client, Settings};
use crate::custom_call::register;
use crate::executable::Executable;
use crate::plugin::Summary;

/// The names of the tasks, which a crash report shows.
pub(crate) const TABLE: &str = "PJRT table";
const START: &str = "PJRT client start";
const COMPILE: &str = "PJRT compilation";

/// A compilation may take any time, and would take as long in this process.
const NO_DEADLINE: Duration = Duration::from_secs(7 * 24 * 3600);

/// These bytes never occur in UTF-8. One is between texts, and the other comes before a program.
const BETWEEN: u8 = 0xFF;
const BEFORE_CODE: u8 = 0xFE;

/// The trial of a plugin that this process has loaded.
pub(crate) struct Child<'a> {
    pub(crate) trial: &'a Trial,
    pub(crate) library: &'a Library,
    pub(crate) flags: LoadFlags,
    pub(crate) settings: &'a Settings,
}

impl Child<'_> {
    pub(crate) fn start(&self) -> Result<Summary, Failure> {
        let unavailable = |message: String| Failure::new(FailureKind::Unavailable, message);
        let reply = self.run(self.trial, START, &[], &[]);
        let mut texts = split(&reply.map_err(|error| unavailable(account(&error)))?);
        let (kind, devices) = (texts.next().unwrap_or_default(), Vec::from_iter(texts));
        match kind.parse() {
            Ok(kind) => Ok(Summary { kind, devices }),
            Err(_) => Err(unavailable(devices.concat())),
        }
    }

    /// Only a crash is an error. Without an executable the caller compiles the program itself, as when
    /// that is too large for a trial, is invalid or cannot be saved.
    pub(crate) fn compile(&self, code: &[u8], ops: &[String]) -> Result<Option<Vec<u8>>, Failure> {
        match self.run(&self.trial.clone().timeout(NO_DEADLINE), COMPILE, ops, code) {
            Err(error) if matches!(error.cause(), Cause::Trial(it) if it.is_fatal()) => {
                let message = format!("the plugin cannot compile it: {}", account(&error));
                Err(Failure::new(FailureKind::Unsupported, message))
            }
            reply => Ok(reply.ok().filter(|executable| !executable.is_empty())),
        }
    }

    /// A request is the ops as one text, each option's key and value, and then any program.
    fn run(
        &self,
        trial: &Trial,
        task: &str,
        ops: &[String],
        code: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let (ops, options) = (ops.join(" "), self.settings.iter());
        let texts = join([&ops].into_iter().chain(options.flat_map(<[_; 2]>::from)));
        let request = [&texts, &[BEFORE_CODE][..], code].concat();
        // SAFETY: this process has loaded the file, so it was trusted.
        unsafe { trial.load_and_run(self.library.path(), self.flags, task, &request) }
    }
}

/// The tasks of [`Options::trial`](crate::Options::trial), for
/// [`trial_main_with`](opdock_dynlib::trial_main_with). It returns `None` for any other task.
pub fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    let library = (task.library()).filter(|_| [TABLE, START, COMPILE].contains(&task.name()))?;
    // SAFETY: a task has a library only if the parent trusted it, and these are for PJRT plugins.
    let api = unsafe { Api::of(library) };
    // The parent reads the table again, and has better words for a fault in it.
    let (Ok(api), START | COMPILE) = (api, task.name()) else {
        return Some(Ok(Vec::new()));
    };
    let mut parts = task.payload().splitn(2, |&byte| byte == BEFORE_CODE);
    let (mut texts, code) = (split(parts.next()?), parts.next()?);
    let ops = texts.next()?;
    let settings = std::iter::from_fn(|| Some((texts.next()?, texts.next()?))).collect();
    let client = Client::get(api, &settings);
    if task.name() == COMPILE {
        let executable = client.ok().and_then(|client| {
            let mut ops = ops.split_whitespace();
            ops.try_for_each(|op| register(api, client.kind, op).map(drop))
                .ok()?;
            Executable::compile(client, &client.devices[0], code)
                .ok()?
                .serialize()
                .ok()
        });
        return Some(Ok(executable.unwrap_or_default()));
    }
    // The reply is the kind and each device, or else an empty text and the reason.
    Some(Ok(match client.map(Summary::of) {
        Ok(Summary { kind, devices }) => join([kind.to_string()].iter().chain(&devices)),
        Err(failure) => join(["", failure.message()]),
    }))
}

/// What became of a trial, with the last lines that the plugin printed there.
fn account(error: &Error) -> String {
    let output = match error.cause() {
        Cause::Trial(trial) => trial.output(),
        _ => "",
    };
    let lines = Vec::from_iter(output.lines());
    let last = lines[lines.len().saturating_sub(12)..].iter();
    last.fold(error.cause().to_string(), |text, line| {
        format!("{text}\n| {}", escape(line))
    })
}

fn join(texts: impl IntoIterator<Item: AsRef<str>>) -> Vec<u8> {
    let texts = texts.into_iter().map(|it| it.as_ref().as_bytes().to_vec());
    Vec::from_iter(texts).join(&BETWEEN)
}

fn split(bytes: &[u8]) -> std::vec::IntoIter<String> {
    let texts = bytes.split(|&byte| byte == BETWEEN);
    Vec::from_iter(texts.map(|text| String::from_utf8_lossy(text).into_owned())).into_iter()
}
