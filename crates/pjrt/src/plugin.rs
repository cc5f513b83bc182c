//! A plugin, from its file to its client.
#![allow(unsafe_code, reason = "where a library becomes trusted")]

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use opdock_dynlib::{Inspection, Library, LoadFlags, LoadOptions, Trial, build_stamp, escape};
use opdock_graph::Failure;
use opdock_once::fork::Mutex;
use opdock_tensor::DeviceKind;

use crate::api::Api;
use crate::client::{Client, Settings, kind_of};
use crate::trial::{Child, TABLE};

/// How long a client that has failed to start is not tried again. One load of a model asks several
/// times, and each try can take a second.
const PAUSE: Duration = Duration::from_secs(5);

/// The platforms that plugins have in the names of their files.
const PLATFORMS: [&str; 6] = ["cpu", "cuda", "rocm", "tpu", "metal", "xpu"];

/// Stands for the kind of a plugin that has not started, and whose name does not tell.
pub(crate) const UNKNOWN: DeviceKind = DeviceKind::named("pjrt");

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

    /// Sets global, lazy or deep binding. A plugin is never unloaded.
    pub fn flags(mut self, flags: LoadFlags) -> Self {
        self.flags = flags.difference(LoadFlags::UNLOAD);
        self
    }

    /// Loads the plugin, and later starts its client, in a child process first. The trial's program
    /// must call [`answer_trial`](crate::answer_trial). Programs for the CPU are compiled there too.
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
    library: Library,
    /// Of the file as it was when it was loaded.
    pub(crate) stamp: Option<String>,
    pub(crate) api: Api,
    options: Options,
    /// The outcome of the last start, here or in the trial, and when that was.
    last: Mutex<Option<(Result<Summary, Failure>, Instant)>>,
}

/// What a client says about itself.
#[derive(Debug, Clone)]
pub(crate) struct Summary {
    pub(crate) kind: DeviceKind,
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
    /// The library must be sound to load, and must follow PJRT's C API. The programs and the saved
    /// graphs that it is given must be sound for it to compile and run. Any driver in this process for its kind of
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
            stamp: build_stamp(library.path()).ok(),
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
        let outcome = match self.child() {
            Some(child) if !Client::is_started(self.api, self.settings()) => child.start(),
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

    /// Compiles a program in the trial, if there is one, and gives the executable if that can be
    /// saved. A GPU's client is too costly to start again, and a TPU has room for only one.
    pub(crate) fn try_compiling(
        &self,
        client: &Client,
        code: &[u8],
        ops: &[String],
    ) -> Result<Option<Vec<u8>>, Failure> {
        let child = self.child().filter(|_| client.kind == DeviceKind::CPU);
        child.map_or(Ok(None), |child| child.compile(code, ops))
    }

    fn child(&self) -> Option<Child<'_>> {
        Some(Child {
            trial: self.options.trial.as_ref()?,
            library: &self.library,
            flags: self.options.flags,
            settings: self.settings(),
        })
    }

    fn cannot_start(&self, failure: &Failure) -> Failure {
        let message = format!("{} cannot start: {failure}", self.name());
        Failure::new(failure.kind(), message)
    }
}

impl Summary {
    pub(crate) fn of(client: &Client) -> Self {
        Self {
            kind: client.kind,
            devices: client.devices.iter().map(|it| it.name.clone()).collect(),
        }
    }
}
