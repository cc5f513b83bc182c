//! How to load a plugin.

use std::fmt;

use opdock_dynlib::{LoadFlags, Trial};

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
}

impl Settings {
    /// Local symbols, no trial, no options and no environment.
    pub fn new() -> Self {
        Self::default()
    }
}

impl fmt::Debug for Settings {
    /// Without the options' values, which may be secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("flags", &self.flags)
            .field("trial", &self.trial)
            .field(
                "options",
                &self.options.iter().map(|(key, _)| key).collect::<Vec<_>>(),
            )
            .field("environment", &self.environment)
            .finish()
    }
}
