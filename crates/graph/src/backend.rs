//! The traits that an inference engine implements.

use std::path::Path;

use opdock_tensor::{DeviceId, DeviceKind, Tensor, TensorRef};

use crate::{Failure, FailureKind, Program, Run, TensorInfo};

/// A way to compile and run programs. Register it with [`Backends`](crate::Backends).
///
/// Each compiled graph gets an [`Engine`] of its own, and is released before it. A panic in any
/// method of these three traits becomes an error.
pub trait Backend: Send + Sync + 'static {
    /// Loads whatever the backend needs, and describes it. Called before any other method but
    /// [`device_kinds`](Self::device_kinds), and again only after a failure.
    fn probe(&self) -> Result<BackendInfo, Failure>;

    /// Refuses a file of `size` bytes from its first few, which `start` has, so that the rest need
    /// not be read. It accepts whatever may still turn out to be valid.
    fn check_start(&self, _start: &Program<'_>, _size: u64) -> Result<(), Failure> {
        Ok(())
    }

    /// The kinds of device that it finds and drives by itself. A host offers it those without asking
    /// a driver of its own, and [`open`](Self::open) then says why one cannot be used.
    fn device_kinds(&self) -> Vec<DeviceKind> {
        Vec::new()
    }

    /// The engine's execution providers, and whether each works. If the one that `device` needs is
    /// absent, it is listed with that as its failure.
    fn providers(&self, _device: DeviceId) -> Result<Vec<Provider>, Failure> {
        Ok(Vec::new())
    }

    /// What `program` refers to beyond itself. Its files are not attached yet.
    fn requirements(&self, _program: &Program<'_>) -> Result<Requirements, Failure> {
        Ok(Requirements::default())
    }

    /// Prepares to compile for exactly this device, or refuses it.
    fn open(&self, device: DeviceId) -> Result<Box<dyn Engine>, Failure>;
}

/// A backend, opened on a device.
pub trait Engine: Send + Sync + 'static {
    /// Compiles `program`, keeping a copy of whatever it needs from it.
    fn compile(&self, program: &Program<'_>) -> Result<Box<dyn Graph>, Failure>;

    /// All that a saved graph depends on besides its program and the processor, as names and values:
    /// the build of the engine, for one. Of the program, `settings` has all but the bytes and the files.
    ///
    /// By default it fails, which says that this engine saves no graphs.
    fn identity(&self, _settings: &Program<'_>) -> Result<Vec<(String, String)>, Failure> {
        Err(cannot_save())
    }

    /// [`compile`](Self::compile), which also saves the graph as plain files in the empty `folder`. That
    /// may be moved or removed afterwards. If only the saving fails, the graph comes with the reason.
    fn compile_and_save(
        &self,
        program: &Program<'_>,
        _folder: &Path,
    ) -> Result<Saving<Box<dyn Graph>>, Failure> {
        Ok((self.compile(program)?, Err(cannot_save())))
    }

    /// The graph that an engine with this [`identity`](Self::identity) saved in `folder`. The files may
    /// be removed at any time, but do not change.
    fn restore(&self, _settings: &Program<'_>, _folder: &Path) -> Result<Box<dyn Graph>, Failure> {
        Err(cannot_save())
    }

    /// Frees the engine, after its graph. A failure is logged.
    fn close(self: Box<Self>) -> Result<(), Failure> {
        Ok(())
    }
}

/// A graph that has been compiled, and whether it could be saved too.
pub type Saving<G> = (G, Result<(), Failure>);

fn cannot_save() -> Failure {
    Failure::new(FailureKind::Unsupported, "the backend saves no graphs")
}

/// A compiled program, as its backend holds it.
pub trait Graph: Send + Sync + 'static {
    /// What [`run`](Self::run) takes, in order. Asked once.
    fn inputs(&self) -> Vec<TensorInfo>;

    /// What [`run`](Self::run) returns, in order. Asked once.
    fn outputs(&self) -> Vec<TensorInfo>;

    /// The weights that came with the program's bytes and files. Asked once.
    fn weights(&self) -> Vec<TensorInfo> {
        Vec::new()
    }

    /// About how many bytes the graph keeps. Without an answer, the program's size is used.
    fn memory(&self) -> Option<u64> {
        None
    }

    /// What the program says about itself, as keys and values. Asked once.
    fn metadata(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Which providers run the graph's nodes, if the engine can tell. Asked once.
    fn placement(&self) -> Option<Vec<Placement>> {
        None
    }

    /// Runs the graph to completion.
    ///
    /// The inputs match [`inputs`](Self::inputs) in number, element type, rank and fixed sizes. They
    /// are contiguous, and on the CPU (and then aligned) or on the graph's device.
    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>, Failure>;

    /// Runs the graph as `run` asks. It returns each tensor with the position of its output, and a
    /// sequence's items in order.
    ///
    /// It may leave out an output that is skipped, or that it has written. If it returns one of
    /// those, the caller drops or copies it.
    fn run_with(
        &self,
        inputs: &[&TensorRef],
        _run: &mut Run<'_>,
    ) -> Result<Vec<(usize, Tensor)>, Failure> {
        Ok(self.run(inputs)?.into_iter().enumerate().collect())
    }

    /// Gives back the memory that it keeps for later runs. Runs may be in progress.
    fn release_memory(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// Frees the graph. A failure is logged.
    fn release(self: Box<Self>) -> Result<(), Failure> {
        Ok(())
    }
}

/// A working backend's version, and what it cannot do concurrently.
///
/// Serial calls take turns with each other among all backends of that name in the process, and
/// hold up nothing else.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackendInfo {
    /// Changes whenever the compiled code could.
    pub version: String,
    /// Whether inspecting, opening, compiling and releasing happen one at a time.
    pub serial_builds: bool,
    /// Whether runs happen one at a time, across all of its graphs.
    pub serial_runs: bool,
    /// Whether it takes a program's files [by path](Program::with_file_at).
    pub opens_files: bool,
}

impl BackendInfo {
    /// A backend that can do everything concurrently.
    pub fn new(version: impl Into<String>) -> Self {
        Self {
            version: version.into(),
            serial_builds: false,
            serial_runs: false,
            opens_files: false,
        }
    }

    /// Sets [`serial_builds`](Self::serial_builds).
    #[must_use]
    pub fn with_serial_builds(mut self, serial: bool) -> Self {
        self.serial_builds = serial;
        self
    }

    /// Sets [`serial_runs`](Self::serial_runs).
    #[must_use]
    pub fn with_serial_runs(mut self, serial: bool) -> Self {
        self.serial_runs = serial;
        self
    }

    /// Sets [`opens_files`](Self::opens_files).
    #[must_use]
    pub fn with_opens_files(mut self, opens: bool) -> Self {
        self.opens_files = opens;
        self
    }
}

/// A part of an engine that runs nodes on one sort of hardware.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Provider {
    /// Its name, such as `cuda`.
    pub name: String,
    /// Why it cannot be used, if there is a reason.
    pub failure: Option<Failure>,
    /// The names of its devices in the order of their ordinals, if it is named after one of its
    /// backend's [own kinds](Backend::device_kinds).
    pub devices: Vec<String>,
}

impl Provider {
    /// A provider that works, unless there is a `failure`.
    pub fn new(name: impl Into<String>, failure: Option<Failure>) -> Self {
        Self {
            name: name.into(),
            failure,
            devices: Vec::new(),
        }
    }

    /// Sets [`devices`](Self::devices).
    #[must_use]
    pub fn with_devices(mut self, devices: Vec<String>) -> Self {
        self.devices = devices;
        self
    }
}

/// One provider's share of a graph.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The provider's name, such as `cuda`.
    pub provider: String,
    /// How many nodes it runs, as the engine counts them.
    pub nodes: u64,
}

impl Placement {
    /// Records that `provider` runs this many nodes.
    pub fn new(provider: impl Into<String>, nodes: u64) -> Self {
        let provider = provider.into();
        Self { provider, nodes }
    }
}

/// What a program refers to beyond its own bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirements {
    /// Files to attach with [`Program::with_file`], by the names that the program uses. The names
    /// are as untrusted as the program is.
    pub files: Vec<String>,
    /// Ops that the backend may ask its host for, such as `demo::scale_rows`.
    pub ops: Vec<String>,
    /// The kind of device that the program's options call for, if they name a provider.
    pub device: Option<DeviceKind>,
}
