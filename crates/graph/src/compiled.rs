use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use opdock_tensor::{DeviceId, TensorRef};

use crate::gate::Gate;
use crate::release::Parts;
use crate::stop::Watch;
use crate::{
    Error, Failure, Graph, Outputs, Placement, Program, Refusal, RegisteredBackend, Run,
    RunOptions, TensorInfo, inputs,
};

/// A program that a backend has compiled. Many threads may run it at once.
///
/// Dropping it releases the backend's graph, then its engine, then its [`Target`](crate::Target).
/// A failure or panic in one step is logged, and the others still happen. In the child of a `fork`
/// it neither runs nor releases anything.
pub struct CompiledGraph {
    parts: Parts,
    interface: Interface,
    run_gate: Option<&'static Gate>,
    refusals: Vec<Refusal>,
}

/// What is saved at compilation, because the program and its weights may be gone afterwards.
pub(crate) struct Interface {
    inputs: Vec<TensorInfo>,
    outputs: Arc<[TensorInfo]>,
    weights: Vec<TensorInfo>,
    memory: u64,
    metadata: BTreeMap<String, String>,
    placement: Option<Vec<Placement>>,
}

impl Interface {
    /// `size` stands for the memory of a graph that does not say.
    pub(crate) fn of(graph: &dyn Graph, program: &Program<'_>, size: u64) -> Self {
        let given: HashSet<_> = program.weights().map(|(name, _)| name).collect();
        let mut weights = graph.weights();
        weights.retain(|weight| !given.contains(weight.name()));
        weights.extend(
            program
                .weights()
                .map(|(name, weight)| TensorInfo::of(name, weight)),
        );
        weights.sort_by(|a, b| a.name().cmp(b.name()));
        Self {
            inputs: graph.inputs(),
            outputs: graph.outputs().into(),
            weights,
            memory: graph.memory().unwrap_or(size),
            metadata: graph.metadata().into_iter().collect(),
            placement: graph.placement(),
        }
    }
}

impl CompiledGraph {
    pub(crate) fn new(parts: Parts, interface: Interface, run_gate: Option<&'static Gate>) -> Self {
        Self {
            parts,
            interface,
            run_gate,
            refusals: Vec::new(),
        }
    }

    /// Checks that it has every output that `program` names.
    pub(crate) fn serving(self, program: &Program<'_>) -> Result<Self, Error> {
        let lacks = |name: &&str| self.outputs().iter().all(|info| info.name() != *name);
        match program.outputs().find(lacks).map(str::to_owned) {
            Some(name) => Err(Error::UnknownOutput {
                name,
                outputs: self.outputs().to_vec(),
            }),
            None => Ok(self),
        }
    }

    /// Binds `inputs` by name, in any order, and runs the graph.
    ///
    /// Nothing is converted, except that a strided or misaligned CPU tensor is copied. A run is
    /// not ordered with any stream, so first wait for queued work that writes an input.
    ///
    /// # Errors
    ///
    /// An input is missing, unknown, repeated or of the wrong type or shape; or the backend failed,
    /// or returned outputs of other types than it declared.
    pub fn run(&self, inputs: &[(&str, &TensorRef)]) -> Result<Outputs, Error> {
        self.run_with(inputs, RunOptions::new())
    }

    /// [`run`](Self::run), with a choice of outputs, a deadline or a way to cancel it.
    ///
    /// A run that is stopped leaves the graph usable. It returns when its backend does, which for
    /// one that cannot be interrupted is at the end. A [`PendingRun`](crate::PendingRun) does not
    /// wait for that.
    ///
    /// # Errors
    ///
    /// As for `run`; or the options do not fit the graph's outputs; or the run was stopped, which
    /// is an [`Error::Run`] whose failure says how.
    pub fn run_with(
        &self,
        inputs: &[(&str, &TensorRef)],
        options: RunOptions<'_>,
    ) -> Result<Outputs, Error> {
        let watch = match (&options.cancel, options.deadline) {
            (None, None) => None,
            (cancel, deadline) => {
                Some(Watch::start(cancel.as_ref(), deadline).map_err(|cause| self.failed(cause))?)
            }
        };
        self.run_watched(inputs, options, watch)
    }

    pub(crate) fn run_watched(
        &self,
        inputs: &[(&str, &TensorRef)],
        options: RunOptions<'_>,
        watch: Option<Watch>,
    ) -> Result<Outputs, Error> {
        let (graph, declared) = (self.graph()?, &self.interface.outputs);
        let uses = options.into_uses(declared, self.device())?;
        let mut run = Run { uses, watch };
        inputs::bind(self.inputs(), self.device(), inputs, |bound| {
            let results = Gate::pass(self.run_gate, || {
                run.check()?;
                graph.run_with(bound, &mut run)
            });
            // A backend that was interrupted has words of its own for that.
            let outputs = run.check().and(results).and_then(|mut results| {
                run.finish(declared, &mut results)?;
                Ok(Outputs::new(declared, results))
            });
            outputs.map_err(|failure| self.failed(failure))
        })
    }

    /// Gives back the memory that the backend keeps for later runs, such as after a large batch.
    /// What runs in progress and live outputs use is kept.
    ///
    /// # Errors
    ///
    /// The backend failed.
    pub fn release_memory(&self) -> Result<(), Error> {
        let graph = self.graph()?;
        Gate::pass(self.run_gate, || graph.release_memory()).map_err(|cause| self.failed(cause))
    }

    #[inline]
    fn graph(&self) -> Result<&dyn Graph, Error> {
        match &self.parts.graph {
            Some(graph) if !self.parts.is_inherited() => Ok(&**graph),
            _ => Err(Error::Forked),
        }
    }

    fn failed(&self, failure: Failure) -> Error {
        let backend = self.backend().name().to_owned();
        Error::Run { backend, failure }
    }

    /// What [`run`](Self::run) needs.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.interface.inputs
    }

    /// What [`run`](Self::run) returns.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.interface.outputs
    }

    /// The names, types and shapes of the weights, sorted by name.
    pub fn weights(&self) -> &[TensorInfo] {
        &self.interface.weights
    }

    /// About how many bytes it keeps, for [`Bounds::bytes`](crate::Bounds::bytes).
    pub fn memory(&self) -> u64 {
        self.interface.memory
    }

    /// What the program says about itself, such as its producer and its author's own keys.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.interface.metadata
    }

    /// Which providers run its nodes, or `None` if the engine cannot tell.
    pub fn placement(&self) -> Option<&[Placement]> {
        self.interface.placement.as_deref()
    }

    /// The backend that compiled it.
    pub fn backend(&self) -> &RegisteredBackend {
        self.parts.backend()
    }

    /// The device that it runs on.
    pub fn device(&self) -> DeviceId {
        self.parts.target.device()
    }

    /// The backends that were tried before this one, and why they did not take the program.
    pub fn refusals(&self) -> &[Refusal] {
        &self.refusals
    }

    /// Sets the [`refusals`](Self::refusals), for a caller that chooses among backends itself.
    #[must_use]
    #[doc(hidden)]
    pub fn with_refusals(mut self, refusals: Vec<Refusal>) -> Self {
        self.refusals = refusals;
        self
    }
}

impl fmt::Debug for CompiledGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompiledGraph")
            .field("backend", &self.backend().name())
            .field("device", &self.device())
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
