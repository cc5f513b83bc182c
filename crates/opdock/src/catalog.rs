//! Which plugins a runtime has, and which it turned away.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use opdock_host::{Build, Offer, Origin, Plugin, State};
use opdock_once::Once;
use opdock_once::fork::{Mutex, MutexGuard};

use crate::{AddError, AddOptions, Module, Runtime};

/// A plugin that could not be added, or whose last load failed.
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

#[derive(Debug, Default)]
pub(crate) struct Catalog(Mutex<Lists>);

#[derive(Debug, Default)]
struct Lists {
    /// Threads that add one plugin meet in its cell.
    cells: HashMap<ByIdentity, Arc<Cell>>,
    modules: Vec<Module>,
    refused: BTreeMap<String, Failed>,
    shadowed: Vec<Shadowed>,
}

/// One registration of a plugin. Overriding starts a new one.
#[derive(Debug, Default)]
struct Cell {
    module: Once<Module, AddError>,
    /// What stays registered if this one fails.
    predecessor: Option<Module>,
}

/// A key under which the builds of one plugin are equal.
#[derive(Debug, Clone)]
pub(crate) struct ByIdentity(pub(crate) Build);

impl PartialEq for ByIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.0.identity() == other.0.identity()
    }
}

impl Eq for ByIdentity {}

impl Hash for ByIdentity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity().hash(state);
    }
}

impl Catalog {
    fn cell(&self, build: &Build, overriding: bool) -> Arc<Cell> {
        let mut lists = self.lock();
        let cell = lists.cells.entry(ByIdentity(build.clone())).or_default();
        if overriding && let Some(module) = cell.module.get() {
            *cell = Arc::new(Cell {
                module: Once::new(),
                predecessor: Some(module.clone()),
            });
        }
        Arc::clone(cell)
    }

    fn lock(&self) -> MutexGuard<'_, Lists> {
        self.0.lock()
    }
}

impl Runtime {
    /// The registered plugins, loaded or not, in the order in which they were added.
    pub fn modules(&self) -> Vec<Module> {
        self.catalog.lock().modules.clone()
    }

    /// The plugins that are loaded.
    pub fn loaded(&self) -> Vec<Module> {
        self.modules()
            .into_iter()
            .filter(|module| matches!(module.state(), State::Loaded))
            .collect()
    }

    /// What could not be added, and the registered plugins whose last load failed. Adding or loading
    /// one again retries it, and success takes it off this list.
    pub fn failed(&self) -> Vec<Failed> {
        let mut failed: Vec<_> = self.catalog.lock().refused.values().cloned().collect();
        for module in self.modules() {
            if let State::Failed(error) = module.state() {
                failed.push(Failed {
                    origin: module.origin(),
                    error: error.into(),
                });
            }
        }
        failed
    }

    /// The duplicates that were passed over.
    pub fn shadowed(&self) -> Vec<Shadowed> {
        self.catalog.lock().shadowed.clone()
    }

    /// Gives the module for `builds`, which have one identity, registering it if it is new.
    pub(crate) fn admit(&self, builds: &[Build], options: &AddOptions) -> Result<Module, AddError> {
        let admitted = self.find_or_register(builds, options);
        for build in builds {
            self.record(build.origin(), admitted.as_ref().err());
        }
        let module = admitted?;
        for build in builds {
            if let Offer::Shadowed(by) = module.plugin.offer(build.clone()) {
                self.shadow(build.origin().clone(), by);
            }
        }
        // For a plugin that was registered earlier, to load on first use.
        if options.load_now {
            module.load()?;
        }
        Ok(module)
    }

    fn find_or_register(&self, builds: &[Build], options: &AddOptions) -> Result<Module, AddError> {
        loop {
            let cell = self.catalog.cell(&builds[0], options.overriding);
            let mut ran = false;
            let result = cell.module.get_or_try_init(|| {
                ran = true;
                match &cell.predecessor {
                    Some(module) if !options.overriding => Ok(module.clone()),
                    predecessor => self.create(builds, options, predecessor.as_ref()),
                }
            });
            let is_ours = |error: &AddError| {
                builds.iter().any(|build| matches!(build.origin(), Origin::File(path) if error.path() == Some(path)))
            };
            return match result {
                // Something else may have taken its names since, so overriding registers anew.
                Ok(_) if options.overriding && !ran => continue,
                Ok(module) => Ok(module.clone()),
                // Another thread failed with another file, which says nothing about this one.
                Err(opdock_once::Error::Failed(error)) if !ran && !is_ours(&error) => continue,
                Err(opdock_once::Error::Failed(error)) => Err(error),
                Err(other) => Err(AddError::Interrupted {
                    origin: builds[0].origin().clone(),
                    reason: other.to_string(),
                }),
            };
        }
    }

    fn create(
        &self,
        builds: &[Build],
        options: &AddOptions,
        predecessor: Option<&Module>,
    ) -> Result<Module, AddError> {
        let has_build =
            |old: &&Module| !matches!(old.plugin.offer(builds[0].clone()), Offer::Shadowed(_));
        let kept = predecessor.filter(has_build).map(|old| old.plugin.clone());
        let plugin = kept.unwrap_or_else(|| Plugin::new(builds[0].clone()));
        for build in &builds[1..] {
            plugin.offer(build.clone());
        }
        if let State::Failed(error) = plugin.state()
            && builds.iter().all(|build| build.check_cpu().is_err())
        {
            return Err(error.into());
        }
        self.register(&plugin, options)
            .map_err(|error| self.explain(error, builds[0].origin()))?;
        let module = Module::new(plugin, &self.registry);
        let mut lists = self.catalog.lock();
        if let Some(old) = predecessor {
            lists.modules.retain(|known| known != old);
        }
        lists.modules.push(module.clone());
        drop(lists);
        if let Some(old) = predecessor.filter(|old| **old != module) {
            self.shadow(old.origin(), module.origin());
        }
        Ok(module)
    }

    /// A file that conflicts with itself has been replaced.
    fn explain(&self, error: AddError, origin: &Origin) -> AddError {
        let is_registered = || {
            self.modules()
                .iter()
                .any(|module| module.origin() == *origin)
        };
        match (error, origin) {
            (AddError::Conflict(_), Origin::File(path)) if is_registered() => {
                AddError::Replaced { path: path.clone() }
            }
            (error, _) => error,
        }
    }

    fn shadow(&self, origin: Origin, by: Origin) {
        let shadowed = Shadowed { origin, by };
        let mut lists = self.catalog.lock();
        if !lists.shadowed.contains(&shadowed) {
            lists
                .shadowed
                .retain(|earlier| earlier.origin != shadowed.by);
            lists.shadowed.push(shadowed.clone());
            drop(lists);
            tracing::info!(
                "{} is shadowed by {}, which has the same manifest",
                shadowed.origin,
                shadowed.by
            );
        }
    }

    /// Keeps the outcome of adding something, for [`Self::failed`] and for unknown-op errors.
    pub(crate) fn record(&self, origin: &Origin, error: Option<&AddError>) {
        let reason = error.map(AddError::reason);
        let mut lists = self.catalog.lock();
        if error.is_none() && lists.refused.is_empty() {
            return;
        }
        let name = origin.to_string();
        self.registry.set_skipped(&name, reason.as_deref());
        match error {
            Some(error) => lists.refused.insert(
                name,
                Failed {
                    origin: origin.clone(),
                    error: error.clone(),
                },
            ),
            None => lists.refused.remove(&name),
        };
    }
}
