//! The front of a runtime, which owns its parts and forwards to them.
#![allow(
    unsafe_code,
    reason = "passes on the caller's decision to trust a library"
)]

use std::path::Path;
use std::sync::Arc;

use opdock_abi::LinkedPlugin;
use opdock_device::Devices;
use opdock_dynlib::Task;
use opdock_fs::FileSystems;
use opdock_graph::{Backends, CompiledGraph, GraphMap, RegisteredBackend};
use opdock_host::State;
use opdock_registry::{Call, Error, Op, Registry};

use crate::Builder;
use crate::catalog::{AddError, AddOptions, Catalog, Failed, Module, Outcome, Shadowed};
use crate::devices::CpuFallbackCall;
use crate::models::{Model, ModelCause, ModelError, ModelSpec, Models, in_order_of_choice};
use crate::policy::{DevicePolicy, DeviceSelector, Policy};
use crate::registries::Registries;
use crate::report::Report;

/// Libraries, and the ops, devices and backends that they provide. Any number of threads may share
/// one, and a process may have several.
///
/// Handles that it gives out keep what they need alive, so it may be dropped before them, or never.
#[derive(Debug)]
pub struct Runtime {
    // The models come first, so that they are dropped before their backends and devices.
    pub(crate) models: Models,
    pub(crate) catalog: Catalog,
    pub(crate) policy: Policy,
    pub(crate) registries: Arc<Registries>,
    /// The same as `registries.ops`, so that a call follows one pointer fewer.
    pub(crate) ops: Registry,
}

impl Runtime {
    /// A runtime with the built-in plugins, which reads no environment variable.
    pub fn new() -> Result<Self, AddError> {
        Self::builder().build()
    }

    /// Starts making a runtime with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Starts a call of the op with this name. The call runs on the device that its tensors are on.
    #[inline(always)]
    pub fn call(&self, name: &str) -> Result<Call<'_>, Error> {
        self.ops.call(name)
    }

    /// A handle on the op with this name, for repeated calls.
    pub fn op(&self, name: &str) -> Result<Op, Error> {
        self.ops.op(name)
    }

    /// Every op, by name. No plugin is loaded for this.
    pub fn ops(&self) -> Vec<Op> {
        self.ops.ops()
    }

    /// The op registry, where closures can be registered beside the plugins' kernels.
    pub fn registry(&self) -> &Registry {
        &self.ops
    }

    /// Loads every plugin, probes every driver and backend, and says what it found.
    ///
    /// Drivers are probed in the runtime's [trial](Builder::trial) if it has one, and otherwise in
    /// this process. Whatever failed before is tried again, so a health page should keep a report
    /// for a while instead of making one for each request.
    pub fn report(&self) -> Report {
        Report::gather(&self.catalog, &self.policy)
    }

    /// Releases the compiled models, and then waits for the work that is queued on each device in
    /// use. Models that are still held are released when their last holder drops them.
    ///
    /// It can be repeated, and the runtime stays usable. Exit is clean without it.
    pub fn shutdown(&self) -> Result<(), opdock_device::Error> {
        self.models().clear();
        self.devices().synchronize()
    }

    /// Local files, and the URI schemes of the plugins. The first use of a scheme loads its plugin.
    ///
    /// Models are read through these. A Rust filesystem can be registered beside the plugins'.
    pub fn filesystems(&self) -> &FileSystems {
        &self.registries.filesystems
    }
}

/// Libraries.
impl Runtime {
    /// Registers a library of any [kind](crate::LibraryKind). A plugin is registered from its
    /// manifest, and none of its code runs until it is first used. Other kinds are loaded at once.
    ///
    /// The same file by any path, or another file with the same manifest, gives the same module.
    ///
    /// # Safety
    ///
    /// This is the decision to trust the file, which safe calls may load later. Its constructors,
    /// and those of its dependencies, must be sound to run, and it must follow the ABI of its kind.
    /// If it has a driver, that must share memory with any other of its kind that this process opens.
    ///
    /// A foreign library checks less than a plugin does. Each PyTorch op must be sound to call with
    /// the arguments that it will get, and a PJRT plugin with the models and cache folders that it will.
    pub unsafe fn add(&self, path: impl AsRef<Path>) -> Result<Module, AddError> {
        // SAFETY: the caller trusts the file.
        unsafe { self.add_with(path, &AddOptions::new()) }
    }

    /// Registers a library of any kind and loads it at once. If either fails, nothing is registered.
    ///
    /// # Safety
    ///
    /// The caller must trust the file, as for [`Self::add`].
    pub unsafe fn load(&self, path: impl AsRef<Path>) -> Result<Module, AddError> {
        // SAFETY: the caller trusts the file.
        unsafe { self.add_with(path, &AddOptions::new().load_now(true)) }
    }

    /// [`Self::add`] with options.
    ///
    /// # Safety
    ///
    /// The caller must trust the file, as for [`Self::add`]. Any signature that `options` declares
    /// for a function of the file must be true of that function.
    pub unsafe fn add_with(
        &self,
        path: impl AsRef<Path>,
        options: &AddOptions,
    ) -> Result<Module, AddError> {
        // SAFETY: the caller trusts the file and the options.
        unsafe { self.catalog.add(path.as_ref(), options) }
    }

    /// [`Self::add_with`], but a failure is only logged as a warning. The error for an unknown op
    /// names the file later, and [`Self::failed`] lists it.
    ///
    /// # Safety
    ///
    /// The caller must trust the file and the options, as for [`Self::add_with`].
    pub unsafe fn add_or_defer(
        &self,
        path: impl AsRef<Path>,
        options: &AddOptions,
    ) -> Option<Module> {
        // SAFETY: the caller trusts the file and the options.
        let added = unsafe { self.add_with(path, options) };
        added.inspect_err(|error| tracing::warn!("{error}")).ok()
    }

    /// Adds each plugin directly in a folder, in order of name, and returns an outcome for each
    /// shared library there. A file counts only if it has a manifest. One that fails is logged as a
    /// warning, and does not stop the others.
    ///
    /// # Safety
    ///
    /// The caller must trust every library in the folder, as for [`Self::add`].
    pub unsafe fn add_dir(&self, folder: impl AsRef<Path>) -> Result<Vec<Outcome>, AddError> {
        // SAFETY: the caller trusts the folder.
        unsafe { self.add_dir_with(folder, &AddOptions::new()) }
    }

    /// [`Self::add_dir`] with options.
    ///
    /// # Safety
    ///
    /// The caller must trust every library in the folder, as for [`Self::add`].
    pub unsafe fn add_dir_with(
        &self,
        folder: impl AsRef<Path>,
        options: &AddOptions,
    ) -> Result<Vec<Outcome>, AddError> {
        // SAFETY: the caller trusts the folder.
        unsafe { self.catalog.add_dir(folder.as_ref(), options) }
    }

    /// Adds the files and folders in `OPDOCK_PLUGIN_PATH`, in order, and logs each failure as a
    /// warning. Empty entries are ignored: they never stand for the working directory.
    ///
    /// # Safety
    ///
    /// The caller must trust every library that the variable leads to, as for [`Self::add_with`].
    pub unsafe fn add_from_env(&self, options: &AddOptions) -> Vec<Outcome> {
        // SAFETY: the caller trusts the variable.
        unsafe { self.catalog.add_from_env(options) }
    }

    /// Registers a plugin that is linked into this program, such as `my_plugin::PLUGIN`.
    pub fn link(&self, plugin: LinkedPlugin) -> Result<Module, AddError> {
        self.link_with(plugin, &AddOptions::new())
    }

    /// [`Self::link`] with options.
    pub fn link_with(
        &self,
        plugin: LinkedPlugin,
        options: &AddOptions,
    ) -> Result<Module, AddError> {
        self.catalog.link(plugin, options)
    }

    /// The registered libraries, loaded or not, in the order in which they were added.
    pub fn modules(&self) -> Vec<Module> {
        self.catalog.modules()
    }

    /// The libraries that are loaded.
    pub fn loaded(&self) -> Vec<Module> {
        let mut modules = self.modules();
        modules.retain(|module| matches!(module.state(), State::Loaded));
        modules
    }

    /// What could not be added, and the registered plugins whose last load failed. Adding or loading
    /// one again retries it, and success takes it off this list.
    pub fn failed(&self) -> Vec<Failed> {
        self.catalog.failed()
    }

    /// The duplicates that were passed over.
    pub fn shadowed(&self) -> Vec<Shadowed> {
        self.catalog.shadowed()
    }

    /// This runtime's trial, environment switch and devices, for a caller that uses
    /// [`Library::load`](crate::tvm_ffi::Library::load) itself instead of [`AddOptions::declare`].
    #[cfg(feature = "tvm-ffi")]
    pub fn tvm_ffi_options(&self) -> crate::tvm_ffi::Options {
        crate::tvm_ffi::loading(&self.catalog.defaults, &self.registries)
    }
}

/// Devices.
impl Runtime {
    /// The devices of every plugin, for memory, streams and copies. Closures can be registered here
    /// beside the plugins' drivers.
    pub fn devices(&self) -> &Devices {
        &self.registries.devices
    }

    /// The policy that the [builder](Builder::device_policy) set.
    pub fn device_policy(&self) -> &DevicePolicy {
        &self.policy.rules
    }

    /// Starts choosing a device. No driver is touched before [`DeviceSelector::select`].
    ///
    /// If the runtime [reads the environment](Builder::environment), `OPDOCK_DEVICE` names the
    /// [exact](DevicePolicy::exact) device for a policy that has none.
    pub fn select_device(&self) -> DeviceSelector<'_> {
        DeviceSelector::new(&self.policy)
    }

    /// Starts a call that runs on the CPU, with copies, if its tensors' device has no kernel for
    /// their element types and the CPU has one. This call asks for that, whatever the policy.
    ///
    /// That is decided before any work starts: a kernel that fails is an error. Falling back waits
    /// for all of the device's work, is reported in the result, and is logged once for each op.
    pub fn call_with_cpu_fallback<'a>(&'a self, op: &'a Op) -> CpuFallbackCall<'a> {
        CpuFallbackCall::new(&self.policy, op)
    }

    /// [`answer_trial`](crate::answer_trial), for a program that probes in a child process the
    /// devices that it links or registers itself. Call it on a runtime that is set up as the parent's.
    pub fn answer_trial(&self, task: &Task) -> Option<Result<Vec<u8>, String>> {
        crate::trial::answer_probe(task, Some(self)).or_else(|| crate::answer_trial(task))
    }
}

/// Models.
impl Runtime {
    /// Loads a model from a path or URI, with the first device and backend that accept it.
    ///
    /// It is compiled, and the drivers are probed, only if the map lacks it. It is always read and
    /// hashed: to skip that too, keep the [`Model`] or give it a [key](ModelSpec::key).
    pub fn load_model(&self, path: impl AsRef<Path>) -> Result<Model, ModelError> {
        self.load_model_with(&ModelSpec::file(path))
    }

    /// Loads a model as `spec` says. Threads that ask for the same one share one compilation.
    pub fn load_model_with(&self, spec: &ModelSpec<'_>) -> Result<Model, ModelError> {
        self.models.load(spec, &self.catalog, &self.policy)
    }

    /// The model that the map has under this key. Nothing is read or compiled.
    pub fn model(&self, key: &str) -> Option<Model> {
        self.models.get(key)
    }

    /// Compiles a model, and then puts it in the map under `key` in one step. Until then, or if it
    /// fails, requests for that key get the old model, which lives on while anyone holds it.
    ///
    /// Keep the result if the map has bounds, as they may drop a model that nobody holds. Put new
    /// files in place by renaming, as the old model [may have mapped](ModelSpec::file) its own.
    pub fn replace_model(&self, key: &str, spec: &ModelSpec<'_>) -> Result<Model, ModelError> {
        self.models.replace(key, spec, &self.catalog, &self.policy)
    }

    /// The map of compiled models, by [`Model::key`]: for looking up, removing and evicting.
    pub fn models(&self) -> &GraphMap<String, CompiledGraph, ModelCause> {
        &self.models.map
    }

    /// The [cache on disk](Builder::cache), if there is one.
    pub fn cache(&self) -> Option<&crate::Cache> {
        self.models.cache.as_ref()
    }

    /// Every backend, in the order in which they are tried. No plugin is loaded for this.
    pub fn backends_in_order(&self) -> Vec<RegisteredBackend> {
        in_order_of_choice(self.backends().list())
    }

    /// The backend registry, where Rust backends can be registered beside the plugins'.
    pub fn backends(&self) -> &Backends {
        &self.registries.backends
    }
}
