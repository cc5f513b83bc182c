//! The traits that an inference engine implements.

use opdock_tensor::{DeviceId, Tensor, TensorRef};

use crate::{Failure, Program, TensorInfo};

/// A way to compile and run programs. Register it with [`Backends`](crate::Backends).
///
/// Each compiled graph gets an [`Engine`] of its own, and is released before it. A panic in any
/// method of these three traits becomes an error.
pub trait Backend: Send + Sync + 'static {
    /// Loads whatever the backend needs, and describes it. Called before any other method, and
    /// again only after a failure.
    fn probe(&self) -> Result<BackendInfo, Failure>;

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

    /// Frees the engine, after its graph. A failure is logged.
    fn close(self: Box<Self>) -> Result<(), Failure> {
        Ok(())
    }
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

    /// Runs the graph to completion.
    ///
    /// The inputs match [`inputs`](Self::inputs) in number, element type, rank and fixed sizes. They
    /// are contiguous, and on the CPU (and then aligned) or on the graph's device.
    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>, Failure>;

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
}

impl BackendInfo {
    /// A backend that can do everything concurrently.
    pub fn new(version: impl Into<String>) -> Self {
        Self {
            version: version.into(),
            serial_builds: false,
            serial_runs: false,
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
}
