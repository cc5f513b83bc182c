//! Runs StableHLO programs on unmodified PJRT plugins.
//!
//! ```no_run
//! use opdock_graph::{Backends, Program};
//! use opdock_pjrt::{Options, Pjrt, Plugin};
//! use opdock_tensor::{DeviceId, View};
//!
//! let pjrt = Pjrt::new(opdock_registry::Registry::new());
//! // SAFETY: we trust the plugin.
//! pjrt.add(unsafe { Plugin::load("xla_cpu_pjrt.so", &Options::new()) }?);
//! let backends = Backends::new();
//! backends.register(Pjrt::NAME, Pjrt::FORMATS, pjrt)?;
//!
//! let program = Program::new("mlir", std::fs::read("model.mlir")?);
//! let graph = backends.compile(&program, DeviceId::CPU)?;
//! let x = View::new(&[1.0f32, 2.0], &[2])?;
//! let outputs = graph.run(&[("arg0", &x)])?;
//! println!("{:?}", outputs["result0"].as_slice::<f32>()?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
mod backend;
mod buffer;
mod client;
mod custom_call;
mod element_types;
mod executable;
mod ffi;
mod graph;
mod plugin;
mod proto;
mod saved;
mod signature;
mod sys;
mod trial;

pub use backend::Pjrt;
pub use plugin::{Error, Options, Plugin};
pub use trial::answer_trial;

use opdock_graph::{Failure, FailureKind};

fn unsupported(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unsupported, message)
}

/// The failure for a plugin that breaks the rules of its interface.
fn misbehaved(what: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Other, format!("the plugin {what}"))
}
