//! A plugin that loads on first use.

use std::cmp::Reverse;
use std::fmt;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};

use opdock_dynlib::{Warning, gpu};
use opdock_once::Once;
use opdock_once::fork::{self, Mutex, MutexGuard};
use opdock_schema::Manifest;

use crate::loaded::Loaded;
use crate::{Build, Cause, Error, Origin};

/// A plugin, with one build or several for different machines. Clones share it, and are equal.
#[derive(Clone)]
pub struct Plugin(Arc<Shared>);

struct Shared {
    first: Build,
    /// The builds, best first.
    builds: Mutex<Vec<Entry>>,
    gpus: OnceLock<Box<Gpus>>,
    loaded: Once<Loaded, Error>,
    /// Each library that extends one of its backends, after that backend's name.
    libraries: Mutex<Vec<(String, String)>>,
}

type Gpus = dyn Fn() -> Vec<String> + Send + Sync + RefUnwindSafe + UnwindSafe;

#[derive(Clone)]
struct Entry {
    build: Build,
    state: State,
    /// Whether an earlier build is for the same machines. This one may link other libraries, such as
    /// another CUDA's, so it is tried if that one fails.
    is_spare: bool,
}

/// What has become of a plugin, or of one of its builds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum State {
    /// Its manifest has been read, and none of its code has run.
    Discovered,
    /// It is loaded and initialised.
    Loaded,
    /// The last attempt failed, or this CPU cannot run it. The next use tries again.
    Failed(Error),
}

/// What [`Plugin::offer`] did with a build.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offer {
    /// The plugin already has this file. If it is not loaded, the new path and settings replace the
    /// old ones when its last load failed, or when they set options or flags.
    Known,
    /// It is for other CPU features or GPUs than the plugin's builds, and is now one of them.
    Variant,
    /// It duplicates this build, and will be used only if that one does not load.
    Shadowed(Origin),
    /// It is a build of another plugin.
    Unrelated,
}

impl Plugin {
    /// A plugin with one build. Nothing is loaded.
    pub fn new(build: Build) -> Self {
        let builds = Mutex::new(vec![untried(build.clone(), false)]);
        Self(Arc::new(Shared {
            first: build,
            builds,
            gpus: OnceLock::new(),
            loaded: Once::new(),
            libraries: Mutex::default(),
        }))
    }

    /// Adds another build, if it has the same [identity](Build::identity).
    pub fn offer(&self, build: Build) -> Offer {
        if build.identity() != self.0.first.identity() {
            return Offer::Unrelated;
        }
        // Comparing may read files, so it is done without the lock.
        let earlier = self.lock().clone();
        let mut twins = earlier
            .iter()
            .filter(|entry| entry.build.has_targets_of(&build));
        let twin = twins.next().map(|entry| entry.build.origin().clone());
        let mut builds = self.lock();
        let is_it = |entry: &&mut Entry| {
            entry.build.is_same_as(&build)
                && entry.build.manifest().cpu_features() == build.manifest().cpu_features()
        };
        let Some(known) = builds.iter_mut().find(is_it) else {
            // A plugin that is linked in has no libraries of its own to lack.
            if !matches!(twin, Some(Origin::Linked(_))) {
                builds.push(untried(build, twin.is_some()));
                builds.sort_by_cached_key(|Entry { build, .. }| {
                    (build.check_cpu().is_err(), Reverse(build.rank()))
                });
            }
            return twin.map_or(Offer::Variant, Offer::Shadowed);
        };
        let is_shadowed = known.is_spare && !matches!(known.state, State::Loaded);
        match (&known.state, build.asks_more_than(&known.build)) {
            (State::Failed(_), _) | (State::Discovered, true) => known.build = build,
            (State::Loaded, true) => {
                drop(builds);
                tracing::warn!(
                    "{} is loaded already, so its new options and flags do not apply",
                    build.origin()
                );
            }
            _ => {}
        }
        twin.filter(|_| is_shadowed)
            .map_or(Offer::Known, Offer::Shadowed)
    }

    /// Says how to learn the architectures of the GPUs that it will run on, such as `sm_90`. That is
    /// asked only when it loads, and only if its builds are for different GPUs. The first call counts.
    pub fn choose_by_gpus(&self, gpus: impl Fn() -> Vec<String> + Send + Sync + 'static) {
        let gpus = AssertUnwindSafe(gpus);
        fork::get_or_store(&self.0.gpus, || Box::new(move || (*gpus)()));
    }

    /// The architectures of the builds that are in use or may yet be, if none of them suits this GPU.
    pub fn gpu_mismatch(&self, gpu: &str) -> Option<Vec<String>> {
        let mut entries = self.lock().clone();
        let is_loaded = self.0.loaded.get().is_some();
        entries.retain(|entry| match entry.state {
            State::Loaded => true,
            _ => !is_loaded && entry.build.check_cpu().is_ok(),
        });
        let builds = entries.iter().map(|entry| &entry.build);
        let (fitting, mut others): (Vec<_>, Vec<_>) =
            builds.partition(|build| gpu::rank(build.gpu_architectures(), gpu).is_some());
        if !fitting.is_empty() {
            // The load would fall back on another build, unless that is broken too.
            others.retain(|build| !build.seems_broken());
        }
        if others.is_empty() || !fitting.iter().all(|build| build.seems_broken()) {
            return None;
        }
        let mut built = Vec::new();
        for name in others.iter().flat_map(|build| build.gpu_architectures()) {
            built.extend((!built.contains(name)).then(|| name.clone()));
        }
        Some(built)
    }

    /// The manifest of its first build. The others differ only in their machines and prose.
    pub fn manifest(&self) -> &Manifest {
        self.0.first.manifest()
    }

    /// The build that is loaded, or that will be tried first.
    pub fn origin(&self) -> Origin {
        self.current().origin().clone()
    }

    fn current(&self) -> Build {
        let builds = self.lock();
        let loaded = builds
            .iter()
            .find(|entry| matches!(entry.state, State::Loaded));
        loaded.unwrap_or(&builds[0]).build.clone()
    }

    /// Every build and what has become of it, in the order in which they are tried. A
    /// [shadowed](Offer::Shadowed) one is left out until it has been tried.
    pub fn builds(&self) -> Vec<(Origin, State)> {
        self.lock()
            .iter()
            .filter(|entry| !entry.is_spare || !matches!(entry.state, State::Discovered))
            .map(|entry| (entry.build.origin().clone(), entry.state.clone()))
            .collect()
    }

    /// The plugin is loaded if one of its builds is, and has failed if all of them have.
    pub fn state(&self) -> State {
        if self.0.loaded.get().is_some() {
            return State::Loaded;
        }
        let error = |entry: &Entry| match &entry.state {
            State::Failed(error) => Some(error.clone()),
            _ => None,
        };
        let errors: Option<Vec<_>> = self.lock().iter().map(error).collect();
        errors.map_or(State::Discovered, |errors| {
            State::Failed(all_failed(errors))
        })
    }

    /// What the loader noticed, once the plugin is loaded.
    pub fn warnings(&self) -> &[Warning] {
        self.0.loaded.get().map_or(&[], |loaded| &loaded.warnings)
    }

    /// Loads the plugin now, unless it is loaded: the best build for this machine, and the
    /// next if that fails. Threads that arrive meanwhile share the result. A failure is retried.
    pub fn load(&self) -> Result<(), Error> {
        self.loaded().map(|_| ())
    }

    /// How the registries name this plugin.
    pub(crate) fn owner(&self) -> String {
        self.current().label().to_owned()
    }

    pub(crate) fn loaded(&self) -> Result<&Loaded, Error> {
        self.0
            .loaded
            .get_or_try_init(|| self.try_builds())
            .map_err(|error| match error {
                opdock_once::Error::Failed(error) => error,
                other => Error::new(&self.origin(), Cause::Interrupted(other.to_string())),
            })
    }

    fn try_builds(&self) -> Result<Loaded, Error> {
        let mut builds: Vec<_> = self
            .lock()
            .iter()
            .map(|entry| entry.build.clone())
            .collect();
        let differ = builds.len() > 1
            && builds
                .iter()
                .any(|build| build.gpu_architectures() != builds[0].gpu_architectures());
        let gpus = self
            .0
            .gpus
            .get()
            .filter(|_| differ)
            .map_or_else(Vec::new, |gpus| gpus());
        let misfit = |build: &Build| {
            let built = build.gpu_architectures();
            let gpu = gpus
                .iter()
                .find(|gpu| gpu::rank(built, gpu).is_none())?
                .clone();
            Some(Error::new(
                build.origin(),
                Cause::Gpu {
                    built: built.to_vec(),
                    gpu,
                },
            ))
        };
        // The first GPU matters most. A build that suits none comes last, for its other kernels.
        builds.sort_by_cached_key(|build| {
            let ranks = Vec::from_iter(
                gpus.iter()
                    .map(|gpu| gpu::rank(build.gpu_architectures(), gpu)),
            );
            let runs_on = Vec::from_iter(ranks.iter().map(Option::is_some));
            (build.check_cpu().is_err(), Reverse((runs_on, ranks)))
        });
        let mut errors = Vec::new();
        for (index, build) in builds.iter().enumerate() {
            let result = build.load();
            self.set_state(
                build,
                result
                    .as_ref()
                    .map_or_else(|error| State::Failed(error.clone()), |_| State::Loaded),
            );
            match result {
                Ok(loaded) => {
                    for error in errors {
                        tracing::warn!(
                            "using {} instead of a better build: {error}",
                            build.origin()
                        );
                    }
                    for later in builds[index + 1..].iter().filter(|_| !gpus.is_empty()) {
                        if let Some(error) = later.check_cpu().err().or_else(|| misfit(later)) {
                            self.set_state(later, State::Failed(error));
                        }
                    }
                    tracing::debug!("loaded {}", build.origin());
                    return Ok(loaded);
                }
                Err(error) => errors.push(error),
            }
        }
        Err(all_failed(errors))
    }

    pub(crate) fn libraries(&self) -> MutexGuard<'_, Vec<(String, String)>> {
        self.0.libraries.lock()
    }

    fn set_state(&self, build: &Build, state: State) {
        if let Some(entry) = (self.lock().iter_mut()).find(|entry| entry.build.is_same_as(build)) {
            entry.state = state;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.builds.lock()
    }
}

fn untried(build: Build, is_spare: bool) -> Entry {
    let state = build
        .check_cpu()
        .map_or_else(State::Failed, |()| State::Discovered);
    Entry {
        build,
        state,
        is_spare,
    }
}

fn all_failed(mut errors: Vec<Error>) -> Error {
    match errors.len() {
        1 => errors.remove(0),
        _ => Error::new(&errors[0].origin().clone(), Cause::Builds(errors)),
    }
}

impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Plugin {}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plugin")
            .field("name", &self.manifest().name())
            .field("builds", &self.builds())
            .finish()
    }
}
