//! A plugin's backends, as the graph crate's.
#![allow(unsafe_code, reason = "calls a plugin's backend table")]

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use opdock_abi::{
    DLTensor, OPDOCK_BACKEND_SERIAL_BUILDS, OPDOCK_BACKEND_SERIAL_RUNS, OpdockBackend, OpdockRun,
    OpdockSink, OpdockStatus, OpdockStr, OpdockTarget,
};
use opdock_dynlib::escape;
use opdock_graph::{
    Backend, BackendInfo, Batch, Engine, Failure, FailureKind, Graph, Program, Requirements,
    TensorInfo,
};
use opdock_registry::Registry;
use opdock_schema::Manifest;
use opdock_tensor::{DeviceId, DeviceKind, Tensor, TensorRef};

use crate::Plugin;
use crate::backend_args::{Description, lend, requirements_report};
use crate::failure::sink;
use crate::host_table::{HOST, context};
use crate::tables::{Table, name};

impl Plugin {
    /// Its backends, whose graphs may call the ops of `ops`. The first use of one loads the plugin.
    pub fn backends(&self, ops: &Registry) -> Batch {
        let mut batch = Batch::new(self.owner());
        for entry in self.manifest().backends() {
            let backend = Lazy {
                plugin: self.clone(),
                name: entry.name().to_owned(),
                ops: ops.clone(),
            };
            batch.backend(entry.name(), entry.formats(), backend);
        }
        batch
    }
}

impl Table for OpdockBackend {
    const WHAT: &str = "backend";

    fn declared(manifest: &Manifest) -> Vec<String> {
        let backends = manifest.backends().iter();
        backends.map(|entry| entry.name().to_owned()).collect()
    }

    unsafe fn key(&self) -> Option<String> {
        // SAFETY: the ABI makes the name a NUL-terminated constant.
        unsafe { name(self.name) }
    }

    fn lacks(&self) -> Option<&'static str> {
        (self.open.is_none().then_some("open"))
            .or(self.compile.is_none().then_some("compile"))
            .or(self.run.is_none().then_some("run"))
    }
}

const VALIDATED: &str = "`lacks` has checked it";

struct Lazy {
    plugin: Plugin,
    name: String,
    ops: Registry,
}

impl Lazy {
    fn table(&self) -> Result<OpdockBackend, Failure> {
        match self.plugin.loaded() {
            Ok(loaded) => Ok(*loaded.backends.get(&self.name)),
            Err(error) => Err(Failure::new(FailureKind::Unavailable, error.to_string())),
        }
    }
}

impl Backend for Lazy {
    fn probe(&self) -> Result<BackendInfo, Failure> {
        let table = self.table()?;
        let mut engine = Vec::new();
        if let Some(probe) = table.probe {
            // SAFETY: `data` is the table's, and both sinks outlive the call.
            ask(|error| unsafe { probe(table.data, sink(&mut engine), error) }).map_err(
                |failure| match failure.kind() {
                    FailureKind::Other => Failure::new(FailureKind::Unavailable, failure.message()),
                    _ => failure,
                },
            )?;
        }
        let plugin = self.plugin.manifest().version();
        let version = match &*String::from_utf8_lossy(&engine) {
            "" => plugin.to_owned(),
            engine => format!("{} (plugin {plugin})", escape(engine)),
        };
        Ok(BackendInfo::new(version)
            .with_serial_builds(table.flags & OPDOCK_BACKEND_SERIAL_BUILDS != 0)
            .with_serial_runs(table.flags & OPDOCK_BACKEND_SERIAL_RUNS != 0))
    }

    fn requirements(&self, program: &Program<'_>) -> Result<Requirements, Failure> {
        let table = self.table()?;
        let mut found = Requirements::default();
        if let Some(requirements) = table.requirements {
            let report = requirements_report(&mut found);
            lend(program, |program| {
                // SAFETY: `data` is the table's, and the program, `found` and the sink outlive the call.
                ask(|error| unsafe { requirements(table.data, program, &report, error) })
            })?;
        }
        Ok(found)
    }

    fn open(&self, device: DeviceId) -> Result<Box<dyn Engine>, Failure> {
        let (table, kind, ops) = (self.table()?, device.kind(), Arc::new(self.ops.clone()));
        let target = OpdockTarget {
            device: OpdockStr::new(kind.name()),
            ordinal: device.ordinal(),
            host: &HOST,
            context: context(&ops),
            ..OpdockTarget::EMPTY
        };
        let (open, mut engine) = (table.open.expect(VALIDATED), ptr::null_mut());
        // SAFETY: the host table is static, and `ops` is kept until the engine is closed.
        ask(|error| unsafe { open(table.data, &target, &mut engine, error) })?;
        Ok(Box::new(Opened {
            table,
            engine,
            kind,
            _ops: ops,
        }))
    }
}

/// An open engine. Only `RegisteredBackend` can reach this and [`Compiled`]. That serialises calls
/// as the table's flags ask, checks inputs, and releases the graph and then the engine, once each.
struct Opened {
    table: OpdockBackend,
    engine: *mut c_void,
    kind: DeviceKind,
    _ops: Arc<Registry>,
}

struct Compiled {
    table: OpdockBackend,
    graph: *mut c_void,
    kind: DeviceKind,
    description: Description,
}

// SAFETY: the ABI lets any thread use an engine or a graph, and its tables are constant.
unsafe impl Send for Opened {}
// SAFETY: as above; calls overlap only where the table's flags allow.
unsafe impl Sync for Opened {}
// SAFETY: as for `Opened`.
unsafe impl Send for Compiled {}
// SAFETY: as for `Opened`.
unsafe impl Sync for Compiled {}

impl Engine for Opened {
    fn compile(&self, program: &Program<'_>) -> Result<Box<dyn Graph>, Failure> {
        let (compile, mut graph) = (self.table.compile.expect(VALIDATED), ptr::null_mut());
        let mut description = Description::default();
        let report = description.report();
        lend(program, |program| {
            // SAFETY: the engine is open, and the program, the description and the sink outlive the call.
            ask(|error| unsafe { compile(self.engine, program, &report, &mut graph, error) })
        })?;

        let fault = description.fault.take();
        let compiled = Box::new(Compiled {
            table: self.table,
            graph,
            kind: self.kind,
            description,
        });
        let Some(fault) = fault else {
            return Ok(compiled);
        };
        if let Err(failure) = compiled.release() {
            tracing::warn!("a backend failed to release a graph: {failure}");
        }
        Err(Failure::new(FailureKind::Other, fault))
    }

    fn close(self: Box<Self>) -> Result<(), Failure> {
        self.table.close.map_or(Ok(()), |close| {
            // SAFETY: the engine is open and its graph is released, and this consumes it.
            ask(|error| unsafe { close(self.engine, error) })
        })
    }
}

impl Graph for Compiled {
    fn inputs(&self) -> Vec<TensorInfo> {
        self.description.inputs.clone()
    }

    fn outputs(&self) -> Vec<TensorInfo> {
        self.description.outputs.clone()
    }

    fn weights(&self) -> Vec<TensorInfo> {
        self.description.weights.clone()
    }

    fn memory(&self) -> Option<u64> {
        self.description.memory
    }

    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>, Failure> {
        let inputs: Vec<*const DLTensor> = inputs
            .iter()
            .map(|input| ptr::from_ref(input.as_dlpack()))
            .collect();
        let mut outputs = vec![ptr::null_mut(); self.description.outputs.len()];
        let args = OpdockRun {
            inputs: inputs.as_ptr(),
            input_count: inputs.len(),
            outputs: outputs.as_mut_ptr(),
            output_count: outputs.len(),
            ..OpdockRun::EMPTY
        };
        let run = self.table.run.expect(VALIDATED);
        // SAFETY: the graph is live, the inputs are checked, and all of `args` outlives the call.
        let result = ask(|error| unsafe { run(self.graph, &args, error) });

        // Every output is adopted before any error returns, so that none leaks.
        let adopt = |(output, declared): (*mut _, &TensorInfo)| {
            let fault = |fault| {
                Failure::new(
                    FailureKind::Other,
                    format!("its output {:?} {fault}", declared.name()),
                )
            };
            let output = NonNull::new(output).ok_or_else(|| fault("is null".to_owned()))?;
            // SAFETY: the ABI gives the host each output to own, with memory that nothing shares.
            unsafe { Tensor::from_dlpack(output, Some(self.kind)) }
                .map_err(|error| fault(format!("is invalid: {error}")))
        };
        let adopted: Vec<_> = outputs
            .into_iter()
            .zip(&self.description.outputs)
            .map(adopt)
            .collect();
        result?;
        adopted.into_iter().collect()
    }

    fn release(self: Box<Self>) -> Result<(), Failure> {
        self.table.release.map_or(Ok(()), |release| {
            // SAFETY: the graph is live, and this consumes it.
            ask(|error| unsafe { release(self.graph, error) })
        })
    }
}

fn ask(call: impl FnOnce(OpdockSink) -> OpdockStatus) -> Result<(), Failure> {
    crate::failure::ask(call).map_err(|failure| {
        let kind = match failure.status() {
            OpdockStatus::NOT_INSTALLED => FailureKind::NotInstalled,
            OpdockStatus::TOO_OLD | OpdockStatus::STUB | OpdockStatus::NO_DEVICES => {
                FailureKind::Unavailable
            }
            OpdockStatus::UNSUPPORTED | OpdockStatus::NOT_FOUND => FailureKind::Unsupported,
            OpdockStatus::INVALID_DATA => FailureKind::InvalidProgram,
            OpdockStatus::INVALID_ARGUMENT => FailureKind::InvalidArgument,
            OpdockStatus::PANICKED => FailureKind::Panicked,
            OpdockStatus::FORKED => FailureKind::Forked,
            _ => FailureKind::Other,
        };
        Failure::new(kind, failure.to_string())
    })
}
