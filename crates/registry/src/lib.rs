#![doc = include_str!("../README.md")]

mod args;
mod attr;
mod batch;
mod bools;
mod bound;
mod call;
mod check;
mod error;
mod foreign;
mod inline;
mod kernel;
mod op;
mod plan;
mod registry;
mod table;

pub use args::Args;
pub use attr::{Attr, FromAttr};
pub use batch::{Batch, Prepared};
pub use bound::BoundCall;
pub use call::Call;
pub use error::{Error, Mismatch, Skipped};
#[doc(hidden)]
pub use foreign::Foreign;
pub use kernel::{Kernel, KernelInfo};
pub use op::Op;
pub use opdock_schema::Signature;
pub use opdock_tensor::{
    Allocator, BoxError, DType, DeviceId, DeviceKind, StreamRef, Tensor, TensorRef, View, ViewMut,
};
pub use registry::Registry;
pub use {opdock_schema as schema, opdock_tensor as tensor};
