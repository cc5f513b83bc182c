//! The registries, side by side.

use opdock_device::Devices;
use opdock_host::{Plugin, Settings};
use opdock_registry::{Call, Error, Op, Registry};

use crate::catalog::Catalog;
use crate::{AddError, AddOptions, Builder, Conflict};

/// Plugins, and the ops, devices and backends that they provide. Any number of threads may share
/// one, and a process may have several.
///
/// Handles that it gives out keep what they need alive, so it may be dropped before them, or never.
#[derive(Debug)]
pub struct Runtime {
    pub(crate) models: crate::models::Models,
    pub(crate) registry: Registry,
    pub(crate) devices: Devices,
    pub(crate) device_sources: crate::devices::Sources,
    pub(crate) filesystems: opdock_fs::FileSystems,
    pub(crate) catalog: Catalog,
    /// The trial and the environment switch, which apply to every plugin.
    pub(crate) defaults: Settings,
}

impl Runtime {
    /// A runtime with the built-in plugins, which reads no environment variable.
    pub fn new() -> Result<Self, AddError> {
        Self::builder().build()
    }

    /// For other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Starts a call of the op with this name. The call runs on the device that its tensors are on.
    #[inline(always)]
    pub fn call(&self, name: &str) -> Result<Call<'_>, Error> {
        self.registry.call(name)
    }

    /// A handle on the op with this name, for repeated calls.
    pub fn op(&self, name: &str) -> Result<Op, Error> {
        self.registry.op(name)
    }

    /// Every op, by name. No plugin is loaded for this.
    pub fn ops(&self) -> Vec<Op> {
        self.registry.ops()
    }

    /// The op registry, where closures can be registered beside the plugins' kernels.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Releases the compiled models, and then waits for the work that is queued on each device in
    /// use. Models that are still held are released when their last holder drops them.
    ///
    /// It can be repeated, and the runtime stays usable. Exit is clean without it.
    pub fn shutdown(&self) -> Result<(), opdock_device::Error> {
        self.models().clear();
        self.devices.synchronize()
    }

    /// Registers all that `plugin` provides, or nothing.
    pub(crate) fn register(&self, plugin: &Plugin, options: &AddOptions) -> Result<(), AddError> {
        let origin = plugin.origin();
        let mut kernels = plugin.kernels();
        kernels.overriding(options.overriding);
        let kernels = self
            .registry
            .prepare(kernels)
            .map_err(|cause| Conflict::of(&origin, cause))?;
        let mut drivers = plugin.drivers();
        drivers.overriding(options.overriding);
        let drivers = self
            .devices
            .prepare(drivers)
            .map_err(|cause| Conflict::of(&origin, cause))?;
        let mut backends = plugin.backends(&self.registry);
        backends.overriding(options.overriding);
        let backends = self.models.backends.prepare(backends);
        let backends = backends.map_err(|cause| Conflict::of(&origin, cause))?;
        let mut filesystems = plugin.filesystems();
        filesystems.overriding(options.overriding);
        let filesystems = self.filesystems.prepare(filesystems);
        let filesystems = filesystems.map_err(|cause| Conflict::of(&origin, cause))?;
        // After the names are reserved, so that a plugin that conflicts never runs.
        if options.load_now {
            plugin.load()?;
        }
        self.device_sources.record(plugin, &options.settings);
        drivers.commit();
        backends.commit();
        filesystems.commit();
        // Ops last: whoever sees them also sees the devices that they run on.
        kernels.commit();
        Ok(())
    }
}
