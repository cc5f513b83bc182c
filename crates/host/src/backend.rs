//! A plugin's backends, as the graph crate's.
#![allow(unsafe_code, reason = "calls a plugin's backend table")]

use std::ffi::c_void;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

use opdock_abi::{
    OPDOCK_BACKEND_OPENS_FILES, OPDOCK_BACKEND_SERIAL_BUILDS, OPDOCK_BACKEND_SERIAL_RUNS,
    OpdockBackend, OpdockGraphReport, OpdockProgram, OpdockSink, OpdockStatus, OpdockStr,
    OpdockTarget,
};
use opdock_dynlib::escape;
use opdock_graph::{
    Backend, BackendInfo, Batch, Engine, Failure, FailureKind, Graph, Placement, Program, Provider,
    Requirements, Run, Saving, TensorInfo,
};
use opdock_registry::Registry;
use opdock_schema::Manifest;
use opdock_tensor::{DeviceId, DeviceKind, Tensor, TensorRef};

use crate::backend_args::{Description, failure, lend, provider_report, requirements_report};
use crate::failure::sink;
use crate::host_table::{HOST, context};
use crate::tables::{Table, name};
use crate::{Plugin, backend_run};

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

    /// Has its backend of this name load a library that extends its engine, such as a provider or
    /// custom ops. Graphs that are compiled afterwards can use it.
    ///
    /// # Errors
    ///
    /// The backend does not work or takes no libraries, or the library does not load.
    ///
    /// # Safety
    ///
    /// The caller must trust the file as it would a plugin, and it must follow its engine's ABI.
    pub unsafe fn extend_backend(&self, name: &str, library: &Path) -> Result<(), Failure> {
        let refuse = |message: &str| Failure::new(FailureKind::Unsupported, message);
        if !OpdockBackend::declared(self.manifest()).contains(&name.to_owned()) {
            return Err(refuse("the plugin has no such backend"));
        }
        let path = std::path::absolute(library).ok();
        let path = path.and_then(|path| path.into_os_string().into_string().ok());
        let path = path.ok_or_else(|| refuse("its path is not UTF-8"))?;
        let table = self.backend_table(name)?;
        let load = (table.load_library).ok_or_else(|| refuse("the backend takes no libraries"))?;
        probe(&table)?;
        // SAFETY: the backend is probed, the caller trusts the file, and the rest outlives the call.
        ask(|error| unsafe { load(table.data, OpdockStr::new(&path), error) })?;
        let (entry, mut libraries) = ((name.to_owned(), path), self.libraries());
        libraries.retain(|other| *other != entry);
        libraries.push(entry);
        Ok(())
    }

    fn backend_table(&self, name: &str) -> Result<OpdockBackend, Failure> {
        match self.loaded() {
            Ok(loaded) => Ok(*loaded.backends.get(name)),
            Err(error) => Err(Failure::new(FailureKind::Unavailable, error.to_string())),
        }
    }
}

/// The version of the backend's engine, which is empty if it gives none.
fn probe(table: &OpdockBackend) -> Result<String, Failure> {
    let mut version = Vec::new();
    if let Some(probe) = table.probe {
        // SAFETY: `data` is the table's, and both sinks outlive the call.
        ask(|error| unsafe { probe(table.data, sink(&mut version), error) }).map_err(
            |failure| match failure.kind() {
                FailureKind::Other => Failure::new(FailureKind::Unavailable, failure.message()),
                _ => failure,
            },
        )?;
    }
    Ok(String::from_utf8_lossy(&version).into_owned())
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
        self.plugin.backend_table(&self.name)
    }

    /// Lends `call` a target whose context lasts as long as `ops`.
    fn lend_target<R>(
        &self,
        device: DeviceId,
        ops: &Arc<Registry>,
        call: impl FnOnce(&OpdockTarget) -> R,
    ) -> R {
        let (kind, all) = (device.kind(), self.plugin.libraries().clone());
        let ours = all.iter().filter(|(backend, _)| *backend == self.name);
        let libraries: Vec<_> = ours.map(|(_, path)| OpdockStr::new(path)).collect();
        call(&OpdockTarget {
            device: OpdockStr::new(kind.name()),
            ordinal: device.ordinal(),
            host: &HOST,
            context: context(ops),
            libraries: libraries.as_ptr(),
            library_count: libraries.len(),
            ..OpdockTarget::EMPTY
        })
    }
}

impl Backend for Lazy {
    fn probe(&self) -> Result<BackendInfo, Failure> {
        let (table, plugin) = (self.table()?, self.plugin.manifest().version());
        let version = match &*probe(&table)? {
            "" => plugin.to_owned(),
            engine => format!("{} (plugin {plugin})", escape(engine)),
        };
        Ok(BackendInfo::new(version)
            .with_serial_builds(table.flags & OPDOCK_BACKEND_SERIAL_BUILDS != 0)
            .with_serial_runs(table.flags & OPDOCK_BACKEND_SERIAL_RUNS != 0)
            .with_opens_files(table.flags & OPDOCK_BACKEND_OPENS_FILES != 0))
    }

    fn check_start(&self, start: &Program<'_>, size: u64) -> Result<(), Failure> {
        let table = self.table()?;
        table.check_start.map_or(Ok(()), |check| {
            lend(start, |start| {
                // SAFETY: `data` is the table's, and the program and the sink outlive the call.
                ask(|error| unsafe { check(table.data, start, size, error) })
            })
        })
    }

    fn providers(&self, device: DeviceId) -> Result<Vec<Provider>, Failure> {
        let (table, mut found) = (self.table()?, Vec::new());
        if let Some(providers) = table.providers {
            let report = provider_report(&mut found);
            self.lend_target(device, &Arc::new(self.ops.clone()), |target| {
                // SAFETY: `data` is the table's, and the target, `found` and the sink outlive the call.
                ask(|error| unsafe { providers(table.data, target, &report, error) })
            })?;
        }
        Ok(found)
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
        let (open, mut engine) = (table.open.expect(VALIDATED), ptr::null_mut());
        self.lend_target(device, &ops, |target| {
            // SAFETY: the host table is static, and `ops` is kept until the engine is closed.
            ask(|error| unsafe { open(table.data, target, &mut engine, error) })
        })?;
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

impl Opened {
    /// The graph that `call` describes and stores.
    fn make(
        &self,
        program: &Program<'_>,
        call: impl FnOnce(
            &OpdockProgram,
            &OpdockGraphReport,
            &mut *mut c_void,
            OpdockSink,
        ) -> OpdockStatus,
    ) -> Result<Box<dyn Graph>, Failure> {
        let (mut description, mut graph) = (Description::default(), ptr::null_mut());
        let report = description.report();
        lend(program, |program| {
            ask(|error| call(program, &report, &mut graph, error))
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
}

fn cannot_save() -> Failure {
    Failure::new(FailureKind::Unsupported, "the backend saves no graphs")
}

fn as_text(folder: &Path) -> Result<OpdockStr, Failure> {
    let refuse = || Failure::new(FailureKind::Unsupported, "the folder's path is not UTF-8");
    folder.to_str().map(OpdockStr::new).ok_or_else(refuse)
}

impl Engine for Opened {
    fn compile(&self, program: &Program<'_>) -> Result<Box<dyn Graph>, Failure> {
        let compile = self.table.compile.expect(VALIDATED);
        // SAFETY: the engine is open, and the rest outlives the call.
        self.make(program, |program, report, graph, error| unsafe {
            compile(self.engine, program, report, graph, error)
        })
    }

    fn identity(&self, settings: &Program<'_>) -> Result<Vec<(String, String)>, Failure> {
        let (table, mut facts) = (&self.table, Vec::new());
        let can_save = table.compile_and_save.is_some() && table.restore.is_some();
        let identity = table
            .identity
            .filter(|_| can_save)
            .ok_or_else(cannot_save)?;
        lend(settings, |settings| {
            // SAFETY: the engine is open, and the program and both sinks outlive the call.
            ask(|error| unsafe { identity(self.engine, settings, sink(&mut facts), error) })
        })?;
        let fact = |line: &str| {
            let (name, value) = line.split_once(": ").unwrap_or(("engine", line));
            (name.to_owned(), value.to_owned())
        };
        Ok(String::from_utf8_lossy(&facts).lines().map(fact).collect())
    }

    fn compile_and_save(
        &self,
        program: &Program<'_>,
        folder: &Path,
    ) -> Result<Saving<Box<dyn Graph>>, Failure> {
        let (save, mut unsaved) = (
            self.table.compile_and_save.ok_or_else(cannot_save),
            Vec::new(),
        );
        let (save, folder) = match save.and_then(|save| Ok((save, as_text(folder)?))) {
            Ok(both) => both,
            Err(failure) => return Ok((self.compile(program)?, Err(failure))),
        };
        // SAFETY: the engine is open, and the rest outlives the call.
        let graph = self.make(program, |program, report, graph, error| unsafe {
            save(
                self.engine,
                program,
                folder,
                report,
                graph,
                sink(&mut unsaved),
                error,
            )
        })?;
        let failure = Failure::new(FailureKind::Other, String::from_utf8_lossy(&unsaved));
        Ok((graph, unsaved.is_empty().then_some(()).ok_or(failure)))
    }

    fn restore(&self, settings: &Program<'_>, folder: &Path) -> Result<Box<dyn Graph>, Failure> {
        let (restore, folder) = (
            self.table.restore.ok_or_else(cannot_save)?,
            as_text(folder)?,
        );
        // SAFETY: the engine is open, and the rest outlives the call.
        self.make(settings, |settings, report, graph, error| unsafe {
            restore(self.engine, settings, folder, report, graph, error)
        })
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

    fn metadata(&self) -> Vec<(String, String)> {
        self.description.metadata.clone()
    }

    fn placement(&self) -> Option<Vec<Placement>> {
        Some(self.description.placement.clone()).filter(|shares| !shares.is_empty())
    }

    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>, Failure> {
        let results = self.run_with(inputs, &mut Run::default())?;
        Ok(results.into_iter().map(|(_, tensor)| tensor).collect())
    }

    fn run_with(
        &self,
        inputs: &[&TensorRef],
        run: &mut Run<'_>,
    ) -> Result<Vec<(usize, Tensor)>, Failure> {
        let (call, declared) = (self.table.run.expect(VALIDATED), &self.description.outputs);
        // SAFETY: the graph is live, its arguments are checked, and the plugin follows the ABI.
        unsafe {
            backend_run::lend(inputs, declared, self.kind, run, |args| {
                ask(|error| call(self.graph, args, error))
            })
        }
    }

    fn release_memory(&self) -> Result<(), Failure> {
        self.table.release_memory.map_or(Ok(()), |release| {
            // SAFETY: the graph is live.
            ask(|error| unsafe { release(self.graph, error) })
        })
    }

    fn release(self: Box<Self>) -> Result<(), Failure> {
        self.table.release.map_or(Ok(()), |release| {
            // SAFETY: the graph is live, and this consumes it.
            ask(|error| unsafe { release(self.graph, error) })
        })
    }
}

fn ask(call: impl FnOnce(OpdockSink) -> OpdockStatus) -> Result<(), Failure> {
    crate::failure::ask(call).map_err(failure)
}
