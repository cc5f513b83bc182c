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
mod frame;
mod hand_over;
mod inline;
mod kernel;
mod lent;
mod lists;
mod memory;
mod newer_std;
mod op;
mod outputs;
mod placing;
mod plan;
mod planned;
mod pool;
mod prepared_op;
mod registry;
mod repeat;
mod stages;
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
#[doc(hidden)]
pub use planned::Planned;
pub use pool::Pool;
pub use prepared_op::PreparedOp;
pub use registry::Registry;
#[doc(hidden)]
pub use repeat::Repeat;
pub use {opdock_schema as schema, opdock_tensor as tensor};
