//! Keeps each `bool` on the CPU 0 or 1: any other byte is undefined behaviour in Rust and in C.
#![allow(unsafe_code, reason = "repairs what a foreign kernel wrote")]

use opdock_schema::TensorParam;
use opdock_tensor::{BoxError, DType, DeviceId, TensorRef};

use crate::lists::label;

/// Sets to 1 each `bool` that is greater. The error names the first.
///
/// # Safety
///
/// Each tensor must be one that a kernel, which has returned, was given to write. So one of `bool`
/// on the CPU is contiguous, initialised and the call's alone.
#[cold]
pub(crate) unsafe fn repair<'a>(
    written: impl Iterator<Item = (&'a TensorParam, Option<usize>, &'a TensorRef)>,
) -> Result<(), BoxError> {
    let mut outcome = Ok(());
    for (param, item, tensor) in written {
        if tensor.dtype() != DType::Bool || tensor.device() != DeviceId::CPU {
            continue;
        }
        let first = tensor.as_dlpack().data.cast::<u8>();
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts_mut(first, tensor.byte_len()) };
        if let Some(index) = bytes.iter().position(|&byte| byte > 1) {
            let (name, byte) = (label(param, item), bytes[index]);
            let message =
                format!("it wrote {byte} to element {index} of {name}, but a bool is 0 or 1");
            outcome = outcome.and(Err(message.into()));
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
    }
    outcome
}
