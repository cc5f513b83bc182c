//! How to load a plugin.
#![allow(
    unsafe_code,
    reason = "where a library that a plugin loads becomes trusted"
)]

use std::fmt;
use std::path::Path;

use opdock_dynlib::{LoadFlags, Trial};
use opdock_tensor::DeviceKind;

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
    /// How many threads the plugin may have in one pool, or 0 for its own choice.
    pub threads: usize,
    /// The options that name a library, as `unsafe` code has set them.
    trusted: Vec<(String, String)>,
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
        self.trust(LIBRARY.to_owned(), path.as_ref());
    }

    /// Sets an option such as `library[cuda]`, which names the file that a plugin loads for one kind
    /// of device. It is guarded as [`library`](Self::set_library) is.
    ///
    /// # Safety
    ///
    /// As for [`Self::set_library`].
    pub unsafe fn set_library_for(&mut self, kind: DeviceKind, path: impl AsRef<Path>) {
        self.trust(format!("{LIBRARY}[{kind}]"), path.as_ref());
    }

    fn trust(&mut self, key: String, path: &Path) {
        for list in [&mut self.options, &mut self.trusted] {
            list.retain(|(other, _)| *other != key);
            list.push((key.clone(), path.to_string_lossy().into_owned()));
        }
    }

    pub(crate) fn check(&self) -> Result<(), Cause> {
        let names_a_file = |key: &str| key.split('[').next() == Some(LIBRARY);
        let mut named = self.options.iter().filter(|(key, _)| names_a_file(key));
        match named.all(|option| self.trusted.contains(option)) {
            true => Ok(()),
            false => Err(Cause::UntrustedLibrary),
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
