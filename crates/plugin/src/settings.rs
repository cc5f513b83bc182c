//! What a host tells a plugin.
#![allow(unsafe_code, reason = "reads the host's arguments")]

use std::any::TypeId;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use opdock_abi::{OPDOCK_INIT_USE_ENVIRONMENT, OpdockInit, borrow_slice};
use opdock_once::fork::Mutex;

use crate::{Error, Result, Status};

/// The options that a host's user gave for the plugin.
///
/// The key `library`, and those like `library[cuda]`, are for files that the plugin loads: a host
/// can set them only in `unsafe` code.
#[derive(Clone, Default)]
pub struct Settings {
    options: Vec<(String, String)>,
    environment: bool,
    threads: usize,
    trial: Option<(PathBuf, Duration)>,
}

/// One for each driver and backend. They share a list because a `static` cannot be generic.
static KEPT: Mutex<Vec<Kept>> = Mutex::new(Vec::new());

struct Kept {
    owner: TypeId,
    /// The latest host's settings.
    settings: Settings,
    /// Whether the owner has tried to start with those settings.
    is_used: bool,
    /// The settings with which the owner has started or is starting. A process starts it only once.
    started: Option<Settings>,
}

/// Keeps a host's settings for the first use of the driver or backend `T`. It fails if they name a
/// library, and `T` has already started with another.
pub fn keep_settings<T: 'static>(settings: &Settings) -> Result<()> {
    let (owner, named) = (TypeId::of::<T>(), settings.option("library"));
    let mut kept = KEPT.lock();
    let earlier = kept.extract_if(.., |kept| kept.owner == owner).next();
    kept.push(Kept {
        owner,
        settings: settings.clone(),
        is_used: false,
        started: earlier.as_ref().and_then(|kept| kept.started.clone()),
    });
    drop(kept);
    earlier.map_or(Ok(()), |earlier| earlier.check_library(named))
}

impl Kept {
    /// Makes sure that no host's `library` is ignored silently, when a later host names `named`.
    fn check_library(&self, named: Option<&str>) -> Result<()> {
        let real = |path: &str| std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let Some(started) = &self.started else {
            let waiting = self.settings.option("library").filter(|_| !self.is_used);
            if let Some(lost) = waiting.filter(|&path| Some(real(path)) != named.map(real)) {
                tracing::warn!(
                    "{lost} will not be used, as a later runtime has given the plugin other settings"
                );
            }
            return Ok(());
        };
        match (started.option("library"), named) {
            (Some(first), Some(named)) if real(first) != real(named) => {
                let message = format!(
                    "it cannot use {named}, as this process has already started it with {first}"
                );
                return Err(Error::new(Status::INVALID_ARGUMENT, message));
            }
            // This is no error, because the library that the plugin found may be the same file.
            (None, Some(named)) => tracing::warn!(
                "naming {named} has no effect, as this process has already started the plugin with a library that it found"
            ),
            _ => {}
        }
        Ok(())
    }
}

impl Settings {
    /// # Safety
    ///
    /// `init` is a copy of what the host passed to the current call.
    pub(crate) unsafe fn read(init: &OpdockInit) -> Result<Self> {
        let text = |bytes| match str::from_utf8(bytes) {
            Ok(text) => Ok(text.to_owned()),
            Err(cause) => Err(Error::new(Status::INVALID_ARGUMENT, cause)),
        };
        let mut options = Vec::new();
        // SAFETY: the host lends the options for this call.
        for option in unsafe { borrow_slice(init.options, init.option_count) } {
            // SAFETY: and their text.
            let (key, value) = unsafe { (option.key.as_bytes(), option.value.as_bytes()) };
            options.push((text(key)?, text(value)?));
        }
        let environment = init.flags & OPDOCK_INIT_USE_ENVIRONMENT != 0;
        // SAFETY: the host lends the path for this call.
        let program = text(unsafe { init.trial_program.as_bytes() })?;
        let timeout = Duration::from_millis(init.trial_timeout);
        Ok(Self {
            options,
            environment,
            threads: init.threads.try_into()?,
            trial: (!program.is_empty()).then(|| (program.into(), timeout)),
        })
    }

    /// Starts the driver or backend `T` with the settings that were kept for it.
    pub(crate) fn start<T: 'static, R, E>(
        start: impl FnOnce(&Self) -> Result<R, E>,
    ) -> Result<R, E> {
        let is_ours = |kept: &&mut Kept| kept.owner == TypeId::of::<T>();
        let (mut settings, mut is_first) = (Self::default(), false);
        if let Some(kept) = KEPT.lock().iter_mut().find(is_ours) {
            (settings, is_first) = (kept.settings.clone(), kept.started.is_none());
            kept.is_used = true;
            // A driver may take seconds to start, and another host may name a library meanwhile.
            kept.started.get_or_insert(settings.clone());
        }
        start(&settings).inspect_err(|_| {
            if let Some(kept) = KEPT.lock().iter_mut().find(is_ours).filter(|_| is_first) {
                kept.started = None;
            }
        })
    }

    /// The last value that was given for this option.
    pub fn option(&self, key: &str) -> Option<&str> {
        self.options()
            .filter(|&(name, _)| name == key)
            .map(|(_, value)| value)
            .last()
    }

    /// Every option, as key and value.
    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Refuses any option but these, so that a misspelt one is not ignored. It suits `init`.
    pub fn allow_only(&self, keys: &[&str]) -> Result<()> {
        let Some((key, _)) = self.options().find(|(key, _)| !keys.contains(key)) else {
            return Ok(());
        };
        let message = match keys {
            [] => format!("it has no option {key:?}, or any other"),
            _ => format!("it has no option {key:?}, only {}", keys.join(", ")),
        };
        Err(Error::new(Status::INVALID_ARGUMENT, message))
    }

    /// Whether the host lets the plugin read environment variables.
    pub fn uses_environment(&self) -> bool {
        self.environment
    }

    /// How many threads the host's user allows for one pool, counting the caller's, if they said.
    pub fn threads(&self) -> Option<usize> {
        Some(self.threads).filter(|&threads| threads > 0)
    }

    /// The program and the deadline of the host's trials, if it makes any. A plugin that loads a
    /// library passes them to `opdock_dynlib::Trial`.
    pub fn trial(&self) -> Option<(&Path, Duration)> {
        (self.trial.as_ref()).map(|(program, timeout)| (&**program, *timeout))
    }

    /// The exact file that the user named for the plugin to load, and the setting that names it:
    /// the option `library`, or else `variable` if the environment may be read.
    pub fn library<'a>(&self, variable: &'a str) -> Option<(PathBuf, &'a str)> {
        if let Some(path) = self.option("library") {
            return Some((path.into(), "the option `library`"));
        }
        let path = self.environment.then(|| std::env::var_os(variable))??;
        (!path.is_empty()).then(|| (path.into(), variable))
    }
}

impl fmt::Debug for Settings {
    /// Without the options' values, which may be secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.options().map(|(key, _)| key).collect();
        f.debug_struct("Settings")
            .field("options", &keys)
            .field("environment", &self.environment)
            .finish()
    }
}
