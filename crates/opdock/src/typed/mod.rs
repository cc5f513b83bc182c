//! Tensors whose element type the compiler knows, for the modules that `opdock bindgen` generates.
//!
//! ```
//! use opdock::typed::{TensorOf, ViewOf};
//! use opdock::{DType, Tensor};
//!
//! let view = ViewOf::new(&[1.0f32, 2.0], &[2])?;
//! assert_eq!(view.as_slice()?, [1.0, 2.0]);
//!
//! // A tensor of any origin, on any device, is checked once.
//! let counts = Tensor::zeros(DType::I64, &[3])?;
//! assert!(ViewOf::<f32>::try_from(counts.view()).is_err());
//! assert_eq!(TensorOf::<i64>::try_from(counts)?.shape(), [3]);
//! # Ok::<(), opdock::tensor::Error>(())
//! ```

mod bound;
mod call;
mod differences;
mod tensors;

// Users keep generated modules that call these, so they only grow.
pub use differences::{BindError, Difference};
/// Why a call of a wrapper failed.
pub use opdock_registry::Error as CallError;
pub use tensors::{Bf16, F16, RefOf, Scalar, Str, TensorOf, Typed, ViewMutOf, ViewOf};
#[doc(hidden)]
pub use {
    bound::{Bound, Prepared},
    call::{Outputs, TypedCall, owned_strings},
};
