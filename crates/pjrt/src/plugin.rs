//! A plugin, from its file to its client.
#![allow(unsafe_code, reason = "where a library becomes trusted")]

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use opdock_dynlib::{Cause, Inspection, Library, LoadFlags, LoadOptions, Task, Trial, escape};
use opdock_graph::{Failure, FailureKind};
use opdock_once::fork::Mutex;
use opdock_tensor::DeviceKind;

use crate::api::Api;
use crate::client::{Client, Settings, kind_of};

/// The names of the trial's tasks, which a crash report shows.
const TABLE: &str = "PJRT table";
const START: &str = "PJRT client start";

/// How long a client that has failed to start is not tried again. One load of a model asks several
/// times, and each try can take a second.
const PAUSE: Duration = Duration::from_secs(5);

/// The platforms that plugins have in the names of their files.
const PLATFORMS: [&str; 6] = ["cpu", "cuda", "rocm", "tpu", "metal", "xpu"];

/// Stands for the kind of a plugin that has not started, and whose name does not tell.
const UNKNOWN: DeviceKind = DeviceKind::named("pjrt");

/// Why a plugin cannot be loaded.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Error {
    /// The file does not load.
    Library(opdock_dynlib::Error),
    /// Its table is of another major version, or lacks a function that every run needs.
    #[non_exhaustive]
    Table {
        /// What is wrong with it.
        reason: String,
    },
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Library(error) => error.fmt(f),
            Self::Table { reason } => {
                write!(f, "{reason}\nhelp: use another release of the plugin")
            }
        }
    }
}

impl std::error::Error for Error {}

impl From<opdock_dynlib::Error> for Error {
    fn from(error: opdock_dynlib::Error) -> Self {
        Self::Library(error)
    }
}

/// How to load a plugin and start its client.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    flags: LoadFlags,
    trial: Option<Trial>,
    settings: Settings,
}

impl Options {
    /// No trial, local symbols, and the client's own defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets global, lazy or deep binding.
    pub fn flags(mut self, flags: LoadFlags) -> Self {
        self.flags = flags;
        self
    }

    /// Loads the plugin, and later starts its client, in a child process first. The trial's program
    /// must call [`answer_trial`].
    pub fn trial(mut self, trial: Trial) -> Self {
        self.trial = Some(trial);
        self
    }

    /// Sets an option of the client, such as `memory_fraction`. A value that reads as `true` or
    /// `false`, as an integer or as a float has that type, and any other is a string.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.insert(key.into(), value.into());
        self
    }
}

/// A PJRT plugin that is loaded. Its client starts when a program first needs it.
#[derive(Debug)]
pub struct Plugin {
    path: PathBuf,
    pub(crate) library: Library,
    pub(crate) api: Api,
    options: Options,
    /// The outcome of the last start, here or in the trial, and when that was.
    last: Mutex<Option<(Result<Summary, Failure>, Instant)>>,
}

/// What a client says about itself.
#[derive(Debug, Clone)]
pub(crate) struct Summary {
    kind: DeviceKind,
    pub(crate) devices: Vec<String>,
}

impl Plugin {
    /// Whether a library exports PJRT's entry point.
    pub fn recognises(file: &Inspection) -> bool {
        // Mach-O puts an underscore before each name.
        (file.exports.iter()).any(|symbol| matches!(&*symbol.name, "GetPjrtApi" | "_GetPjrtApi"))
    }

    /// Loads a plugin for good, and checks its table.
    ///
    /// # Safety
    ///
    /// The library must be sound to load, and must follow PJRT's C API. The programs that it is
    /// given must be sound for it to compile and run. Any driver in this process for its kind of
    /// device must accept its memory.
    pub unsafe fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let (path, loading) = (path.as_ref(), LoadOptions::new().flags(options.flags));
        let loading = (options.trial.iter()).fold(loading, |it, trial| {
            it.trial(trial.clone()).trial_task(TABLE, [])
        });
        // SAFETY: the caller trusts the file.
        let library = unsafe { Library::open_with(path, &loading) }?;
        Ok(Self {
            path: path.to_owned(),
            // SAFETY: the caller trusts the file.
            api: unsafe { Api::of(&library) }?,
            library,
            options: options.clone(),
            last: Mutex::default(),
        })
    }

    pub(crate) fn name(&self) -> String {
        escape(&self.path.to_string_lossy()).into_owned()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.options.settings
    }

    /// The kind of its devices. Only a client can say, and a GPU's is costly to start, so the file's
    /// name stands in until one has started. A plugin whose name does not tell is started now.
    pub(crate) fn kind(&self) -> DeviceKind {
        if let Some((Ok(summary), _)) = &*self.last.lock() {
            return summary.kind;
        }
        let name = self.path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_ascii_lowercase();
        let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
        let word = words.find_map(|word| {
            let word = word.strip_prefix("lib").unwrap_or(word);
            PLATFORMS.contains(&word).then_some(word)
        });
        (word.and_then(kind_of)).unwrap_or_else(|| self.summary().map_or(UNKNOWN, |it| it.kind))
    }

    /// Starts the client: only in the trial, if there is one.
    pub(crate) fn summary(&self) -> Result<Summary, Failure> {
        let last = self.last.lock().clone();
        if let Some((outcome, _)) = last.filter(|(it, at)| it.is_ok() || at.elapsed() < PAUSE) {
            return outcome;
        }
        let outcome = match &self.options.trial {
            Some(trial) if !Client::is_started(self.api, self.settings()) => self.rehearse(trial),
            _ => Client::get(self.api, self.settings()).map(Summary::of),
        };
        let outcome = outcome.map_err(|failure| self.cannot_start(&failure));
        *self.last.lock() = Some((outcome.clone(), Instant::now()));
        outcome
    }

    pub(crate) fn client(&self) -> Result<&'static Client, Failure> {
        self.summary()?;
        Client::get(self.api, self.settings()).map_err(|failure| self.cannot_start(&failure))
    }

    fn rehearse(&self, trial: &Trial) -> Result<Summary, Failure> {
        let unavailable = |message: String| Failure::new(FailureKind::Unavailable, message);
        let texts = self.settings().iter().flat_map(|(key, value)| [key, value]);
        let (path, flags) = (self.library.path(), self.options.flags);
        // SAFETY: the caller of `load` trusts the file.
        let reply = unsafe { trial.load_and_run(path, flags, START, &join(texts)) };
        let mut texts = split(&reply.map_err(|error| unavailable(account(&error)))?);
        let (kind, devices) = (texts.next().unwrap_or_default(), Vec::from_iter(texts));
        match kind.parse() {
            Ok(kind) => Ok(Summary { kind, devices }),
            Err(_) => Err(unavailable(devices.concat())),
        }
    }

    fn cannot_start(&self, failure: &Failure) -> Failure {
        let message = format!("{} cannot start: {failure}", self.name());
        Failure::new(failure.kind(), message)
    }
}

impl Summary {
    fn of(client: &Client) -> Self {
        Self {
            kind: client.kind,
            devices: client.devices.iter().map(|it| it.name.clone()).collect(),
        }
    }
}

/// The tasks of [`Options::trial`], for [`trial_main_with`](opdock_dynlib::trial_main_with). It
/// returns `None` for any other task.
pub fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    let library = (task.library()).filter(|_| [TABLE, START].contains(&task.name()))?;
    // SAFETY: a task has a library only if the parent trusted it, and these are for PJRT plugins.
    let api = unsafe { Api::of(library) };
    // The parent reads the table again, and has better words for a fault in it.
    let (Ok(api), START) = (api, task.name()) else {
        return Some(Ok(Vec::new()));
    };
    let mut texts = split(task.payload());
    let settings = std::iter::from_fn(|| Some((texts.next()?, texts.next()?))).collect();
    // The reply is the kind and each device, or else an empty text and the reason.
    Some(Ok(match Client::get(api, &settings).map(Summary::of) {
        Ok(Summary { kind, devices }) => join([kind.to_string()].iter().chain(&devices)),
        Err(failure) => join(["", failure.message()]),
    }))
}

/// What became of a trial, with the last lines that the plugin printed there.
fn account(error: &opdock_dynlib::Error) -> String {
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

/// This byte parts the texts of a request or a reply, as it never occurs in UTF-8.
const BETWEEN: u8 = 0xFF;

fn join(texts: impl IntoIterator<Item: AsRef<str>>) -> Vec<u8> {
    let texts = texts.into_iter().map(|it| it.as_ref().as_bytes().to_vec());
    Vec::from_iter(texts).join(&BETWEEN)
}

fn split(bytes: &[u8]) -> std::vec::IntoIter<String> {
    let texts = bytes.split(|&byte| byte == BETWEEN);
    Vec::from_iter(texts.map(|text| String::from_utf8_lossy(text).into_owned())).into_iter()
}
