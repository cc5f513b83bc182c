//! Making a runtime.
#![allow(
    unsafe_code,
    reason = "passes on the caller's decision to trust a library"
)]

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use opdock_abi::LinkedPlugin;
use opdock_cache::Cache;
use opdock_dynlib::Trial;
use opdock_host::{Build, Settings};
use opdock_registry::Pool;
use opdock_tensor::DeviceKind;

use crate::catalog::Catalog;
use crate::models::Models;
use crate::policy::{DevicePolicy, Policy};
use crate::registries::Registries;
use crate::threads::Threads;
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
    pool: Option<SharedPool>,
    defaults: Settings,
    device_policy: DevicePolicy,
    max_models: Option<usize>,
    max_model_bytes: Option<u64>,
    backoff: Option<(Duration, Duration)>,
    cache: Option<Cache>,
    /// The options of each built-in plugin, by its name.
    options: BTreeMap<String, AddOptions>,
}

#[derive(Clone)]
struct SharedPool(Arc<dyn Pool>);

// A builder never calls the pool, so a panic cannot leave the pool half changed.
impl std::panic::UnwindSafe for SharedPool {}
impl std::panic::RefUnwindSafe for SharedPool {}

impl std::fmt::Debug for SharedPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pool")
    }
}

impl Builder {
    /// Whether to register the plugins that the crate's features link in. On by default.
    pub fn built_ins(mut self, built_ins: bool) -> Self {
        self.no_built_ins = !built_ins;
        self
    }

    /// The most threads that one kernel's `parallel_for` uses, counting the caller's, up to 1024. It
    /// is also the size of the pool that a backend's models share, which the process's first runtime
    /// decides. The default is 0, which means one for each CPU, and for a backend each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.defaults.threads = threads.min(crate::threads::MAX_THREADS);
        self
    }

    /// Runs kernels' `parallel_for` on the program's own threads, so that the runtime starts none.
    pub fn pool(mut self, pool: Arc<dyn Pool>) -> Self {
        self.pool = Some(SharedPool(pool));
        self
    }

    /// Lets the runtime and its plugins read `OPDOCK_DEVICE`, `OPDOCK_CACHE`, the `OPDOCK_*_LIBRARY` variables and
    /// those that say where vendor libraries are. Off by default. For `OPDOCK_PLUGIN_PATH`, call
    /// [`Runtime::add_from_env`].
    ///
    /// The libraries that those variables lead to are trusted, as those on `LD_LIBRARY_PATH` are.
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

    /// Sets the policy by which devices are chosen for ops, for models and in the report.
    pub fn device_policy(mut self, policy: DevicePolicy) -> Self {
        self.device_policy = policy;
        self
    }

    /// Keeps at most this many models, unless more are held. Of those that nobody holds, the
    /// least recently used go first. By default all are kept.
    pub fn max_models(mut self, count: usize) -> Self {
        self.max_models = Some(count);
        self
    }

    /// As [`max_models`](Self::max_models), by the sum of their
    /// [`memory`](opdock_graph::CompiledGraph::memory).
    pub fn max_model_bytes(mut self, bytes: u64) -> Self {
        self.max_model_bytes = Some(bytes);
        self
    }

    /// After a model fails to load, the same load gets the same error at once for a while: for
    /// `first`, and then twice as long after each further failure, up to `longest`. By default
    /// every load is tried.
    pub fn load_backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.backoff = Some((first, longest));
        self
    }

    /// Keeps compiled models on disk too, where later processes find them. It outranks `OPDOCK_CACHE`,
    /// and without either there is no cache. A fault in the cache is a warning, and never fails a load.
    ///
    /// Its entries are code, so a folder that other users can write is not used.
    pub fn cache(mut self, cache: Cache) -> Self {
        self.cache = Some(cache);
        self
    }

    /// Passes a setting to the `init` of the built-in plugin with this name.
    pub fn option(self, plugin: &str, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.change_options(plugin, |options| options.option(key, value))
    }

    /// Names the exact file that the built-in plugin with this name loads, such as its driver.
    ///
    /// A process starts a driver or an engine once. If another runtime has already started it with
    /// a different file, the plugin fails to load in this runtime, and the error names both files.
    ///
    /// # Safety
    ///
    /// The caller must trust the file, as for [`AddOptions::library`].
    pub unsafe fn library(self, plugin: &str, path: impl AsRef<Path>) -> Self {
        // SAFETY: the caller trusts the file.
        self.change_options(plugin, |options| unsafe { options.library(path) })
    }

    /// As [`library`](Self::library), for one kind of device. ONNX Runtime has a build for each.
    ///
    /// # Safety
    ///
    /// The caller must trust the file, as for [`AddOptions::library`].
    pub unsafe fn library_for(
        self,
        plugin: &str,
        kind: DeviceKind,
        path: impl AsRef<Path>,
    ) -> Self {
        // SAFETY: the caller trusts the file.
        self.change_options(plugin, |options| unsafe { options.library_for(kind, path) })
    }

    pub(crate) fn change_options(
        mut self,
        plugin: &str,
        change: impl FnOnce(AddOptions) -> AddOptions,
    ) -> Self {
        let options = self.options.remove(plugin).unwrap_or_default();
        self.options.insert(plugin.to_owned(), change(options));
        self
    }

    /// Makes the runtime. No plugin is initialised and no driver is touched.
    pub fn build(mut self) -> Result<Runtime, AddError> {
        let registries = Arc::new(Registries::new());
        let named = self
            .defaults
            .environment
            .then(|| std::env::var_os("OPDOCK_CACHE"));
        let named = named.flatten().filter(|folder| !folder.is_empty());
        let cache = self.cache.or(named.map(Cache::new));
        let runtime = Runtime {
            models: Models::new(self.max_models, self.max_model_bytes, self.backoff, cache),
            catalog: Catalog::new(Arc::clone(&registries), self.defaults.clone()),
            policy: Policy::new(self.device_policy, Arc::clone(&registries), self.defaults),
            ops: registries.ops.clone(),
            registries,
        };
        let own = || Arc::new(Threads::new(runtime.catalog.defaults.threads)) as _;
        runtime
            .registry()
            .set_pool(self.pool.map_or_else(own, |pool| pool.0));
        for &plugin in BUILT_IN.iter().filter(|_| !self.no_built_ins) {
            let mut options = None;
            // Finding the plugin's name costs a second parse of its manifest, so it is done only
            // while there are options to match.
            if !self.options.is_empty() {
                let unset = Build::linked(plugin, Settings::new())?;
                options = self.options.remove(unset.manifest().name());
            }
            runtime.link_with(plugin, &options.unwrap_or_default())?;
        }
        let Some((name, _)) = self.options.pop_first() else {
            return Ok(runtime);
        };
        let modules = runtime.modules();
        let built_in = modules
            .iter()
            .map(|module| module.name().to_owned())
            .collect();
        Err(AddError::NotBuiltIn { name, built_in })
    }
}
