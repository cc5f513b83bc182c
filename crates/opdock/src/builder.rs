//! Making a runtime.

use std::sync::Arc;

use opdock_abi::LinkedPlugin;
use opdock_device::Devices;
use opdock_dynlib::Trial;
use opdock_host::{Build, Settings};
use opdock_registry::Registry;

use crate::{AddError, AddOptions, Runtime};

/// The plugins that this build of the crate has linked in.
const BUILT_IN: &[LinkedPlugin] = &[
    #[cfg(feature = "cpu")]
    opdock_plugin_cpu::PLUGIN,
    #[cfg(feature = "onnxruntime")]
    opdock_plugin_onnxruntime::PLUGIN,
    #[cfg(feature = "rten")]
    opdock_plugin_rten::PLUGIN,
    #[cfg(feature = "cuda")]
    opdock_plugin_cuda::PLUGIN,
    #[cfg(feature = "hip")]
    opdock_plugin_hip::PLUGIN,
    #[cfg(feature = "opencl")]
    opdock_plugin_opencl::PLUGIN,
    #[cfg(feature = "object-store")]
    opdock_plugin_object_store::PLUGIN,
];

/// The settings of a [`Runtime`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    no_built_ins: bool,
    defaults: Settings,
    pub(crate) model_limits: crate::models::Limits,
    /// By the name of the built-in plugin.
    options: Vec<(String, AddOptions)>,
}

impl Builder {
    /// Whether to register the plugins that the crate's features link in. On by default.
    pub fn built_ins(mut self, built_ins: bool) -> Self {
        self.no_built_ins = !built_ins;
        self
    }

    /// Lets the runtime and its plugins read `OPDOCK_DEVICE`, the `OPDOCK_*_LIBRARY` variables and
    /// those that say where vendor libraries are. Off by default. For `OPDOCK_PLUGIN_PATH`, call
    /// [`Runtime::add_from_env`].
    pub fn environment(mut self, environment: bool) -> Self {
        self.defaults.environment = environment;
        self
    }

    /// Loads each shared library in a child process first, so that a constructor or an `init` that
    /// crashes, exits or hangs is an error here. See [`trial_main`](crate::trial_main).
    pub fn trial(mut self, trial: Trial) -> Self {
        self.defaults.trial = Some(trial);
        self
    }

    /// Passes a setting to the `init` of the built-in plugin with this name.
    pub fn option(
        mut self,
        plugin: &str,
        key: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        self.options
            .push((plugin.to_owned(), AddOptions::new().option(key, value)));
        self
    }

    /// Makes the runtime. No plugin is initialised and no driver is touched.
    pub fn build(self) -> Result<Runtime, AddError> {
        let devices = Devices::new();
        let runtime = Runtime {
            registry: Registry::with_allocator(Arc::new(devices.clone())),
            devices,
            device_sources: Default::default(),
            models: crate::models::Models::new(self.model_limits),
            filesystems: Default::default(),
            catalog: Default::default(),
            defaults: self.defaults,
        };
        for &plugin in BUILT_IN.iter().filter(|_| !self.no_built_ins) {
            let unset = Build::linked(plugin, Settings::new())?;
            let mut options = AddOptions::new();
            for (_, given) in self
                .options
                .iter()
                .filter(|(name, _)| name == unset.manifest().name())
            {
                options
                    .settings
                    .options
                    .extend_from_slice(&given.settings.options);
            }
            runtime.link_with(plugin, &options)?;
        }
        let built_in: Vec<_> = runtime
            .modules()
            .iter()
            .map(|module| module.name().to_owned())
            .collect();
        match self
            .options
            .into_iter()
            .find(|(name, _)| !built_in.contains(name))
        {
            Some((name, _)) => Err(AddError::NotBuiltIn { name, built_in }),
            None => Ok(runtime),
        }
    }
}
