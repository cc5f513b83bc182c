//! A session of the engine, as the SDK's graph.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opdock_plugin::backend::{Graph, Run, TensorInfo};
use opdock_plugin::{Result, Status, Tensor, TensorRef};

use crate::custom_op::Domain;
use crate::device::DeviceMemory;
use crate::engine::Engine;
use crate::ports::Port;
use crate::sys::{Owned, Session};
use crate::{arena, division, exit, turns};

/// All that a run needs.
pub(crate) struct Live<'a> {
    pub(crate) engine: &'static Engine,
    pub(crate) session: Arc<Owned<Session>>,
    /// Only a session with no domain has this, as tensors keep it and the session with it.
    pub(crate) device: Option<Arc<DeviceMemory>>,
    /// After the session, whose kernels point into it.
    pub(crate) _domain: Option<Domain<'a>>,
    pub(crate) inputs: Vec<TensorInfo>,
    pub(crate) input_names: Vec<CString>,
    pub(crate) outputs: Vec<TensorInfo>,
    pub(crate) ports: Vec<Port>,
    /// Whether no two outputs have one name, which a binding would merge.
    pub(crate) can_bind: bool,
}

pub(crate) struct Loaded<'a> {
    /// Taken only by `drop`.
    pub(crate) live: Option<Live<'a>>,
    pub(crate) provider: String,
    pub(crate) has_run: AtomicBool,
    pub(crate) weights: Vec<TensorInfo>,
    pub(crate) metadata: Vec<(String, String)>,
    pub(crate) placement: Vec<(String, u64)>,
    pub(crate) memory_limit: Option<usize>,
    /// The engine's names for the devices on which the session may have an arena.
    pub(crate) arenas: Vec<String>,
}

impl<'a> Loaded<'a> {
    /// What each use of the session holds.
    fn enter(&self) -> Result<impl Sized + use<>> {
        Ok((exit::enter()?, turns::on(&self.provider)?))
    }

    fn live(&self) -> &Live<'a> {
        self.live.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        let live = self.live.take();
        match self.enter() {
            Ok(_inside) => drop(live),
            Err(_exiting) => std::mem::forget(live),
        }
    }
}

impl Graph for Loaded<'_> {
    fn inputs(&self) -> Vec<TensorInfo> {
        self.live().inputs.clone()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        self.live().outputs.clone()
    }

    fn weights(&self) -> Vec<TensorInfo> {
        self.weights.clone()
    }

    fn metadata(&self) -> Vec<(String, String)> {
        self.metadata.clone()
    }

    fn placement(&self) -> Vec<(String, u64)> {
        self.placement.clone()
    }

    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>> {
        let results = self.run_with(inputs, &mut Run::default())?;
        Ok(results.into_iter().map(|(_, tensor)| tensor).collect())
    }

    fn run_with(&self, inputs: &[&TensorRef], run: &mut Run<'_>) -> Result<Vec<(usize, Tensor)>> {
        let _inside = self.enter()?;
        let mut attempt = || {
            let results = self.live().run(inputs, run);
            results.map_err(|error| arena::explain(division::explain(error), self.memory_limit))
        };
        let mut results = attempt();
        // Earlier runs may have left the limit divided among regions that are each too small.
        if self.memory_limit.is_some()
            && results
                .as_ref()
                .is_err_and(|it| it.status() == Status::OUT_OF_MEMORY)
        {
            results = self.release_memory().and_then(|()| attempt());
        }
        if !self.has_run.load(Relaxed) {
            self.has_run.store(true, Relaxed);
            exit::register_hook();
        }
        results
    }

    fn release_memory(&self) -> Result<()> {
        let (_inside, live) = (self.enter()?, self.live());
        let shrink =
            |port: &Port| arena::shrink(live.engine.api, &live.session, &port.name, &self.arenas);
        live.ports.first().map_or(Ok(()), shrink)
    }
}
