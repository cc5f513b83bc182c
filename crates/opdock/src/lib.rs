//! Loads native ML extensions at run time: op libraries, devices, graph backends and filesystems.
//!
//! ```
//! use opdock::{Runtime, View};
//!
//! # let folder = opdock_fixtures::Folder::new();
//! # folder.copy(opdock_fixtures::c_sample(), "libsample.so");
//! # let plugins = folder.path();
//! let runtime = Runtime::new()?;
//! // SAFETY: the folder holds only plugins that we trust.
//! unsafe { runtime.add_dir(plugins) }?;
//! let x = View::new(&[-1.0f32, 0.5, 3.0], &[3])?;
//! let y = runtime.call("cdemo::clamp")?.input(&x).attr("high", 2.0).run_one()?;
//! assert_eq!(y.as_slice::<f32>()?, [0.0, 0.5, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Runtime`] is a thin layer over five crates, each of which is useful alone: [`dynlib`],
//! [`registry`], [`device`], [`graph`] and [`fallback`].
//!
//! Adding a plugin reads its manifest and runs none of its code; the first use loads it. Adding is
//! `unsafe` because a plugin runs with the process's full rights: opdock guards against accidents,
//! and is no sandbox. Everything after that is safe.

mod builder;
mod catalog;
pub mod devices;
pub mod models;
mod policy;
mod problem;
mod registries;
pub mod report;
mod runtime;
mod threads;
mod trial;
pub mod typed;
mod warned;

pub use builder::Builder;
pub use catalog::kinds::*;
pub use catalog::{AddError, AddOptions, Conflict, Failed, Module, Outcome, Shadowed};
pub use devices::{DevicePolicy, DeviceSelection, DeviceSelector, DriverStatus};
pub use models::{CacheUse, Model, ModelError, ModelSpec};
pub use opdock_abi::LinkedPlugin;
pub use opdock_cache::{self as cache, Cache};
pub use opdock_dynlib::{LoadFlags, Trial};
pub use opdock_fs as fs;
pub use opdock_graph::{Cancel, RunOptions};
pub use opdock_host::{Origin, State};
pub use opdock_registry::{Attr, BoundCall, Call, Op, PreparedOp};
pub use opdock_schema::{Manifest, Signature};
pub use opdock_tensor::{DType, DeviceId, DeviceKind, Tensor, TensorRef, View, ViewMut};
pub use problem::Problem;
pub use report::Report;
pub use runtime::Runtime;
pub use trial::{answer_trial, trial_main};
pub use {
    opdock_device as device, opdock_dynlib as dynlib, opdock_fallback as fallback,
    opdock_graph as graph, opdock_host as host, opdock_registry as registry,
    opdock_schema as schema, opdock_tensor as tensor,
};

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(feature = "cpu")]
#[cfg(doctest)]
#[doc = include_str!("../../../docs/devices.md")]
struct DevicesPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/serving.md")]
struct ServingPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/filesystems.md")]
struct FileSystemsPage;

// Users rely on these types being `Send` and `Sync`, and a new private field could end that unnoticed.
const _: () = {
    const fn shared<T: Send + Sync>() {}
    shared::<(Runtime, Builder, Module, AddOptions, AddError)>();
    shared::<(Model, ModelSpec<'_>, ModelError, DeviceSelection)>();
    shared::<(DevicePolicy, LibraryKind, Problem, Report)>();
    shared::<(Op, registry::Registry, registry::Batch, registry::Error)>();
    shared::<(Tensor, View<'_>, ViewMut<'_>, tensor::Error)>();
    shared::<(graph::CompiledGraph, graph::GraphMap, graph::Error)>();
    shared::<(Cancel, RunOptions<'_>, graph::PendingRun)>();
    shared::<(fallback::Reason, host::Error, Manifest, Signature)>();
};
