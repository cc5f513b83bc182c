//! What a host tells a plugin.
#![allow(unsafe_code, reason = "reads the host's arguments")]

use std::any::TypeId;
use std::fmt;
use std::path::PathBuf;

use opdock_abi::{OPDOCK_INIT_USE_ENVIRONMENT, OpdockInit, borrow_slice};
use opdock_once::fork::Mutex;

use crate::{Error, Result, Status};

/// The options that a host's user gave for the plugin.
///
/// The key `library` is for a file that the plugin loads: a host can set it only in `unsafe` code.
#[derive(Clone, Default)]
pub struct Settings {
    options: Vec<(String, String)>,
    environment: bool,
}

/// The latest host's, for each driver and backend, as a `static` cannot be generic.
static KEPT: Mutex<Vec<(TypeId, Settings)>> = Mutex::new(Vec::new());

/// Keeps a host's settings for the first use of the driver or backend `T`.
pub fn keep_settings<T: 'static>(settings: &Settings) {
    let mut kept = KEPT.lock();
    kept.retain(|(owner, _)| *owner != TypeId::of::<T>());
    kept.push((TypeId::of::<T>(), settings.clone()));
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
        Ok(Self {
            options,
            environment,
        })
    }

    pub(crate) fn kept_for<T: 'static>() -> Self {
        let kept = KEPT.lock();
        let found = kept.iter().find(|(owner, _)| *owner == TypeId::of::<T>());
        found
            .map(|(_, settings)| settings.clone())
            .unwrap_or_default()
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
