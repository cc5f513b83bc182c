//! Graph backends: engines that compile a model and run it.
//!
//! ```
//! use opdock_plugin::backend::{Backend, Graph, Program, Target, TensorInfo};
//! use opdock_plugin::{DType, DeviceId, Error, HostOps, Result, Status, Tensor, TensorRef};
//!
//! /// Its programs are a number, which they add to their input.
//! struct Adder;
//! struct Add(f32);
//!
//! impl Backend for Adder {
//!     const NAME: &str = "adder";
//!     const FORMATS: &[&str] = &["number"];
//!
//!     fn open(target: &Target) -> Result<Self> {
//!         match target.device() {
//!             DeviceId::CPU => Ok(Self),
//!             _ => Err(Error::new(Status::UNSUPPORTED, "it runs only on the CPU")),
//!         }
//!     }
//!
//!     fn compile<'a>(&'a self, program: &Program<'_>, _: HostOps<'a>) -> Result<Box<dyn Graph + 'a>> {
//!         Ok(Box::new(Add(str::from_utf8(program.bytes())?.trim().parse()?)))
//!     }
//! }
//!
//! impl Graph for Add {
//!     fn inputs(&self) -> Vec<TensorInfo> {
//!         vec![TensorInfo::new("x", DType::F32)]
//!     }
//!
//!     fn outputs(&self) -> Vec<TensorInfo> {
//!         vec![TensorInfo::new("y", DType::F32)]
//!     }
//!
//!     fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>> {
//!         let y = inputs[0].as_slice::<f32>()?.iter().map(|x| x + self.0).collect();
//!         Ok(vec![Tensor::new(y, inputs[0].shape())?])
//!     }
//! }
//!
//! opdock_plugin::plugin! { name: "adder", backends: [Adder] }
//! # fn main() {}
//! ```

mod program;
mod run;
mod table;
mod tensor_info;

use std::path::{Path, PathBuf};

use opdock_tensor::{DeviceId, Tensor, TensorRef};
pub use program::{Program, Requirements};
pub use run::{OutputUse, Run};
#[doc(hidden)]
pub use table::Table;
pub use tensor_info::{Dim, TensorInfo};

use crate::{Error, HostOps, Result, Settings, Status};

/// A backend, opened on a device. The host opens one for each graph, and closes it after the graph.
pub trait Backend: Sized + Send + Sync + 'static {
    /// The name that users choose it by.
    const NAME: &'static str;
    /// The formats that it compiles, such as `onnx`.
    const FORMATS: &'static [&'static str];
    /// Asks the host to inspect, open, compile and release one at a time.
    const SERIAL_BUILDS: bool = false;
    /// Asks the host to run one graph at a time.
    const SERIAL_RUNS: bool = false;
    /// Lets the host give large local files by [path](Program::path), without reading them.
    const OPENS_FILES: bool = false;

    /// Loads what the backend needs, with the settings of the latest host to use the plugin. The
    /// host calls it first, and again after a failure. `NOT_INSTALLED` is the status for an absent
    /// library.
    fn probe(_settings: &Settings) -> Result<BackendInfo> {
        Ok(BackendInfo::new(""))
    }

    /// Refuses a file of `size` bytes from its first few, which are all that `start` has, so that the
    /// host need not read the rest. It accepts whatever may still turn out to be valid.
    fn check_start(_start: &Program<'_>, _size: u64) -> Result<()> {
        Ok(())
    }

    /// The names of the engine's execution providers, each with whether it works. If the one that the
    /// target's device needs is absent, it is listed with that as its error.
    fn providers(_target: &Target) -> Result<Vec<(String, Result<()>)>> {
        Ok(Vec::new())
    }

    /// Loads a library that extends the engine, and that the host's user trusts. It is then among
    /// that host's [`Target::libraries`].
    fn load_library(_library: &Trusted) -> Result<()> {
        Err(Error::new(
            Status::UNSUPPORTED,
            "the backend takes no libraries",
        ))
    }

    /// What `program`, which has no files yet, refers to beyond itself.
    fn requirements(_program: &Program<'_>) -> Result<Requirements> {
        Ok(Requirements::default())
    }

    /// Prepares for exactly the target's device, or refuses it with the status `UNSUPPORTED`.
    fn open(target: &Target) -> Result<Self>;

    /// Compiles `program`. The graph may keep `ops`, to call the host's ops when it runs.
    ///
    /// Use the status `INVALID_DATA` for a damaged program, `UNSUPPORTED` for a valid one that this
    /// backend cannot run exactly, and `INVALID_ARGUMENT` for a wrong weight or option.
    fn compile<'a>(
        &'a self,
        program: &Program<'_>,
        ops: HostOps<'a>,
    ) -> Result<Box<dyn Graph + 'a>>;

    /// All that a saved graph depends on besides its program and the processor, as names and values:
    /// the build of the engine, for one. Of the program, `settings` has all but the bytes and the files.
    ///
    /// By default it fails, which says that this backend saves no graphs.
    fn identity(&self, _settings: &Program<'_>) -> Result<Vec<(String, String)>> {
        Err(cannot_save())
    }

    /// [`compile`](Self::compile), which also saves the graph as plain files in the empty `folder`. That
    /// may be moved or removed afterwards. If only the saving fails, the graph comes with the reason.
    fn compile_and_save<'a>(
        &'a self,
        program: &Program<'_>,
        ops: HostOps<'a>,
        _folder: &Path,
    ) -> Result<(Box<dyn Graph + 'a>, Result<()>)> {
        Ok((self.compile(program, ops)?, Err(cannot_save())))
    }

    /// The graph that a backend with this [`identity`](Self::identity) saved in `folder`. The host has
    /// checked the files. They may be removed at any time, but do not change.
    fn restore<'a>(
        &'a self,
        _settings: &Program<'_>,
        _ops: HostOps<'a>,
        _folder: &Path,
    ) -> Result<Box<dyn Graph + 'a>> {
        Err(cannot_save())
    }

    /// Like `Drop`, for a release that can fail.
    fn close(self) -> Result<()> {
        Ok(())
    }
}

fn cannot_save() -> Error {
    Error::new(Status::UNSUPPORTED, "the backend saves no graphs")
}

/// What a backend finds when it is probed.
#[derive(Debug, Clone)]
pub struct BackendInfo {
    version: String,
}

impl BackendInfo {
    /// With the version of the engine, which is part of each graph's fingerprint.
    pub fn new(version: impl Into<String>) -> Self {
        let version = version.into();
        Self { version }
    }
}

/// Where a graph is to run.
#[derive(Debug)]
pub struct Target {
    device: DeviceId,
    libraries: Vec<Trusted>,
}

/// A library that the host's user has decided to trust. Only a host can make one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trusted(PathBuf);

impl Trusted {
    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Target {
    /// The device.
    pub fn device(&self) -> DeviceId {
        self.device
    }

    /// The libraries that [`Backend::load_library`] has accepted from this host, in order.
    pub fn libraries(&self) -> &[Trusted] {
        &self.libraries
    }
}

impl From<DeviceId> for Target {
    fn from(device: DeviceId) -> Self {
        let libraries = Vec::new();
        Self { device, libraries }
    }
}

/// A compiled program.
pub trait Graph: Send + Sync {
    /// What [`run`](Self::run) takes, in order. Asked once.
    fn inputs(&self) -> Vec<TensorInfo>;

    /// What [`run`](Self::run) returns, in order. Asked once.
    fn outputs(&self) -> Vec<TensorInfo>;

    /// The weights that came with the program's bytes and files. Asked once.
    fn weights(&self) -> Vec<TensorInfo> {
        Vec::new()
    }

    /// About how many bytes the graph keeps. Without an answer, the host uses the program's size.
    fn memory(&self) -> Option<u64> {
        None
    }

    /// What the program says about itself, as keys and values. Asked once.
    fn metadata(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// How many nodes each provider runs, or nothing if the engine cannot tell. Asked once.
    fn placement(&self) -> Vec<(String, u64)> {
        Vec::new()
    }

    /// Runs the graph to completion.
    ///
    /// The inputs match [`inputs`](Self::inputs) in number, element type, rank and fixed sizes. They
    /// are contiguous, and on the CPU (and then aligned) or on the graph's device.
    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>>;

    /// Runs the graph as `run` asks. It returns each tensor with the position of its output, and a
    /// sequence's items in order.
    ///
    /// It may leave out an output that is skipped, or that it has written. If it returns one of
    /// those, the host drops or copies it.
    fn run_with(&self, inputs: &[&TensorRef], _run: &mut Run<'_>) -> Result<Vec<(usize, Tensor)>> {
        Ok(self.run(inputs)?.into_iter().enumerate().collect())
    }

    /// Gives back the memory that it keeps for later runs. Runs may be in progress.
    fn release_memory(&self) -> Result<()> {
        Ok(())
    }

    /// Like `Drop`, for a release that can fail.
    fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
