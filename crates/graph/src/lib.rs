#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod backend;
mod backends;
mod compiled;
mod error;
#[cfg(feature = "fingerprint")]
mod fingerprint;
mod gate;
mod inputs;
mod map;
mod outputs;
mod pending;
mod program;
mod registered;
mod release;
mod run;
mod stop;
mod tensor_info;

pub use opdock_tensor as tensor;

pub use backend::{Backend, BackendInfo, Engine, Graph, Placement, Provider, Requirements, Saving};
pub use backends::{Backends, Batch, Prepared};
pub use compiled::CompiledGraph;
pub use error::{Error, Failure, FailureKind, Refusal};
#[cfg(feature = "fingerprint")]
pub use fingerprint::Fingerprint;
pub use map::{Bounds, BuildError, GraphMap, Handle, Removal, Stats, global};
pub use outputs::Outputs;
pub use pending::PendingRun;
pub use program::Program;
pub use registered::RegisteredBackend;
pub use release::Target;
pub use run::{OutputUse, Run, RunOptions};
pub use stop::Cancel;
pub use tensor_info::{Dim, TensorInfo};
