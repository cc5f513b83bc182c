//! Libraries that were built for ONNX Runtime: provider plugins and custom ops.
#![allow(unsafe_code, reason = "loads a library and calls the C API")]

use std::path::{Path, PathBuf};
use std::ptr;

use opdock_dynlib::{Library, LoadOptions, Symbol};
use opdock_plugin::backend::Trusted;
use opdock_plugin::once::Lock;
use opdock_plugin::{DeviceKind, Error, Result, Status};

use crate::cells::{Cells, from_once};
use crate::engine::Engine;
use crate::engines::Engines;
use crate::provider::{self, Provider};
use crate::settings::PluginOptions;
use crate::sys::{self, EpDevice, Owned, SessionOptions, c_path, c_string};
use crate::trial::{self, Job};
use crate::{dependencies, exit, turns};

/// The first minor version with the interface for provider plugins.
const HAS_PLUGINS: u32 = 23;

/// A loaded library. It serves one engine, because it keeps that engine's table in a static.
pub(crate) struct Extension {
    pub(crate) path: PathBuf,
    pub(crate) engine: &'static Engine,
    pub(crate) has_ops: bool,
    /// What its providers can run on, each after its provider's name.
    devices: Vec<(String, Device)>,
}

/// A provider's device, which lasts as long as its engine.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Device(pub(crate) *const EpDevice);

// SAFETY: the engine never changes or frees it, as no library is unregistered.
unsafe impl Send for Device {}
// SAFETY: as for `Send`.
unsafe impl Sync for Device {}

impl Extension {
    /// Adds the library to the first engine that takes it, unless that has been done.
    pub(crate) fn get(engines: &Engines, library: &Trusted) -> Result<&'static Self> {
        static CELLS: Cells<Extension> = Cells::new();
        let (path, mut first_error) = (library.path(), None);
        CELLS.get(path, || {
            for engine in engines.each(DeviceKind::CPU, |_| true) {
                // SAFETY: the host's user trusts the file.
                match engine.and_then(|it| unsafe { Self::attach(it, path, &engines.options) }) {
                    Ok(attached) => return Ok(attached),
                    // An engine that is too old says the least about the library.
                    Err(error) if first_error.as_ref().is_none_or(is_too_old) => {
                        first_error = Some(error);
                    }
                    Err(_) => {}
                }
            }
            Err(first_error.unwrap_or_else(|| "there is no ONNX Runtime".into()))
        })
    }

    /// # Safety
    ///
    /// The caller must trust the file.
    pub(crate) unsafe fn attach(
        engine: &'static Engine,
        path: &Path,
        options: &PluginOptions,
    ) -> Result<Self> {
        let file = opdock_dynlib::inspect(path).map_err(|error| error.to_string())?;
        let has = |symbols: &[Symbol], name| symbols.iter().any(|symbol| symbol.name == name);
        let is_provider = has(&file.exports, "CreateEpFactories");
        let has_ops = has(&file.exports, "RegisterCustomOps");
        let (name, version) = (path.display(), &engine.version);
        if is_provider && engine.api.minor() < HAS_PLUGINS {
            return Err(Error::new(
                Status::TOO_OLD,
                format_args!(
                    "{name} is a provider plugin, which needs ONNX Runtime 1.{HAS_PLUGINS} or later, not {version}\n\
                     help: run `pip install --upgrade onnxruntime`"
                ),
            ));
        }
        let job = (Job::Extension, &*path.to_string_lossy());
        // SAFETY: the caller trusts the file, and so what is installed with it.
        unsafe {
            let was_tried = trial::run(options, &engine.path, job, path)?;
            dependencies::load(path, &engine.path, options.environment)?;
            // Only the engine can load a library that calls back into it.
            if has(&file.imports, "Provider_GetHost") {
                provider::claim_bridge(engine)?;
            } else {
                let trial = options.trial.iter().filter(|_| !was_tried).cloned();
                Library::open_with(path, &trial.fold(LoadOptions::new(), LoadOptions::trial))
                    .map_err(|error| error.to_string())?;
            }
        }

        let (environment, _inside) = (engine.environment(options)?, exit::enter()?);
        let _turn = turns::alone()?;
        let mut this = Self {
            path: path.to_owned(),
            engine,
            has_ops,
            devices: Vec::new(),
        };
        let mut register = || {
            if is_provider {
                // Loading any provider takes the bridge, whether or not this one needs it.
                let _ = provider::claim_bridge(engine);
                this.register_providers(environment.raw)?;
            }
            let session = engine.session_options()?;
            this.register_ops(&session)?;
            engine.try_out(environment, &session)
        };
        let outcome = register();
        exit::register_hook();
        outcome.map_err(|error| format!("ONNX Runtime {version} refuses {name}: {error}"))?;
        Ok(this)
    }

    fn register_providers(&mut self, environment: *mut sys::Env) -> Result<()> {
        let (api, stem) = (self.engine.api, self.path.file_prefix().unwrap_or_default());
        // Some providers take their name from this one.
        let stem = stem.to_string_lossy();
        let name = stem.strip_prefix("lib").unwrap_or(&stem);
        let name = c_string(name.trim_start_matches("onnxruntime_providers_"))?;
        let list = || -> Result<Vec<_>> {
            let (mut first, mut count) = (ptr::null(), 0);
            // SAFETY: the call stores an array, which is copied before any other library is added.
            unsafe {
                api.GetEpDevices(environment, &mut first, &mut count)?;
                Ok(sys::items(first, count).to_vec())
            }
        };
        let (before, path) = (list()?, c_path(&self.path));
        // SAFETY: the library is trusted, and no session is being made.
        unsafe { api.RegisterExecutionProviderLibrary(environment, name.as_ptr(), path.as_ptr()) }?;
        for device in list()?.into_iter().filter(|it| !before.contains(it)) {
            // SAFETY: the device is live, and has a name.
            let name = unsafe { sys::text(api.EpDevice_EpName(device)) };
            self.devices
                .push((provider::short_name(&name), Device(device)));
        }
        Ok(())
    }

    /// Lets a session use its ops, if it has any.
    pub(crate) fn register_ops(&self, session: &Owned<SessionOptions>) -> Result<()> {
        // Libraries keep their domains in a static list, and not all of them lock it.
        static TURN: Lock = Lock::new();
        if !self.has_ops {
            return Ok(());
        }
        let (_turn, path) = (TURN.lock().map_err(from_once)?, c_path(&self.path));
        // SAFETY: the options are live, and the library is trusted and stays loaded.
        unsafe { (self.engine.api).RegisterCustomOpsLibrary_V2(session.raw(), path.as_ptr()) }
    }

    /// Its providers that have found a device.
    pub(crate) fn providers(&self) -> impl Iterator<Item = Provider> {
        let mut names: Vec<_> = self.devices.iter().map(|(name, _)| name).collect();
        names.sort();
        names.dedup();
        names.into_iter().map(|name| Provider {
            engine: self.engine,
            name: name.clone(),
            file: Some(self.path.clone()),
            devices: (self
                .devices
                .iter()
                .filter(|it| it.0 == *name)
                .map(|it| it.1))
            .collect(),
        })
    }

    /// Why it is of no use, if it is a provider plugin that has found no device.
    pub(crate) fn lack(&self) -> Option<String> {
        let name = self.path.display();
        (!self.has_ops && self.devices.is_empty())
            .then(|| format!("{name} loads, but finds no device that it can use"))
    }
}

fn is_too_old(error: &Error) -> bool {
    error.status() == Status::TOO_OLD
}
