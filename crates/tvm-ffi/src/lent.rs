//! A tensor that a function has for one call.
#![allow(unsafe_code, reason = "wraps borrowed memory in a TVM FFI object")]

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use opdock_abi::{
    DLManagedTensorVersioned, DLPackVersion, DLTensor, OPDOCK_DLPACK_MAJOR, OPDOCK_DLPACK_MINOR,
};
use opdock_tensor::{BoxError, DeviceKind, RawParts, Tensor, View};

use crate::aligned::{aligned_zeros, copy_elements};
use crate::sys::{Api, type_index};
use crate::value::Owned;

/// A tensor that is passed as a tensor object. Every kind of C++ parameter accepts an object, while
/// one of type `Tensor` does not accept a bare `DLTensor*`.
pub(crate) struct Lent<'a> {
    object: Owned,
    name: &'a str,
    original: RawParts<'a>,
    /// What the function gets in place of a tensor that is not aligned.
    copy: Option<Tensor>,
    is_written: bool,
}

impl<'a> Lent<'a> {
    /// # Safety
    ///
    /// `original` must be valid during `'a`. If it `is_written`, nothing else may use it.
    pub(crate) unsafe fn new(
        api: &'static Api,
        name: &'a str,
        original: RawParts<'a>,
        is_written: bool,
        alignment: usize,
    ) -> Result<Self, BoxError> {
        // SAFETY: the caller keeps `original` valid, and the view is gone before the function runs.
        let view = unsafe { View::from_raw(original) }?;
        let is_aligned = view.is_empty() || original.data.addr().is_multiple_of(alignment);
        let mut copy = None;
        match view.device().kind() {
            DeviceKind::CPU if !is_aligned => {
                let aligned = copy.insert(aligned_zeros(view.raw_parts(), alignment)?);
                // SAFETY: the new tensor has the layout of the view, and nothing else reaches it.
                unsafe { copy_elements(aligned, original.data, aligned.raw_parts().data) };
            }
            DeviceKind::CUDA | DeviceKind::HIP if !is_aligned => {
                return Err(format!(
                    "{name} does not start at a multiple of {alignment} bytes, as the function may assume\n\
                     help: copy it to a tensor of its own, or declare a smaller alignment"
                )
                .into());
            }
            _ => {}
        }
        let mut tensor = *copy
            .as_ref()
            .map_or(view.as_dlpack(), |copy| copy.as_dlpack());
        if view.is_empty() {
            tensor.data = ptr::null_mut();
        }
        Ok(Self {
            object: wrap(api, tensor)?,
            name,
            original,
            copy,
            is_written,
        })
    }

    pub(crate) fn object(&self) -> &Owned {
        &self.object
    }

    /// Ends the loan after a successful call.
    pub(crate) fn take_back(self) -> Result<(), BoxError> {
        if let Some(copy) = self.copy.as_ref().filter(|_| self.is_written) {
            // SAFETY: the original is a CPU tensor of the same layout that is ours alone to write.
            unsafe { copy_elements(copy, copy.raw_parts().data, self.original.data) };
        }
        let object = self.object.as_object().expect("a tensor is an object");
        // SAFETY: we hold a reference, and the runtime changes the count atomically.
        let references = unsafe { AtomicU64::from_ptr(&raw mut (*object).references) };
        if references.load(Ordering::Acquire) as u32 > 1 {
            return Err(format!(
                "the function kept a reference to {}, which was only lent to it for the call",
                self.name
            )
            .into());
        }
        Ok(())
    }
}

/// An object that borrows what `dl_tensor` points at. The runtime fills in strides that are null.
fn wrap(api: &'static Api, dl_tensor: DLTensor) -> Result<Owned, BoxError> {
    unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
        // SAFETY: `managed` is the box that `wrap` made, and the runtime deletes it once.
        drop(unsafe { Box::from_raw(managed) });
    }
    let managed = Box::into_raw(Box::new(DLManagedTensorVersioned {
        version: DLPackVersion {
            major: OPDOCK_DLPACK_MAJOR,
            minor: OPDOCK_DLPACK_MINOR,
        },
        manager_ctx: ptr::null_mut(),
        deleter: Some(delete),
        flags: 0,
        dl_tensor,
    }));
    let mut object = ptr::null_mut();
    // SAFETY: on success the runtime owns `managed` and gives us one reference. On failure it
    // leaves `managed` to us.
    unsafe {
        api.check((api.tensor)(managed, 0, 0, &mut object))
            .inspect_err(|_| delete(managed))?;
        Ok(Owned::object(api, type_index::TENSOR, object))
    }
}
