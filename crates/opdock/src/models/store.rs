//! The way from a model's spec to its entry in the map.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use opdock_cache::Cache;
use opdock_graph::{
    Bounds, BuildError, CompiledGraph, Error, FailureKind, Fingerprint, GraphMap, Refusal,
};
use opdock_once::fork::Mutex;
use opdock_tensor::DeviceId;

use super::backoff::Backoff;
use super::choice::{Attempt, Choice, DRIVER};
use super::disk::Disk;
use super::{CacheUse, Model, ModelCause, ModelError, ModelSpec};
use crate::catalog::Catalog;
use crate::policy::{DevicePolicy, DeviceSelector, Policy, Probes};
use crate::problem::Indented;
use crate::warned::Warned;

/// The graphs that a runtime's backends have compiled.
#[derive(Debug)]
pub(crate) struct Models {
    pub(crate) map: GraphMap<String, CompiledGraph, ModelCause>,
    pub(crate) cache: Option<Cache>,
    backoff: Option<Backoff>,
    /// For each model and policy, its key in the map and the probes that chose its device. The key
    /// covers the device, so without these even a hit would have to probe the drivers.
    probed: Mutex<HashMap<Request, (String, Arc<Probes>)>>,
    /// These are bounded, because a warning names its model and a server may load models without end.
    warned: Warned<1024>,
}

type Request = (Fingerprint, DevicePolicy);

impl Models {
    pub(crate) fn new(
        max_entries: Option<usize>,
        max_bytes: Option<u64>,
        backoff: Option<(Duration, Duration)>,
        cache: Option<Cache>,
    ) -> Self {
        let bounds = Bounds::new()
            .entries(max_entries.unwrap_or(usize::MAX))
            .bytes(max_bytes.unwrap_or(u64::MAX), CompiledGraph::memory);
        Self {
            map: GraphMap::with_bounds(bounds),
            cache,
            backoff: backoff.map(Backoff::new),
            probed: Mutex::default(),
            warned: Warned::default(),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<Model> {
        self.map.get(key).map(|graph| Model::keyed(key, graph))
    }

    pub(crate) fn load(
        &self,
        spec: &ModelSpec<'_>,
        catalog: &Catalog,
        policy: &Policy,
    ) -> Result<Model, ModelError> {
        let load = || {
            with_rules(spec, policy, |rules| match &spec.key {
                Some(key) => self.load_by_key(spec, key, catalog, policy, rules),
                None => self.load_by_fingerprint(spec, catalog, policy, rules),
            })
        };
        let is_there = || {
            spec.key
                .as_ref()
                .is_some_and(|key| self.map.contains_key(key))
        };
        match &self.backoff {
            Some(backoff) if !is_there() => backoff.guard(spec, load),
            _ => load(),
        }
    }

    pub(crate) fn replace(
        &self,
        key: &str,
        spec: &ModelSpec<'_>,
        catalog: &Catalog,
        policy: &Policy,
    ) -> Result<Model, ModelError> {
        // The key has stood for the old model, so the cache goes by the content.
        let compile = |rules| self.compile(spec, None, catalog, policy, rules);
        let (graph, cache_use) = with_rules(spec, policy, compile)?;
        let mut model = Model::keyed(key, self.map.replace(key.to_owned(), graph));
        model.cache_use = cache_use;
        Ok(model)
    }

    /// Compiles or restores a model, whether or not the map has it.
    fn compile(
        &self,
        spec: &ModelSpec<'_>,
        key: Option<&str>,
        catalog: &Catalog,
        policy: &Policy,
        rules: DevicePolicy,
    ) -> Result<(CompiledGraph, Option<CacheUse>), ModelCause> {
        let devices = DeviceSelector::with_trial(policy).policy(rules);
        let mut choice = Choice::new(spec, &policy.registries)?;
        if key.is_none() || self.cache.is_none() {
            choice.read()?;
        }
        let ((graph, cache_use), refusals) =
            choice.first(devices, |attempt| self.build(attempt, key, catalog))?;
        self.log_fallback(spec, &graph, &refusals);
        Ok((graph.with_refusals(refusals), cache_use))
    }

    fn build(
        &self,
        attempt: &mut Attempt<'_, '_>,
        key: Option<&str>,
        catalog: &Catalog,
    ) -> Result<(CompiledGraph, Option<CacheUse>), ModelCause> {
        let Some(cache) = &self.cache else {
            return Ok((attempt.compile()?, None));
        };
        let warn = &|warning| self.warn_once(warning);
        Disk {
            cache,
            catalog,
            key,
            warn,
        }
        .graph(attempt)
    }

    fn load_by_key(
        &self,
        spec: &ModelSpec<'_>,
        key: &str,
        catalog: &Catalog,
        policy: &Policy,
        rules: DevicePolicy,
    ) -> Result<Model, ModelCause> {
        let (ran, cache_use) = (Cell::new(false), Cell::new(None));
        let build = || {
            ran.set(true);
            let (graph, used) = self.compile(spec, Some(key), catalog, policy, rules.clone())?;
            cache_use.set(used);
            Ok(graph)
        };
        let graph = loop {
            match self.map.get_or_build(key, build).map_err(flatten) {
                // That was another caller's build, whose policy or backend may differ from ours.
                Err(ModelCause::Device(_) | ModelCause::Graph(Error::Refused(_))) if !ran.get() => {
                }
                outcome => break outcome?,
            }
        };
        let (backend, device) = (graph.backend().name(), graph.device());
        if spec.backend.as_ref().is_some_and(|name| name != backend)
            || !policy.allows(&rules, device)
        {
            return Err(ModelCause::KeyInUse {
                key: key.to_owned(),
                backend: backend.to_owned(),
                device,
            });
        }
        let mut model = Model::keyed(key, graph);
        model.cache_use = cache_use.take();
        Ok(model)
    }

    fn load_by_fingerprint(
        &self,
        spec: &ModelSpec<'_>,
        catalog: &Catalog,
        policy: &Policy,
        rules: DevicePolicy,
    ) -> Result<Model, ModelCause> {
        let mut choice = Choice::new(spec, &policy.registries)?;
        choice.read()?;
        let request = (choice.fingerprint()?, rules.clone());
        let earlier = self.earlier_probes(&request);
        let probes = earlier.clone().unwrap_or_default();
        let devices = DeviceSelector::with_trial(policy)
            .policy(rules)
            .probes(Arc::clone(&probes));
        let ((key, graph, cache_use), refusals) = choice.first(devices, |attempt| {
            let key = cover(attempt.fingerprint()?, attempt.gather()?, catalog);
            let extensions = catalog.extensions_of(attempt.backend.name());
            let key = extensions.iter().fold(key, Fingerprint::and).to_string();
            let mut cache_use = None;
            let graph = self.map.get_or_build(&key, || {
                let graph;
                (graph, cache_use) = self.build(attempt, None, catalog)?;
                Ok(graph)
            });
            Ok((key, graph.map_err(flatten)?, cache_use))
        })?;
        if earlier.is_none() {
            self.keep_probes(request, key.clone(), probes);
        }
        self.log_fallback(spec, &graph, &refusals);
        let mut model = Model::new(key, refusals, graph);
        model.cache_use = cache_use;
        Ok(model)
    }

    /// The probes of an earlier load of this request, if the map still has its graph.
    fn earlier_probes(&self, request: &Request) -> Option<Arc<Probes>> {
        let (key, probes) = self.probed.lock().get(request).cloned()?;
        self.map.contains_key(&key).then_some(probes)
    }

    /// Also forgets the probes of the models that have left the map.
    fn keep_probes(&self, request: Request, key: String, probes: Arc<Probes>) {
        let in_map: HashSet<_> = self.map.keys().into_iter().collect();
        let mut probed = self.probed.lock();
        probed.retain(|_, (key, _)| in_map.contains(key));
        probed.insert(request, (key, probes));
    }

    /// Says so when a model did not get the best backend or device that is there.
    fn log_fallback(&self, spec: &ModelSpec<'_>, graph: &CompiledGraph, refusals: &[Refusal]) {
        let (backend, device) = (graph.backend().name(), graph.device());
        let mut reasons = String::new();
        // The policy has warned of broken drivers already.
        for refusal in refusals.iter().filter(|refusal| refusal.backend != DRIVER) {
            // A backend that is not installed deserves a warning only if it leaves a GPU unused.
            if refusal.device == device && refusal.failure.kind() == FailureKind::NotInstalled {
                tracing::info!("passed over {refusal}");
            } else {
                let _ = write!(reasons, "\n{}", Indented(2, refusal));
            }
        }
        let model = spec.name();
        let fallback = format!("falling back to {backend} on {device} for {model}{reasons}");
        let dropped = format!("the provider's options are not used, as {model} runs on the CPU");
        for (applies, warning) in [
            (!reasons.is_empty(), fallback),
            (spec.drops_options(backend, device), dropped),
        ] {
            if applies {
                self.warn_once(warning);
            }
        }
    }

    fn warn_once(&self, warning: String) {
        if self.warned.is_new(&warning) {
            tracing::warn!("{warning}");
        }
    }
}

/// Calls `load` with the model's rules for its device, and completes its error.
fn with_rules<T>(
    spec: &ModelSpec<'_>,
    policy: &Policy,
    load: impl FnOnce(DevicePolicy) -> Result<T, ModelCause>,
) -> Result<T, ModelError> {
    let rules = spec.policy.as_ref().unwrap_or(&policy.rules).clone();
    let rules = spec.device.into_iter().fold(rules, DevicePolicy::exact);
    let allows_cpu = policy.allows(&rules, DeviceId::CPU);
    load(rules).map_err(|cause| ModelError::new(spec.name(), cause, allows_cpu))
}

/// Adds to `key` the libraries and the kernels behind these ops.
pub(super) fn cover(key: Fingerprint, ops: &[String], catalog: &Catalog) -> Fingerprint {
    ops.iter().fold(key, |key, op| cover_op(key, op, catalog))
}

fn cover_op(key: Fingerprint, name: &str, catalog: &Catalog) -> Fingerprint {
    let Ok(op) = catalog.registries.ops.op(name) else {
        return key;
    };
    let modules = catalog.modules();
    let providers = modules.iter().filter(|module| module.op(name).is_some());
    let key = providers.fold(key, |key, module| key.and(module.manifest().text()));
    op.kernels().fold(key, |key, kernel| {
        key.and(kernel.device().name())
            .and(kernel.owner())
            .and(kernel.signature().to_string())
    })
}

fn flatten(error: BuildError<ModelCause>) -> ModelCause {
    match error {
        BuildError::Failed(cause) => cause,
        BuildError::Panicked(message) => Error::BuilderPanicked(message).into(),
        _ => Error::Reentered.into(),
    }
}
