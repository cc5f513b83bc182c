//! What a runtime remembers for choosing devices.

use std::collections::HashMap;
use std::path::PathBuf;

use opdock_host::{Origin, Plugin, Settings};
use opdock_once::fork::Mutex;
use opdock_tensor::DeviceKind;

use crate::warned::Warned;

/// The plugin behind each kind of device, and the warnings already given.
#[derive(Debug, Default)]
pub(crate) struct Sources {
    plugins: Mutex<HashMap<DeviceKind, Source>>,
    warned: Warned,
}

/// Enough to load a plugin again in a child process.
#[derive(Debug, Clone)]
pub(super) struct Source {
    pub(super) plugin: Plugin,
    /// The name under which it registered.
    owner: String,
    /// Absolute, as the working directory may change. `None` for a plugin that is linked in.
    pub(super) file: Option<PathBuf>,
    pub(super) settings: Settings,
}

impl Sources {
    pub(crate) fn record(&self, plugin: &Plugin, settings: &Settings) {
        let origin = plugin.origin();
        for name in plugin.manifest().devices() {
            let source = Source {
                plugin: plugin.clone(),
                owner: origin.to_string(),
                file: match &origin {
                    Origin::File(path) => std::path::absolute(path).ok(),
                    _ => None,
                },
                settings: settings.clone(),
            };
            let replaced = self.plugins.lock().insert(DeviceKind::named(name), source);
            drop(replaced);
        }
    }

    /// The plugin, unless something else has overridden its driver and is now the `owner`.
    pub(super) fn get(&self, kind: DeviceKind, owner: &str) -> Option<Source> {
        let plugins = self.plugins.lock();
        plugins.get(&kind).filter(|s| s.owner == owner).cloned()
    }

    /// Logs `warning`, unless this runtime has done so before.
    pub(super) fn warn_once(&self, warning: String) {
        if self.warned.is_new(&warning) {
            tracing::warn!("{warning}");
        }
    }
}
