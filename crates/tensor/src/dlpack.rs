//! Exchange with other libraries through DLPack, without copies.
#![allow(unsafe_code, reason = "DLPack is a C interface")]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use opdock_abi::{
    DLManagedTensorVersioned, DLPackVersion, DLTensor, OPDOCK_DL_PADDED, OPDOCK_DL_READ_ONLY,
    OPDOCK_DLPACK_MAJOR, OPDOCK_DLPACK_MINOR, borrow_slice,
};

use crate::{DType, DeviceId, DeviceKind, Error, MAX_RANK, RawParts, Tensor, class, layout};

impl<'a> RawParts<'a> {
    /// Reads a DLPack description. `extension` names the kind of DLPack's extension device.
    ///
    /// # Safety
    ///
    /// `tensor.shape`, and `tensor.strides` unless it is null, point at `tensor.ndim` values that
    /// do not change during `'a`.
    pub unsafe fn from_dlpack(
        tensor: &'a DLTensor,
        extension: Option<DeviceKind>,
    ) -> Result<Self, Error> {
        let refuse = |reason: String| Error::DlPack { reason };
        let DLTensor {
            dtype,
            device,
            ndim,
            ..
        } = *tensor;
        let dtype = DType::from_dlpack(dtype).ok_or_else(|| {
            let (code, bits, lanes) = (dtype.code, dtype.bits, dtype.lanes);
            refuse(format!(
                "opdock has no element type with code {code}, {bits} bits and {lanes} lanes"
            ))
        })?;
        let device = DeviceId::from_dlpack(device, extension).ok_or_else(|| {
            refuse(format!(
                "device type {} with id {} is unknown",
                device.device_type, device.device_id
            ))
        })?;
        let rank = usize::try_from(ndim).map_err(|_| refuse(format!("its rank is {ndim}")))?;
        if rank > MAX_RANK {
            return Err(Error::TooManyDimensions { rank });
        }
        if rank > 0 && tensor.shape.is_null() {
            return Err(refuse("its shape is null".to_owned()));
        }
        // SAFETY: the caller vouches for `rank` values at each, and `usize` has the layout of `i64`.
        let (shape, strides) = unsafe {
            (
                borrow_slice(tensor.shape.cast::<usize>(), rank),
                borrow_slice(tensor.strides, rank),
            )
        };
        if let Some(size) = shape.iter().map(|&size| size as i64).find(|&size| size < 0) {
            return Err(refuse(format!("it has a dimension of {size}")));
        }
        Ok(Self {
            byte_offset: tensor.byte_offset as usize,
            strides: (!strides.is_empty()).then_some(strides),
            ..Self::new(tensor.data, dtype, device, shape)
        })
    }
}

impl Tensor {
    /// Takes over a DLPack tensor, with its strides, byte offset and read-only flag. Its deleter
    /// runs once: when the result is dropped, or now if the tensor is refused.
    ///
    /// `extension` names the kind of DLPack's extension device, and is otherwise ignored.
    ///
    /// # Safety
    ///
    /// `managed` is a valid DLPack tensor that the caller owns, and whose deleter may run on any
    /// thread. Its memory meets the terms of [`Self::from_raw`], except that its producer may also
    /// read it, or write it, whenever no slice of it exists and no call is using it.
    pub unsafe fn from_dlpack(
        managed: NonNull<DLManagedTensorVersioned>,
        extension: Option<DeviceKind>,
    ) -> Result<Self, Error> {
        let owner = Imported(managed);
        // SAFETY: every DLPack version starts with its version.
        let DLPackVersion { major, minor } = unsafe { (*managed.as_ptr()).version };
        if major != OPDOCK_DLPACK_MAJOR {
            let reason = format!(
                "it follows DLPack {major}.{minor}, and opdock reads {OPDOCK_DLPACK_MAJOR}.x"
            );
            return Err(Error::DlPack { reason });
        }
        // SAFETY: the major version is ours, so the layout is too.
        let (flags, tensor) = unsafe { ((*managed.as_ptr()).flags, (*managed.as_ptr()).dl_tensor) };
        // SAFETY: the description and the memory are valid until `owner` is dropped, and `adopt`
        // copies the description before it can drop `owner`.
        unsafe {
            let parts = RawParts::from_dlpack(&tensor, extension)?;
            if parts.dtype.is_packed() && flags & OPDOCK_DL_PADDED != 0 {
                let reason = format!(
                    "its {} elements are padded to bytes, not packed",
                    parts.dtype
                );
                return Err(Error::DlPack { reason });
            }
            let marks = match flags & OPDOCK_DL_READ_ONLY {
                0 => class::RAW,
                _ => class::RAW | class::READ_ONLY,
            };
            Self::adopt(parts, marks, Box::new(owner))
        }
    }

    /// Gives the tensor away. The receiver frees it by calling its deleter once, from any thread.
    #[must_use = "the tensor leaks unless its deleter is called"]
    pub fn into_dlpack(self) -> NonNull<DLManagedTensorVersioned> {
        self.notify_export();
        // Newer consumers require strides even for a contiguous tensor.
        let mut strides = self
            .strides()
            .map_or_else(|| layout::row_major(self.shape()), <[i64]>::to_vec);
        let mut dl_tensor = DLTensor {
            strides: strides.as_mut_ptr(),
            ..*self.as_dlpack()
        };
        if self.is_empty() {
            dl_tensor.data = std::ptr::null_mut();
        }
        let managed = DLManagedTensorVersioned {
            version: DLPackVersion {
                major: OPDOCK_DLPACK_MAJOR,
                minor: OPDOCK_DLPACK_MINOR,
            },
            manager_ctx: std::ptr::null_mut(),
            deleter: Some(delete_exported),
            flags: if self.is_read_only() {
                OPDOCK_DL_READ_ONLY
            } else {
                0
            },
            dl_tensor,
        };
        let exported = Box::new(Exported {
            managed,
            _strides: strides,
            _tensor: self,
        });
        NonNull::from(Box::leak(exported)).cast()
    }
}

struct Imported(NonNull<DLManagedTensorVersioned>);

// SAFETY: the pointer is used only to call the deleter, which `from_dlpack` allows on any thread.
unsafe impl Send for Imported {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Imported {}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: we own the tensor, and the deleter is at the same place in every DLPack version.
        unsafe {
            if let Some(deleter) = (*self.0.as_ptr()).deleter {
                deleter(self.0.as_ptr());
            }
        }
    }
}

#[repr(C)]
struct Exported {
    managed: DLManagedTensorVersioned,
    _strides: Vec<i64>,
    _tensor: Tensor,
}

unsafe extern "C" fn delete_exported(managed: *mut DLManagedTensorVersioned) {
    if managed.is_null() {
        return;
    }
    // SAFETY: `into_dlpack` leaked this box, whose first field is `managed`, and it is deleted once.
    let exported = unsafe { Box::from_raw(managed.cast::<Exported>()) };
    // A deleter cannot report failure, and the panic hook has printed it. The payload is leaked
    // because its own drop could panic.
    catch_unwind(AssertUnwindSafe(|| drop(exported))).unwrap_or_else(std::mem::forget);
}
