//! What a compiled graph owns, and the order in which it lets go.

use std::fmt;
use std::sync::Arc;

use opdock_once::fork;
use opdock_tensor::DeviceId;

use crate::gate::Gate;
use crate::{Engine, Failure, Graph};

/// The device to compile for, and optionally a claim on it that must outlive the graph.
#[derive(Clone)]
pub struct Target {
    device: DeviceId,
    claim: Option<Arc<Claim>>,
}

type Release = Box<dyn FnOnce() -> Result<(), Failure> + Send + Sync>;

struct Claim(Option<Release>);

impl Target {
    /// A target whose `release` is called exactly once: after the graphs and engines made for it
    /// have been released, and its clones dropped. A failure is logged.
    pub fn with_release(
        device: DeviceId,
        release: impl FnOnce() -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        Self {
            device,
            claim: Some(Arc::new(Claim(Some(Box::new(release))))),
        }
    }

    /// The device.
    pub fn device(&self) -> DeviceId {
        self.device
    }
}

impl From<DeviceId> for Target {
    fn from(device: DeviceId) -> Self {
        Self {
            device,
            claim: None,
        }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("device", &self.device)
            .field("claimed", &self.claim.is_some())
            .finish()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(Err(failure)) = self.0.take().map(Failure::catch) {
            tracing::warn!("releasing a graph's device failed: {failure}");
        }
    }
}

/// The parts of a graph, filled in as they are made, so that a failed build releases them too.
pub(crate) struct Parts {
    pub(crate) graph: Option<Box<dyn Graph>>,
    pub(crate) engine: Option<Box<dyn Engine>>,
    pub(crate) target: Target,
    backend: crate::RegisteredBackend,
    gate: Option<&'static Gate>,
    generation: u64,
}

impl Parts {
    pub(crate) fn new(
        backend: crate::RegisteredBackend,
        gate: Option<&'static Gate>,
        target: Target,
    ) -> Self {
        Self {
            graph: None,
            engine: None,
            target,
            backend,
            gate,
            generation: fork::generation(),
        }
    }

    pub(crate) fn backend(&self) -> &crate::RegisteredBackend {
        &self.backend
    }

    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    fn release_now(&mut self) {
        let backend = self.backend.name();
        if let Some(Err(failure)) = self
            .graph
            .take()
            .map(|graph| Failure::catch(|| graph.release()))
        {
            tracing::warn!("{backend} failed to release a graph: {failure}");
        }
        if let Some(Err(failure)) = self
            .engine
            .take()
            .map(|engine| Failure::catch(|| engine.close()))
        {
            tracing::warn!("{backend} failed to release an engine: {failure}");
        }
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        if self.is_inherited() {
            // This is a forked child, and only its parent may release these.
            std::mem::forget((
                self.graph.take(),
                self.engine.take(),
                self.target.claim.take(),
                self.backend.clone(),
            ));
            return;
        }
        let in_turn = Gate::pass(self.gate, || {
            self.release_now();
            Ok(())
        });
        // The gate refuses if this drop comes from within one of the backend's own calls.
        if let (Err(_), Some(gate)) = (in_turn, self.gate)
            && self.engine.is_some()
        {
            gate.defer(Self {
                graph: self.graph.take(),
                engine: self.engine.take(),
                target: self.target.clone(),
                backend: self.backend.clone(),
                gate: None,
                generation: self.generation,
            });
        }
    }
}
