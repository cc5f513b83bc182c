use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use opdock_tensor::{DeviceId, Tensor, TensorRef};

use crate::gate::Gate;
use crate::release::Parts;
use crate::{
    Error, Failure, FailureKind, Graph, Outputs, Program, Refusal, RegisteredBackend, TensorInfo,
    inputs,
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
}

impl Interface {
    pub(crate) fn of(graph: &dyn Graph, program: &Program<'_>) -> Self {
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
            memory: graph.memory().unwrap_or_else(|| program.size()),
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
        let graph = match &self.parts.graph {
            Some(graph) if !self.parts.is_inherited() => graph,
            _ => return Err(Error::Forked),
        };
        let tensors = inputs::bind(self.inputs(), self.device(), inputs, |bound| {
            let tensors = Gate::pass(self.run_gate, || graph.run(bound));
            tensors
                .and_then(|tensors| self.check_outputs(tensors))
                .map_err(|failure| Error::Run {
                    backend: self.backend().name().to_owned(),
                    failure,
                })
        })?;
        Ok(Outputs::new(Arc::clone(&self.interface.outputs), tensors))
    }

    fn check_outputs(&self, tensors: Vec<Tensor>) -> Result<Vec<Tensor>, Failure> {
        let declared = self.outputs();
        let mistyped = declared
            .iter()
            .zip(&tensors)
            .find(|(info, tensor)| info.dtype() != tensor.dtype());
        let message = if tensors.len() != declared.len() {
            format!(
                "it returned {} outputs, but the model declares {}",
                tensors.len(),
                declared.len()
            )
        } else if let Some((info, tensor)) = mistyped {
            format!("it returned {} for the output {info}", tensor.dtype())
        } else {
            return Ok(tensors);
        };
        Err(Failure::new(FailureKind::Other, message))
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
