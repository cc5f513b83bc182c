use std::fmt;
use std::path::Path;
use std::sync::Arc;

use opdock_once::Once;
use opdock_tensor::{DeviceId, DeviceKind};

use crate::gate::Gate;
use crate::release::Parts;
use crate::{
    Backend, BackendInfo, CompiledGraph, Engine, Error, Failure, FailureKind, Graph, Program,
    Provider, Refusal, Requirements, Saving, Target,
};

/// A [`Backend`] with its name, as [`Backends`](crate::Backends) hands it out. Clones are cheap.
#[derive(Clone)]
pub struct RegisteredBackend(Arc<Inner>);

struct Inner {
    name: String,
    owner: String,
    formats: Vec<String>,
    backend: Box<dyn Backend>,
    info: Once<BackendInfo, Failure>,
}

impl RegisteredBackend {
    pub(crate) fn new(
        name: String,
        owner: String,
        formats: Vec<String>,
        backend: Box<dyn Backend>,
    ) -> Self {
        Self(Arc::new(Inner {
            name,
            owner,
            formats,
            backend,
            info: Once::new(),
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Who registered it.
    pub fn owner(&self) -> &str {
        &self.0.owner
    }

    /// The formats that it compiles.
    pub fn formats(&self) -> &[String] {
        &self.0.formats
    }

    /// Loads the backend unless that has been done, and describes it.
    ///
    /// # Errors
    ///
    /// Why it does not work. The next call tries again.
    pub fn probe(&self) -> Result<&BackendInfo, Failure> {
        self.0
            .info
            .get_or_try_init(|| self.0.backend.probe())
            .map_err(Failure::from_once)
    }

    /// Asks whether a file of `size` bytes, of which `start` has the first few, is worth reading.
    ///
    /// # Errors
    ///
    /// The backend does not work, or can already tell that it would refuse the program.
    pub fn check_start(&self, start: &Program<'_>, size: u64) -> Result<(), Failure> {
        self.check_format(start)?;
        self.inspect(|backend| backend.check_start(start, size))
    }

    /// The kinds of device that it drives by itself. It does not load the backend.
    pub fn device_kinds(&self) -> Vec<DeviceKind> {
        Failure::catch(|| Ok(self.0.backend.device_kinds())).unwrap_or_default()
    }

    /// Its execution providers and whether each works, with the one that `device` needs.
    ///
    /// # Errors
    ///
    /// The backend does not work.
    pub fn providers(&self, device: DeviceId) -> Result<Vec<Provider>, Failure> {
        self.inspect(|backend| backend.providers(device))
    }

    /// The files and ops that `program` refers to.
    ///
    /// # Errors
    ///
    /// The backend does not work, or cannot read the program.
    pub fn requirements(&self, program: &Program<'_>) -> Result<Requirements, Failure> {
        self.check_format(program)?;
        program
            .check()
            .map_err(|error| Failure::new(FailureKind::InvalidArgument, error.to_string()))?;
        self.inspect(|backend| backend.requirements(program))
    }

    fn inspect<T>(
        &self,
        ask: impl FnOnce(&dyn Backend) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        Gate::pass(self.gate(self.probe()?.serial_builds), || {
            ask(&*self.0.backend)
        })
    }

    /// Compiles `program` with exactly this backend, for exactly that device.
    ///
    /// # Errors
    ///
    /// An error of [`Program::check`], or [`Error::Refused`] with this backend's reason.
    pub fn compile(
        &self,
        program: &Program<'_>,
        target: impl Into<Target>,
    ) -> Result<CompiledGraph, Error> {
        program.check()?;
        self.build(program, target.into())?.serving(program)
    }

    /// What a graph that it saves for `device` [depends on](Engine::identity).
    ///
    /// # Errors
    ///
    /// The backend does not work on that device, or saves no graphs with these settings.
    pub fn identity(
        &self,
        settings: &Program<'_>,
        device: DeviceId,
    ) -> Result<Vec<(String, String)>, Failure> {
        let gate = self.gate(self.probe()?.serial_builds);
        let mut parts = Parts::new(self.clone(), gate, device.into());
        Gate::pass(gate, || {
            (parts.engine.insert(self.0.backend.open(device)?)).identity(settings)
        })
    }

    /// [`compile`](Self::compile), which also [saves](Engine::compile_and_save) the graph in `folder`.
    ///
    /// # Errors
    ///
    /// As for `compile`.
    pub fn compile_and_save(
        &self,
        program: &Program<'_>,
        target: impl Into<Target>,
        folder: &Path,
    ) -> Result<Saving<CompiledGraph>, Error> {
        program.check()?;
        let mut saved = Ok(());
        let graph = self.make(program, program.size(), target.into(), |engine| {
            let graph;
            (graph, saved) = engine.compile_and_save(program, folder)?;
            Ok(graph)
        })?;
        Ok((graph.serving(program)?, saved))
    }

    /// The graph that was saved in `folder` for these settings, this device and this
    /// [`identity`](Self::identity). The files are code, and are trusted as the backend is. The caller
    /// checks that they are the ones that were saved.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] with this backend's reason.
    pub fn restore(
        &self,
        settings: &Program<'_>,
        target: impl Into<Target>,
        folder: &Path,
    ) -> Result<CompiledGraph, Error> {
        let files = folder.read_dir().into_iter().flatten().flatten();
        let size = files.filter_map(|it| Some(it.metadata().ok()?.len())).sum();
        let restore = |engine: &dyn Engine| engine.restore(settings, folder);
        self.make(settings, size, target.into(), restore)?
            .serving(settings)
    }

    pub(crate) fn build(
        &self,
        program: &Program<'_>,
        target: Target,
    ) -> Result<CompiledGraph, Refusal> {
        self.make(program, program.size(), target, |it| it.compile(program))
    }

    /// Opens an engine, from which `make` gets a graph of about `size` bytes.
    fn make(
        &self,
        program: &Program<'_>,
        size: u64,
        target: Target,
        make: impl FnOnce(&dyn Engine) -> Result<Box<dyn Graph>, Failure>,
    ) -> Result<CompiledGraph, Refusal> {
        let device = target.device();
        let build = || {
            self.check_format(program)?;
            let info = self.probe()?;
            if let Some((name, _)) = program.paths().next().filter(|_| !info.opens_files) {
                let message = format!("it needs the content of the file {name:?}, not its path");
                return Err(Failure::new(FailureKind::Unsupported, message));
            }
            let gate = self.gate(info.serial_builds);
            let mut parts = Parts::new(self.clone(), gate, target);
            let interface = Gate::pass(gate, || {
                let engine = parts.engine.insert(self.0.backend.open(device)?);
                let graph = parts.graph.insert(make(&**engine)?);
                Ok(crate::compiled::Interface::of(&**graph, program, size))
            })?;
            Ok(CompiledGraph::new(
                parts,
                interface,
                self.gate(info.serial_runs),
            ))
        };
        build().map_err(|failure| Refusal::new(self.name(), device, failure))
    }

    pub(crate) fn reads(&self, format: &str) -> bool {
        self.formats().iter().any(|known| known == format)
    }

    fn check_format(&self, program: &Program<'_>) -> Result<(), Failure> {
        if self.reads(program.format()) {
            return Ok(());
        }
        let message = format!(
            "it reads {}, not `{}`",
            self.formats().join(" and "),
            program.format()
        );
        Err(Failure::new(FailureKind::Unsupported, message))
    }

    fn gate(&self, serial: bool) -> Option<&'static Gate> {
        serial.then(|| Gate::named(self.name()))
    }
}

impl fmt::Debug for RegisteredBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegisteredBackend")
            .field("name", &self.name())
            .field("owner", &self.owner())
            .field("formats", &self.formats())
            .field("info", &self.0.info.get())
            .finish()
    }
}
