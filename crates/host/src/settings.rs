//! How to load a plugin.
#![allow(
    unsafe_code,
    reason = "where a library that a plugin loads becomes trusted"
)]

use std::fmt;
use std::path::Path;

use opdock_dynlib::{LoadFlags, Trial};

use crate::Cause;

/// The option that names a file for a plugin to load.
const LIBRARY: &str = "library";

/// How to load one plugin, and what to tell it.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Symbol visibility and binding.
    pub flags: LoadFlags,
    /// Runs the library's constructors and `init` in a child process first.
    pub trial: Option<Trial>,
    /// Keys and values for the plugin's `init`. The last value of a key counts.
    pub options: Vec<(String, String)>,
    /// Whether the plugin may read opdock's environment variables.
    pub environment: bool,
    pub(crate) trusted_library: Option<String>,
}

impl Settings {
    /// Local symbols, no trial, no options and no environment.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the option `library`, which names the file that a plugin loads, such as its driver.
    /// A plugin gets that option in no other way. The path must be UTF-8.
    ///
    /// # Safety
    ///
    /// The file must be the library that the plugin expects, and its constructors and those of its
    /// dependencies must be sound to run.
    pub unsafe fn set_library(&mut self, path: impl AsRef<Path>) {
        let path = path.as_ref().to_string_lossy().into_owned();
        self.options.retain(|(key, _)| key != LIBRARY);
        self.options.push((LIBRARY.to_owned(), path.clone()));
        self.trusted_library = Some(path);
    }

    pub(crate) fn check(&self) -> Result<(), Cause> {
        let mut named = self.options.iter().filter(|(key, _)| key == LIBRARY);
        match named.any(|(_, path)| self.trusted_library.as_ref() != Some(path)) {
            true => Err(Cause::UntrustedLibrary),
            false => Ok(()),
        }
    }
}

impl fmt::Debug for Settings {
    /// Without the options' values, which may be secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.options.iter().map(|(key, _)| key).collect();
        f.debug_struct("Settings")
            .field("flags", &self.flags)
            .field("trial", &self.trial)
            .field("options", &keys)
            .field("environment", &self.environment)
            .finish()
    }
}
