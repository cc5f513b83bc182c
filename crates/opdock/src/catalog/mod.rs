//! Which libraries a runtime was offered, of what kind, and what became of each.
//!
//! Every library takes one road. Its kind's adapter reads it, and [`Catalog::admit`] opens it once,
//! registers all that it provides or nothing, and records the outcome for the report.

mod error;
mod folder;
pub(crate) mod kinds;
mod module;
mod options;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use error::{AddError, Conflict};
pub use folder::Outcome;
use foldhash::HashMap;
use kinds::plugin::Builds;
use kinds::{Batches, Code, Library};
pub use module::Module;
use opdock_abi::LinkedPlugin;
use opdock_host::{Build, Origin, Settings, State};
use opdock_once::Once;
use opdock_once::fork::Mutex;
pub use options::AddOptions;

use crate::policy::GpuCode;
use crate::registries::Registries;

/// A library that could not be added, or whose last load failed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Failed {
    /// The file or folder, or the built-in plugin.
    pub origin: Origin,
    /// Why.
    pub error: AddError,
}

/// A plugin that is not used, because another with the same manifest came first or overrode it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shadowed {
    /// The one that is not used.
    pub origin: Origin,
    /// The one that is.
    pub by: Origin,
}

#[derive(Debug)]
pub(crate) struct Catalog {
    pub(crate) registries: Arc<Registries>,
    /// The trial, the environment switch and the number of threads, which apply to every library.
    pub(crate) defaults: Settings,
    lists: Mutex<Lists>,
}

#[derive(Debug, Default)]
struct Lists {
    /// The current registration for each [identity](Library::identity).
    registrations: HashMap<String, Arc<Registration>>,
    modules: Vec<Module>,
    refused: BTreeMap<String, Failed>,
    shadowed: Vec<Shadowed>,
}

/// Threads that add the same library share one of these, so that it is registered once.
/// Overriding a library starts a new one.
#[derive(Debug, Default)]
struct Registration {
    module: Once<Module, AddError>,
    /// The module that stays registered if this registration fails.
    replaced: Option<Module>,
}

impl Catalog {
    pub(crate) fn new(registries: Arc<Registries>, defaults: Settings) -> Self {
        Self {
            registries,
            defaults,
            lists: Mutex::default(),
        }
    }

    /// # Safety
    ///
    /// The caller must trust the file, as [`Runtime::add`](crate::Runtime::add) describes.
    #[allow(unsafe_code, reason = "passes on the caller's trust")]
    pub(crate) unsafe fn add(&self, path: &Path, options: &AddOptions) -> Result<Module, AddError> {
        let options = self.complete(options);
        // SAFETY: the caller trusts the file.
        let library = unsafe { kinds::read(path, &options) }
            .inspect_err(|error| self.record(&Origin::File(path.to_owned()), Some(error)))?;
        self.admit(&*library, &options)
    }

    pub(crate) fn link(
        &self,
        plugin: LinkedPlugin,
        options: &AddOptions,
    ) -> Result<Module, AddError> {
        let options = self.complete(options);
        let build = Build::linked(plugin, options.settings.clone())?;
        self.admit(&Builds(vec![build]), &options)
    }

    pub(crate) fn modules(&self) -> Vec<Module> {
        self.lists.lock().modules.clone()
    }

    /// The files that extend the backend of this name. They are part of each of its models' keys.
    pub(crate) fn extensions_of(&self, backend: &str) -> Vec<String> {
        let modules = self.modules().into_iter();
        let extending = modules.filter(|module| module.kind().extends == Some(backend));
        extending
            .map(|module| module.origin().to_string())
            .collect()
    }

    pub(crate) fn failed(&self) -> Vec<Failed> {
        let mut failed: Vec<_> = self.lists.lock().refused.values().cloned().collect();
        for module in self.modules() {
            if let State::Failed(error) = module.state() {
                let (origin, error) = (module.origin(), error.into());
                failed.push(Failed { origin, error });
            }
        }
        failed
    }

    pub(crate) fn shadowed(&self) -> Vec<Shadowed> {
        let mut shadowed = self.lists.lock().shadowed.clone();
        // One that has been tried, as the first did not load, is one of its plugin's builds now.
        let tried = Vec::from_iter(self.modules().iter().flat_map(Module::builds));
        shadowed.retain(|entry| tried.iter().all(|(origin, _)| *origin != entry.origin));
        shadowed
    }

    /// Adds the runtime's own settings to a caller's options.
    fn complete(&self, options: &AddOptions) -> AddOptions {
        let mut options = options.clone();
        options.settings.trial.clone_from(&self.defaults.trial);
        options.settings.environment = self.defaults.environment;
        options.settings.threads = self.defaults.threads;
        options
    }

    /// Gives the module for `library`, and registers it if it is new.
    fn admit(&self, library: &dyn Library, options: &AddOptions) -> Result<Module, AddError> {
        let admitted = self.find_or_register(library, options);
        for origin in library.origins() {
            self.record(&origin, admitted.as_ref().err());
        }
        let module = admitted?;
        for (origin, by) in library.join(&module.code) {
            self.shadow(Shadowed { origin, by });
        }
        // The module may have been registered earlier, to load on first use.
        if options.load_now {
            module.load()?;
        }
        Ok(module)
    }

    fn find_or_register(
        &self,
        library: &dyn Library,
        options: &AddOptions,
    ) -> Result<Module, AddError> {
        let is_ours = |error: &AddError| {
            let origin = error.path().map(|path| Origin::File(path.to_owned()));
            origin.is_some_and(|origin| library.origins().contains(&origin))
        };
        loop {
            let registration = self.registration(library.identity(), options.overriding);
            let mut ran = false;
            let result = registration.module.get_or_try_init(|| {
                ran = true;
                match &registration.replaced {
                    Some(module) if !options.overriding => Ok(module.clone()),
                    replaced => self.create(library, options, replaced.as_ref()),
                }
            });
            return match result {
                // Another library may have taken the names since, so an override registers again.
                Ok(_) if options.overriding && !ran => continue,
                Ok(module) => Ok(module.clone()),
                // Another thread failed with another file, which says nothing about this one.
                Err(opdock_once::Error::Failed(error)) if !ran && !is_ours(&error) => continue,
                Err(opdock_once::Error::Failed(error)) => Err(error),
                Err(other) => Err(AddError::Interrupted {
                    origin: library.origins().remove(0),
                    reason: other.to_string(),
                }),
            };
        }
    }

    fn registration(&self, identity: &str, overriding: bool) -> Arc<Registration> {
        let mut lists = self.lists.lock();
        let current = lists.registrations.entry(identity.to_owned()).or_default();
        if overriding && let Some(module) = current.module.get() {
            *current = Arc::new(Registration {
                module: Once::new(),
                replaced: Some(module.clone()),
            });
        }
        Arc::clone(current)
    }

    fn create(
        &self,
        library: &dyn Library,
        options: &AddOptions,
        replaced: Option<&Module>,
    ) -> Result<Module, AddError> {
        let (code, mut batches) = library.open(self, replaced.map(|old| &old.code))?;
        let unavailable = std::mem::take(&mut batches.unavailable_ops);
        self.register(&code, batches, options)?;
        let module = Module::new(library.kind(), code, &self.registries.ops, unavailable);
        let mut lists = self.lists.lock();
        if let Some(old) = replaced {
            lists.modules.retain(|known| known != old);
        }
        lists.modules.push(module.clone());
        drop(lists);
        if let Some(old) = replaced.filter(|old| **old != module) {
            let (origin, by) = (old.origin(), module.origin());
            self.shadow(Shadowed { origin, by });
        }
        Ok(module)
    }

    /// Reserves the names in every registry, and then commits them all.
    fn register(
        &self,
        code: &Code,
        batches: Batches,
        options: &AddOptions,
    ) -> Result<(), AddError> {
        // The four registries have the same methods, but share no trait.
        macro_rules! reserve {
            ($batch:ident, $registry:ident) => {{
                let reserved = batches.$batch.map(|mut batch| {
                    batch.overriding(options.overriding);
                    self.registries.$registry.prepare(batch)
                });
                reserved
                    .transpose()
                    .map_err(|cause| self.conflict(code, Arc::new(cause)))?
            }};
        }
        let ops = reserve!(ops, ops);
        let drivers = reserve!(drivers, devices);
        let backends = reserve!(backends, backends);
        let filesystems = reserve!(filesystems, filesystems);
        let library = (code.origin(), code.manifest(), code.plugin());
        GpuCode::add(&self.registries, library, &options.settings);
        if let Some(plugin) = code.plugin() {
            // Loading comes after reserving, so that a plugin that conflicts never runs.
            if options.load_now {
                plugin.load()?;
            }
            self.registries.set_driver_source(plugin, &options.settings);
        }
        drivers.into_iter().for_each(|drivers| drivers.commit());
        backends.into_iter().for_each(|backends| backends.commit());
        filesystems.into_iter().for_each(|schemes| schemes.commit());
        // Ops come last, so that whoever sees them also sees the devices that they run on.
        ops.into_iter().for_each(|ops| ops.commit());
        Ok(())
    }

    fn conflict(&self, code: &Code, cause: Arc<dyn std::error::Error + Send + Sync>) -> AddError {
        let origin = code.origin();
        // A plugin can conflict with its own path only if the file has another manifest now.
        let is_old_version = |old: &Module| old.code.plugin().is_some() && old.origin() == origin;
        match &origin {
            Origin::File(path) if self.modules().iter().any(is_old_version) => {
                AddError::Replaced { path: path.clone() }
            }
            _ => AddError::Conflict(Conflict { origin, cause }),
        }
    }

    fn shadow(&self, shadowed: Shadowed) {
        let Shadowed { origin, by } = &shadowed;
        let mut lists = self.lists.lock();
        if !lists.shadowed.contains(&shadowed) {
            lists.shadowed.retain(|earlier| earlier.origin != *by);
            lists.shadowed.push(shadowed.clone());
            drop(lists);
            tracing::info!("{origin} is shadowed by {by}, which has the same manifest");
        }
    }

    /// Keeps the outcome of adding something, for [`Self::failed`] and for unknown-op errors.
    fn record(&self, origin: &Origin, error: Option<&AddError>) {
        let reason = error.map(AddError::reason);
        let mut lists = self.lists.lock();
        if error.is_none() && lists.refused.is_empty() {
            return;
        }
        let (name, origin) = (origin.to_string(), origin.clone());
        self.registries.ops.set_skipped(&name, reason.as_deref());
        match error.cloned() {
            Some(error) => lists.refused.insert(name, Failed { origin, error }),
            None => lists.refused.remove(&name),
        };
    }
}
