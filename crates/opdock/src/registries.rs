//! The registries that a runtime's parts share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use opdock_device::Devices;
use opdock_fs::FileSystems;
use opdock_graph::Backends;
use opdock_host::{Origin, Plugin, Settings};
use opdock_once::fork::Mutex;
use opdock_registry::Registry;
use opdock_tensor::DeviceKind;

use crate::policy::GpuCode;

#[derive(Debug)]
pub(crate) struct Registries {
    // Backends use ops and devices, so they are dropped first.
    pub(crate) backends: Backends,
    pub(crate) ops: Registry,
    pub(crate) devices: Devices,
    pub(crate) filesystems: FileSystems,
    pub(crate) gpu_code: GpuCode,
    /// The backend that PJRT plugins share, once there is one.
    #[cfg(feature = "pjrt")]
    pub(crate) pjrt: opdock_once::Once<opdock_pjrt::Pjrt, opdock_graph::Error>,
    sources: Mutex<HashMap<DeviceKind, DriverSource>>,
}

/// The plugin behind a driver, with enough to load it again in a child process.
#[derive(Debug, Clone)]
pub(crate) struct DriverSource {
    pub(crate) plugin: Plugin,
    /// The name under which the plugin registered its driver.
    owner: String,
    /// The path is absolute, as the working directory may change. A linked plugin has none.
    pub(crate) file: Option<PathBuf>,
    pub(crate) settings: Settings,
}

impl Registries {
    pub(crate) fn new() -> Self {
        let devices = Devices::new();
        Self {
            backends: Backends::new(),
            ops: Registry::with_allocator(Arc::new(devices.clone())),
            devices,
            filesystems: FileSystems::default(),
            gpu_code: GpuCode::default(),
            #[cfg(feature = "pjrt")]
            pjrt: opdock_once::Once::new(),
            sources: Mutex::default(),
        }
    }

    /// Records `plugin` as the source of each driver in its manifest.
    pub(crate) fn set_driver_source(&self, plugin: &Plugin, settings: &Settings) {
        let origin = plugin.origin();
        for name in plugin.manifest().devices() {
            let source = DriverSource {
                plugin: plugin.clone(),
                owner: origin.to_string(),
                file: match &origin {
                    Origin::File(path) => std::path::absolute(path).ok(),
                    _ => None,
                },
                settings: settings.clone(),
            };
            // The old source is bound to a name, so that it is dropped after the lock is released.
            let _replaced = self.sources.lock().insert(DeviceKind::named(name), source);
        }
    }

    /// The plugin behind the driver of `kind`, unless the program registered that driver itself.
    pub(crate) fn driver_source(&self, kind: DeviceKind) -> Option<DriverSource> {
        let source = self.sources.lock().get(&kind).cloned();
        source.filter(|source| self.devices.owner(kind) == Some(&source.owner))
    }
}
