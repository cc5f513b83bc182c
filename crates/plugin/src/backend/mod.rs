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
mod table;
mod tensor_info;

use opdock_tensor::{DeviceId, Tensor, TensorRef};
pub use program::{Program, Requirements};
#[doc(hidden)]
pub use table::Table;
pub use tensor_info::{Dim, TensorInfo};

use crate::{HostOps, Result, Settings};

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

    /// Loads what the backend needs, with the settings of the latest host to use the plugin. The
    /// host calls it first, and again after a failure. `NOT_INSTALLED` is the status for an absent
    /// library.
    fn probe(_settings: &Settings) -> Result<BackendInfo> {
        Ok(BackendInfo::new(""))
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

    /// Like `Drop`, for a release that can fail.
    fn close(self) -> Result<()> {
        Ok(())
    }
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
}

impl Target {
    /// The device.
    pub fn device(&self) -> DeviceId {
        self.device
    }
}

impl From<DeviceId> for Target {
    fn from(device: DeviceId) -> Self {
        Self { device }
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

    /// Runs the graph to completion.
    ///
    /// The inputs match [`inputs`](Self::inputs) in number, element type, rank and fixed sizes. They
    /// are contiguous, and on the CPU (and then aligned) or on the graph's device.
    fn run(&self, inputs: &[&TensorRef]) -> Result<Vec<Tensor>>;

    /// Like `Drop`, for a release that can fail.
    fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
