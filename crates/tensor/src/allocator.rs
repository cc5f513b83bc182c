//! What a caller of kernels needs from a device, without knowing any driver.
#![allow(unsafe_code, reason = "a stream is a driver's raw handle")]

use std::ffi::c_void;
use std::marker::PhantomData;

use crate::{DType, DeviceId, Tensor, TensorRef};

/// Any error. Downcast it to reach its type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Gives access to devices other than the CPU. `opdock_device::Devices` is one.
pub trait Allocator: Send + Sync {
    /// Makes `device` ready for work, and returns its default stream. It precedes every call.
    fn prepare(&self, device: DeviceId) -> Result<StreamRef<'_>, BoxError>;

    /// A contiguous, writable tensor on `device`, with unspecified values.
    fn allocate(&self, device: DeviceId, dtype: DType, shape: &[usize])
    -> Result<Tensor, BoxError>;

    /// [`allocate`](Self::allocate), for a tensor whose first use is queued on `stream`. Earlier work
    /// on that stream may still be using its memory.
    fn allocate_on(
        &self,
        stream: StreamRef<'_>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor, BoxError> {
        self.allocate(stream.device(), dtype, shape)
    }

    /// Calls `work` once, with the device of `stream` current on this thread, and then restores what
    /// was current. `work` may queue uses of `tensors` on `stream`. It fails only if `work` was not called.
    fn run_on(
        &self,
        stream: StreamRef<'_>,
        tensors: &mut dyn Iterator<Item = &TensorRef>,
        work: &mut dyn FnMut(),
    ) -> Result<(), BoxError> {
        let _ = (stream, tensors);
        work();
        Ok(())
    }
}

/// A borrowed stream: a queue of work on one device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StreamRef<'a> {
    device: DeviceId,
    raw: *mut c_void,
    borrow: PhantomData<&'a ()>,
}

// SAFETY: `from_raw` requires a handle that any thread may use.
unsafe impl Send for StreamRef<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for StreamRef<'_> {}

impl StreamRef<'_> {
    /// The null stream, which CUDA and HIP take as their default, and which other kinds of device
    /// either treat likewise or refuse.
    #[inline]
    pub const fn null(device: DeviceId) -> Self {
        Self {
            device,
            raw: std::ptr::null_mut(),
            borrow: PhantomData,
        }
    }

    /// Borrows a stream that something else made, such as a framework's `CUstream`.
    ///
    /// # Safety
    ///
    /// For the result's lifetime, `raw` is null or a live stream of `device`, in the form that kernels
    /// for that kind expect, and any thread may use it. So it is not `CU_STREAM_PER_THREAD` or
    /// `hipStreamPerThread`, which stand for another stream on each thread.
    #[inline]
    pub const unsafe fn from_raw(device: DeviceId, raw: *mut c_void) -> Self {
        Self {
            device,
            raw,
            borrow: PhantomData,
        }
    }

    /// The device whose work it queues.
    #[inline]
    pub const fn device(&self) -> DeviceId {
        self.device
    }

    /// The driver's handle.
    #[inline]
    pub const fn as_raw(&self) -> *mut c_void {
        self.raw
    }
}
