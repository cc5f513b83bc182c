//! The unsafe half of a device's implementation: memory, streams and events.
#![allow(unsafe_code, reason = "declares the contract of raw device handles")]

use std::ffi::c_void;
use std::ptr;

use opdock_tensor::DeviceId;

use crate::DriverError;

/// A driver's own handle to memory, a stream or an event. It need not be an address.
pub type Handle = *mut c_void;

/// A position in device memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// What [`Context::allocate`] returned, or a foreign handle of the same device.
    pub memory: Handle,
    /// The distance from the start of `memory`, in bytes.
    pub offset: usize,
}

impl Place {
    /// `offset` bytes into `memory`.
    pub fn new(memory: Handle, offset: usize) -> Self {
        Self { memory, offset }
    }
}

/// How much of a device's memory is free, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// What is not allocated, by any process.
    pub free: u64,
    /// The size of the memory.
    pub total: u64,
}

impl MemoryUsage {
    /// `free` of `total` bytes.
    pub fn new(free: u64, total: u64) -> Self {
        Self { free, total }
    }
}

/// The memory, streams and events of one initialised device.
///
/// This is the thin layer over a driver. [`Device`](crate::Device), [`Stream`](crate::Stream) and
/// [`Buffer`](crate::Buffer) check bounds, devices and forks before calling it, never pass it a
/// size of zero, and keep it alive for as long as any of its handles. A forked child neither calls
/// nor drops its parent's contexts.
///
/// The null stream is the device's default one. A device that finishes all work before returning
/// needs none of the provided methods. One that queues work needs
/// [`synchronize`](Self::synchronize), on which the others fall back.
///
/// # Safety
///
/// Each method must do what it says. A tensor names its device by [`id`](Self::id) alone, so every
/// context in the process with that id must accept the memory and streams of the others. Work on
/// different streams may touch the same memory at once, which may garble that memory but nothing
/// else.
pub unsafe trait Context: Send + Sync + 'static {
    /// The device that this context belongs to, which must not be the CPU.
    fn id(&self) -> DeviceId;

    /// Allocates `size` bytes, aligned for any element type. Their values are unspecified.
    fn allocate(&self, size: usize) -> Result<Handle, DriverError>;

    /// Frees memory. It must stay valid until the work queued so far, on any stream, has finished.
    ///
    /// # Safety
    ///
    /// `memory` must come from [`allocate`](Self::allocate) with this `size`, and not be used again.
    unsafe fn free(&self, memory: Handle, size: usize) -> Result<(), DriverError>;

    /// Copies from the host after the work on `stream`. It must have finished with `from` when it
    /// returns, even with an error.
    ///
    /// # Safety
    ///
    /// `stream` and `to` must be live, and `to` must have room for `from`.
    unsafe fn upload(&self, stream: Handle, to: Place, from: &[u8]) -> Result<(), DriverError>;

    /// Copies initialised bytes to the host after the work on `stream`. It must have finished with
    /// `to` when it returns, even with an error.
    ///
    /// # Safety
    ///
    /// `stream` and `from` must be live, and `from` must have enough bytes to fill `to`.
    unsafe fn download(
        &self,
        stream: Handle,
        to: &mut [u8],
        from: Place,
    ) -> Result<(), DriverError>;

    /// Queues a copy within the device.
    ///
    /// # Safety
    ///
    /// `stream` must be live. `to` and `from` must each have `size` live bytes, and must not overlap.
    unsafe fn copy(
        &self,
        stream: Handle,
        to: Place,
        from: Place,
        size: usize,
    ) -> Result<(), DriverError>;

    /// How much memory is free, if the driver knows.
    fn memory_usage(&self) -> Result<Option<MemoryUsage>, DriverError> {
        Ok(None)
    }

    /// The handle that kernels get for the default stream, if the driver's own functions take no
    /// null one. Every method must accept it.
    fn default_stream(&self) -> Handle {
        ptr::null_mut()
    }

    /// Makes the device current on this thread, calls `work` once, and restores what was current. It
    /// fails only if it does not call `work`. Every kernel runs this way.
    fn with_current(&self, work: &mut dyn FnMut()) -> Result<(), DriverError> {
        work();
        Ok(())
    }

    /// Waits for all work queued so far, on every stream.
    fn synchronize(&self) -> Result<(), DriverError> {
        Ok(())
    }

    /// Makes a stream.
    fn create_stream(&self) -> Result<Handle, DriverError> {
        Ok(ptr::null_mut())
    }

    /// Destroys a stream. Its queued work still runs.
    ///
    /// # Safety
    ///
    /// `stream` must be a non-null result of [`Self::create_stream`], and must not be used again.
    unsafe fn destroy_stream(&self, stream: Handle) -> Result<(), DriverError> {
        let _ = stream;
        Ok(())
    }

    /// Waits for the work queued so far on one stream.
    ///
    /// # Safety
    ///
    /// `stream` must be live.
    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<(), DriverError> {
        let _ = stream;
        self.synchronize()
    }

    /// Makes an event that happens when the work queued so far on `stream` has finished. A null
    /// result means that the work has finished already. No method is ever given a null event.
    ///
    /// # Safety
    ///
    /// `stream` must be live.
    unsafe fn record_event(&self, stream: Handle) -> Result<Handle, DriverError> {
        // SAFETY: the caller ensures that `stream` is live.
        unsafe { self.synchronize_stream(stream) }.map(|()| ptr::null_mut())
    }

    /// Makes work that is queued on `stream` from now on wait for `event`.
    ///
    /// # Safety
    ///
    /// `stream` must be live, and `event` must be a live event of this context.
    unsafe fn wait_event(&self, stream: Handle, event: Handle) -> Result<(), DriverError> {
        let _ = stream;
        // SAFETY: the caller ensures that `event` is a live event of this context.
        unsafe { self.synchronize_event(event) }
    }

    /// Whether `event` has happened.
    ///
    /// # Safety
    ///
    /// `event` must be a live event of this context.
    unsafe fn query_event(&self, event: Handle) -> Result<bool, DriverError> {
        // SAFETY: the caller ensures that `event` is a live event of this context.
        unsafe { self.synchronize_event(event) }.map(|()| true)
    }

    /// Waits for `event`.
    ///
    /// # Safety
    ///
    /// `event` must be a live event of this context.
    unsafe fn synchronize_event(&self, event: Handle) -> Result<(), DriverError> {
        let _ = event;
        self.synchronize()
    }

    /// Destroys an event, whether or not it has happened.
    ///
    /// # Safety
    ///
    /// `event` must be a live event of this context, and must not be used again.
    unsafe fn destroy_event(&self, event: Handle) -> Result<(), DriverError> {
        let _ = event;
        Ok(())
    }

    /// Whether freed memory may be kept and used again, with events to order its uses. It suits a
    /// driver whose allocations are slow, or whose frees wait.
    fn is_pooled(&self) -> bool {
        false
    }

    /// Whether work on `stream` is being recorded into a graph instead of run.
    ///
    /// # Safety
    ///
    /// `stream` must be live.
    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool, DriverError> {
        let _ = stream;
        Ok(false)
    }

    /// Allocates host memory that the device can copy to and from while the host goes on, aligned for
    /// any element type. Null means that there is no such memory, so the next three are never called.
    fn allocate_pinned(&self, size: usize) -> Result<Handle, DriverError> {
        let _ = size;
        Ok(ptr::null_mut())
    }

    /// Frees pinned memory, but not before all work queued so far has finished with it.
    ///
    /// # Safety
    ///
    /// `memory` must come from [`Self::allocate_pinned`], and must not be used again.
    unsafe fn free_pinned(&self, memory: Handle) -> Result<(), DriverError> {
        let _ = memory;
        Ok(())
    }

    /// Queues a copy from pinned memory.
    ///
    /// # Safety
    ///
    /// As for [`Self::upload`]. `from` must be pinned, and must not change until the copy has ended.
    unsafe fn queue_upload(
        &self,
        stream: Handle,
        to: Place,
        from: *const [u8],
    ) -> Result<(), DriverError> {
        // SAFETY: the caller's promise includes that of `upload`.
        unsafe { self.upload(stream, to, &*from) }
    }

    /// Queues a copy to pinned memory.
    ///
    /// # Safety
    ///
    /// As for [`Self::download`]. `to` must be pinned, and must not be used until the copy has ended.
    unsafe fn queue_download(
        &self,
        stream: Handle,
        to: *mut [u8],
        from: Place,
    ) -> Result<(), DriverError> {
        // SAFETY: the caller's promise includes that of `download`.
        unsafe { self.download(stream, &mut *to, from) }
    }
}
