//! Reads and edits ONNX models, for the `rten` and `onnxruntime` plugins.
//!
//! Both engines are handed a model that has been checked here and names no file of its own choice, so
//! they agree on what is damaged, on what the inputs are, and on how weights are supplied.
//!
//! A model is kept as its tree of protobuf fields, which borrows the weights and is written back
//! without loss. Generated structs would copy the weights and drop the fields of newer ONNX versions.
//!
//! This crate is an internal part of those plugins, and its API is not stable.
//!
//! ```
//! let error = opdock_onnx::Model::parse(b"\x08\x08\x3a\x7f\x0a\x00").unwrap_err();
//! assert!(error.message().starts_with("it is truncated"));
//! ```
#![forbid(unsafe_code)]

pub mod facts;
mod message;
mod model;
mod node;
mod prune;
pub mod schema;
pub mod tensor;
mod value_info;
mod weights;
mod wire;

pub use message::{Field, Message};
pub use model::{Model, metadata, smallest_model};
pub use node::{Node, ints_attribute, new_constant, new_node};
pub use value_info::describe;

use opdock_plugin::{Error, Status};

/// The error for a valid model that a backend cannot run exactly.
pub fn unsupported(reason: impl std::fmt::Display) -> Error {
    Error::new(Status::UNSUPPORTED, reason)
}

/// The error for a model that is damaged.
pub fn corrupt(reason: impl std::fmt::Display) -> Error {
    Error::new(
        Status::INVALID_DATA,
        format_args!("it is corrupt: {reason}\nhelp: copy, download or export it again"),
    )
}
