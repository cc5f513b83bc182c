//! Element types, device ids, checked tensor views and DLPack exchange.
//!
//! This is not a tensor library: it describes memory so that it can be handed to a kernel safely.
//! [`View`] borrows, [`ViewMut`] borrows exclusively and [`Tensor`] owns. All three dereference to
//! [`TensorRef`], which has everything that only reads. Size overflow is refused, and contiguity and
//! alignment are worked out, once, when a tensor is made.
//!
//! ```
//! use opdock_tensor::{DType, Tensor, View};
//!
//! let data = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
//! let view = View::new(&data, &[2, 3])?;
//! assert_eq!((view.dtype(), view.shape()), (DType::F32, &[2, 3][..]));
//!
//! let owned: Tensor = view.to_contiguous()?.reshape(&[3, 2])?;
//! assert_eq!(owned.as_slice::<f32>()?, data);
//! assert!(owned.as_slice::<i32>().is_err());
//! # Ok::<(), opdock_tensor::Error>(())
//! ```

mod allocator;
#[cfg(feature = "ndarray")]
mod arrays;
#[doc(hidden)]
pub mod class;
mod device;
mod dlpack;
mod dtype;
mod error;
mod layout;
mod numbers;
mod overlap;
mod owned;
mod strings;
mod tensor_ref;
mod view;

pub use allocator::{Allocator, BoxError, StreamRef};
pub use device::{DeviceId, DeviceKind};
pub use dtype::{DType, Element};
pub use error::Error;
pub use layout::MAX_RANK;
pub use numbers::{C64, C128, F4E2M1x2, F8E4M3Fn, F8E5M2, F8E8M0, I4x2, U4x2};
pub use opdock_abi::{DLDataType, DLDevice, DLManagedTensorVersioned, DLTensor};
pub use owned::Tensor;
pub use tensor_ref::{RawParts, TensorRef};
pub use view::{View, ViewMut, Writable};

/// Tells the compiler that this branch is rare. `std` has it only from Rust 1.95.
#[cold]
#[inline]
fn cold_path() {}
