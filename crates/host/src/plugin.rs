//! A plugin that loads on first use.

use std::fmt;
use std::sync::Arc;

use opdock_dynlib::Warning;
use opdock_once::Once;
use opdock_once::fork::{Mutex, MutexGuard};
use opdock_schema::Manifest;

use crate::loaded::Loaded;
use crate::{Build, Cause, Error, Origin};

/// A plugin, with one build or one for each level of CPU. Clones share it, and are equal.
#[derive(Clone)]
pub struct Plugin(Arc<Shared>);

struct Shared {
    first: Build,
    /// The builds, best first.
    builds: Mutex<Vec<(Build, State)>>,
    loaded: Once<Loaded, Error>,
    /// Each library that extends one of its backends, after that backend's name.
    libraries: Mutex<Vec<(String, String)>>,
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
    /// It is for other CPU features than the plugin's builds, and is now one of them.
    Variant,
    /// It duplicates this build, and will not be used.
    Shadowed(Origin),
    /// It is a build of another plugin.
    Unrelated,
}

impl Plugin {
    /// A plugin with one build. Nothing is loaded.
    pub fn new(build: Build) -> Self {
        let builds = Mutex::new(vec![untried(build.clone())]);
        Self(Arc::new(Shared {
            first: build,
            builds,
            loaded: Once::new(),
            libraries: Mutex::default(),
        }))
    }

    /// Adds another build, if it has the same [identity](Build::identity).
    pub fn offer(&self, build: Build) -> Offer {
        if build.identity() != self.0.first.identity() {
            return Offer::Unrelated;
        }
        let mut builds = self.lock();
        let features = build.manifest().cpu_features();
        let same_cpu = |known: &Build| {
            let known = known.manifest().cpu_features();
            known.iter().all(|name| features.contains(name))
                && features.iter().all(|name| known.contains(name))
        };
        match builds.iter_mut().find(|(known, _)| same_cpu(known)) {
            Some((known, _)) if !known.is_same_as(&build) => {
                Offer::Shadowed(known.origin().clone())
            }
            Some((known, state)) => {
                match (state, build.asks_more_than(known)) {
                    (State::Failed(_), _) | (State::Discovered, true) => *known = build,
                    (State::Loaded, true) => {
                        drop(builds);
                        tracing::warn!(
                            "{} is loaded already, so its new options and flags do not apply",
                            build.origin()
                        );
                    }
                    _ => {}
                }
                Offer::Known
            }
            None => {
                builds.push(untried(build));
                builds.sort_by_cached_key(|(build, _)| {
                    (build.check_cpu().is_err(), u32::MAX - build.rank())
                });
                Offer::Variant
            }
        }
    }

    /// The manifest of its first build. The others differ only in CPU features and prose.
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
            .find(|(_, state)| matches!(state, State::Loaded));
        loaded.unwrap_or(&builds[0]).0.clone()
    }

    /// Every build and what has become of it, in the order in which they are tried.
    pub fn builds(&self) -> Vec<(Origin, State)> {
        self.lock()
            .iter()
            .map(|(build, state)| (build.origin().clone(), state.clone()))
            .collect()
    }

    /// The plugin is loaded if one of its builds is, and has failed if all of them have.
    pub fn state(&self) -> State {
        if self.0.loaded.get().is_some() {
            return State::Loaded;
        }
        let error = |(_, state): &(_, State)| match state {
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

    /// Loads the plugin now, unless it is loaded: the best build that this CPU can run, and the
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
        let builds: Vec<_> = self.lock().iter().map(|(build, _)| build.clone()).collect();
        let mut errors = Vec::new();
        for build in builds {
            let result = build.load();
            let state = match &result {
                Ok(_) => State::Loaded,
                Err(error) => State::Failed(error.clone()),
            };
            if let Some(entry) = (self.lock().iter_mut()).find(|entry| entry.0.is_same_as(&build)) {
                entry.1 = state;
            }
            match result {
                Ok(loaded) => {
                    for error in errors {
                        tracing::warn!(
                            "using {} instead of a better build: {error}",
                            build.origin()
                        );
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

    fn lock(&self) -> MutexGuard<'_, Vec<(Build, State)>> {
        self.0.builds.lock()
    }
}

fn untried(build: Build) -> (Build, State) {
    let state = build
        .check_cpu()
        .map_or_else(State::Failed, |()| State::Discovered);
    (build, state)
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
