//! Keeps each `bool` on the CPU 0 or 1: any other byte is undefined behaviour in Rust and in C.
#![allow(unsafe_code, reason = "repairs what a foreign kernel wrote")]

use opdock_schema::Signature;
use opdock_tensor::{BoxError, DType, DeviceId, TensorRef};

use crate::check::params;

#[inline]
pub(crate) fn has_bools(tensor: &TensorRef) -> bool {
    tensor.dtype() == DType::Bool && tensor.device() == DeviceId::CPU
}

/// Sets to 1 each written `bool` that is greater. The error names the first.
///
/// # Safety
///
/// `tensors` passed the checks of `signature` or were made for it, and their kernel has returned.
#[cold]
pub(crate) unsafe fn repair<'a>(
    signature: &Signature,
    tensors: impl Iterator<Item = Option<&'a TensorRef>>,
) -> Result<(), BoxError> {
    let mut outcome = Ok(());
    for (position, (param, tensor)) in params(signature).zip(tensors).enumerate() {
        let written = position >= signature.inputs().len() || param.is_mut();
        let Some(tensor) = tensor.filter(|tensor| written && has_bools(tensor)) else {
            continue;
        };
        let first = tensor.as_dlpack().data.cast::<u8>();
        // SAFETY: a written tensor that passed the checks is contiguous, and is the call's alone.
        let bytes = unsafe { std::slice::from_raw_parts_mut(first, tensor.byte_len()) };
        if let Some(index) = bytes.iter().position(|&byte| byte > 1) {
            let (name, byte) = (param.name(), bytes[index]);
            let message =
                format!("it wrote {byte} to element {index} of {name}, but a bool is 0 or 1");
            outcome = outcome.and(Err(message.into()));
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
    }
    outcome
}
