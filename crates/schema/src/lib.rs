//! Op signatures and plugin manifests: parsing and printing.
//!
//! A [`Signature`] declares an op in one line. A [`Manifest`] is the short text in which a plugin
//! says what it provides, so that a host can read it without running the plugin. This crate knows
//! nothing of files or FFI.
//!
//! ```
//! use opdock_schema::{Dim, Manifest};
//!
//! let manifest = Manifest::parse(
//!     b"name: demo\n\
//!       version: 1.2.0\n\
//!       abi: 1.0\n\
//!       op[cpu]: demo::scale(x: f32[n], *, alpha: float = 1) -> (y: f32[n])\n",
//! )?;
//! let signature = manifest.ops()[0].signature();
//! assert_eq!(signature.name(), "demo::scale");
//! assert_eq!(signature.outputs()[0].dims(), [Dim::Named("n".into())]);
//! assert_eq!(signature.attrs()[0].to_string(), "alpha: float = 1.0");
//! # Ok::<(), opdock_schema::ManifestError>(())
//! ```
//!
//! Both parsers take time and memory in proportion to their input, and refuse input beyond the
//! `MAX_*` limits.

#![forbid(unsafe_code)]

mod element_type;
mod limits;
mod manifest;
mod nearest;
mod parse_error;
mod scanner;
mod signature;
mod value;

pub use element_type::ElementType;
pub use limits::{
    MAX_ATTRS, MAX_DEVICE_KIND_BYTES, MAX_MANIFEST_BYTES, MAX_NAME_BYTES, MAX_RANK,
    MAX_SIGNATURE_BYTES, MAX_TENSORS,
};
pub use manifest::{BackendEntry, LineError, Manifest, ManifestError, OpEntry};
pub use nearest::nearest;
pub use parse_error::{ParseError, ParseErrorKind};
pub use signature::{AttrParam, Dim, Element, Expr, Memory, Signature, TensorParam, TypeVar};
#[doc(hidden)]
pub use signature::{Function, Operator, Solved};
pub use value::{AttrType, Value};
