//! What one host tells a filesystem.

use std::fmt;

/// The options that one host's user gave for the plugin.
#[derive(Clone)]
pub struct Settings {
    pub(super) options: Vec<(String, String)>,
    pub(super) environment: bool,
}

impl Settings {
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

    /// Whether the host lets the plugin read environment variables.
    pub fn uses_environment(&self) -> bool {
        self.environment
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
