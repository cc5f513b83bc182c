//! Models: loaded once, kept in a map, and run by any number of threads.
//!
//! ```
//! use opdock::{Runtime, View};
//!
//! # #[cfg(feature = "rten")] {
//! # let folder = opdock_fixtures::Folder::new();
//! # let path = folder.path().join("affine.onnx");
//! # std::fs::write(&path, opdock_fixtures::onnx::affine())?;
//! let runtime = Runtime::new()?;
//! let model = runtime.load_model(&path)?;
//! let x = View::new(&[1.0f32, 2.0], &[1, 2])?;
//! let outputs = model.run(&[("x", &x)])?;
//! assert_eq!(outputs["y"].as_slice::<f32>()?, [3.0, 7.0]);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The features `onnxruntime` and `rten` link in the two backends for ONNX.

mod backoff;
mod choice;
mod disk;
mod error;
mod model;
mod source;
mod spec;
mod store;

pub(crate) use choice::in_order_of_choice;
pub use disk::CacheUse;
pub use error::{ModelCause, ModelError};
pub use model::Model;
pub use spec::{ModelSpec, Progress};
pub(crate) use store::Models;
