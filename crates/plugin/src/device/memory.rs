//! The unsafe half of a device: memory, streams and events.
#![allow(unsafe_code, reason = "declares the contract of raw device handles")]

use std::ffi::c_void;
use std::ptr;

use super::Place;
use crate::{Error, Result, Status};

/// A driver's own handle to memory, a stream or an event. It need not be an address.
pub type Handle = *mut c_void;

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

/// The memory, streams and events of one open device.
///
/// The host checks bounds and devices first, and never passes a size of zero. The null stream is
/// the device's default one. A device that finishes all work before returning needs none of the
/// provided methods. One that queues work needs [`synchronize`](Self::synchronize), on which the
/// others fall back.
///
/// # Safety
///
/// Each method must do what it says, with the handles that kernels for [`KIND`](Self::KIND) expect.
/// A tensor names its device by kind and [`ordinal`](Self::ordinal) alone, so every device in the
/// process with those two must accept the memory and streams of the others. Work on different
/// streams may touch the same memory at once, which may garble that memory but nothing else.
pub unsafe trait Device: Send + Sync + 'static {
    /// The kind of device, as in its [`Driver`](super::Driver).
    const KIND: &'static str;

    /// Which of its driver's devices this is.
    fn ordinal(&self) -> u32;

    /// Allocates `size` bytes, aligned for any element type. Lack of memory has the status
    /// `OUT_OF_MEMORY`.
    fn allocate(&self, size: usize) -> Result<Handle>;

    /// Frees memory, but not before all work queued so far, on any stream, has finished with it.
    ///
    /// # Safety
    ///
    /// `memory` came from [`allocate`](Self::allocate) with this `size`, and is not used again.
    unsafe fn free(&self, memory: Handle, size: usize) -> Result<()>;

    /// Copies from the host after the work on `stream`. Returns, even with an error, only when it
    /// has finished with `from`.
    ///
    /// # Safety
    ///
    /// `stream` and `to` are live, and `to` has room for `from`.
    unsafe fn upload(&self, stream: Handle, to: Place, from: &[u8]) -> Result<()>;

    /// Copies initialised bytes to the host after the work on `stream`. Returns, even with an
    /// error, only when it has finished with `to`.
    ///
    /// # Safety
    ///
    /// `stream` and `from` are live, and `from` has enough bytes to fill `to`.
    unsafe fn download(&self, stream: Handle, to: &mut [u8], from: Place) -> Result<()>;

    /// Queues a copy within the device.
    ///
    /// # Safety
    ///
    /// `stream`, `to` and `from` are live, and both have `size` bytes, which do not overlap.
    unsafe fn copy(&self, stream: Handle, to: Place, from: Place, size: usize) -> Result<()>;

    /// How many bytes are free and how many there are, if the driver knows.
    fn memory_usage(&self) -> Result<Option<MemoryUsage>> {
        Ok(None)
    }

    /// The handle that kernels get for the default stream, if the driver's own functions take no
    /// null one. Every method must accept it.
    fn default_stream(&self) -> Handle {
        ptr::null_mut()
    }

    /// Makes the device current on this thread, calls `work` once, and restores what was current. It
    /// fails only if it does not call `work`. The host runs every plugin's kernels this way.
    fn with_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }

    /// Waits for all work queued so far, on every stream.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// Makes a stream.
    fn create_stream(&self) -> Result<Handle> {
        Ok(ptr::null_mut())
    }

    /// Destroys a stream. Its queued work still runs.
    ///
    /// # Safety
    ///
    /// `stream` came from [`create_stream`](Self::create_stream), is not null, and is not used again.
    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()> {
        let _ = stream;
        Ok(())
    }

    /// Waits for the work queued so far on one stream.
    ///
    /// # Safety
    ///
    /// `stream` is live.
    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        let _ = stream;
        self.synchronize()
    }

    /// Makes an event that happens when the work queued so far on `stream` has finished. Null
    /// means that it has happened already, and is never passed back.
    ///
    /// # Safety
    ///
    /// `stream` is live.
    unsafe fn record_event(&self, stream: Handle) -> Result<Handle> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.synchronize_stream(stream) }.map(|()| ptr::null_mut())
    }

    /// Makes work that is queued on `stream` from now on wait for `event`.
    ///
    /// # Safety
    ///
    /// `stream` and `event` are live.
    unsafe fn wait_event(&self, stream: Handle, event: Handle) -> Result<()> {
        let _ = stream;
        // SAFETY: the caller says that `event` is live.
        unsafe { self.synchronize_event(event) }
    }

    /// Whether `event` has happened.
    ///
    /// # Safety
    ///
    /// `event` is live.
    unsafe fn query_event(&self, event: Handle) -> Result<bool> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.synchronize_event(event) }.map(|()| true)
    }

    /// Waits for `event`.
    ///
    /// # Safety
    ///
    /// `event` is live.
    unsafe fn synchronize_event(&self, event: Handle) -> Result<()> {
        let _ = event;
        self.synchronize()
    }

    /// Destroys an event, whether or not it has happened.
    ///
    /// # Safety
    ///
    /// `event` is live, and is not used again.
    unsafe fn destroy_event(&self, event: Handle) -> Result<()> {
        let _ = event;
        Ok(())
    }

    /// Whether freed memory may be kept and used again, with events to order its uses. It suits a
    /// driver whose allocations are slow, or whose frees wait.
    const IS_POOLED: bool = false;

    /// Whether work on `stream` is being recorded into a graph instead of run.
    ///
    /// # Safety
    ///
    /// `stream` must be live.
    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool> {
        let _ = stream;
        Ok(false)
    }

    /// Allocates host memory that the device can copy to and from while the host goes on, aligned for
    /// any element type. Null means that there is no such memory, so the next three are never called.
    fn allocate_pinned(&self, size: usize) -> Result<Handle> {
        let _ = size;
        Ok(ptr::null_mut())
    }

    /// Frees pinned memory, but not before all work queued so far has finished with it.
    ///
    /// # Safety
    ///
    /// `memory` must come from [`Self::allocate_pinned`], and must not be used again.
    unsafe fn free_pinned(&self, memory: Handle) -> Result<()> {
        let _ = memory;
        Ok(())
    }

    /// Queues a copy from pinned memory.
    ///
    /// # Safety
    ///
    /// As for [`Self::upload`]. `from` must be pinned, and must not change until the copy has ended.
    unsafe fn queue_upload(&self, stream: Handle, to: Place, from: *const [u8]) -> Result<()> {
        // SAFETY: the caller's promise includes that of `upload`.
        unsafe { self.upload(stream, to, &*from) }
    }

    /// Queues a copy to pinned memory.
    ///
    /// # Safety
    ///
    /// As for [`Self::download`]. `to` must be pinned, and must not be used until the copy has ended.
    unsafe fn queue_download(&self, stream: Handle, to: *mut [u8], from: Place) -> Result<()> {
        // SAFETY: the caller's promise includes that of `download`.
        unsafe { self.download(stream, &mut *to, from) }
    }

    /// Runs as the process exits, before the driver's own exit handlers. A driver that works on
    /// threads of this process finishes its queue here.
    ///
    /// # Safety
    ///
    /// It is called once, after the last call of any other method.
    unsafe fn at_exit(&self) {}
}

fn no_memory<T>() -> Result<T> {
    Err(Error::new(Status::UNSUPPORTED, "the device has no memory"))
}

// SAFETY: it makes no handle and uses none.
unsafe impl Device for () {
    const KIND: &'static str = "";

    fn ordinal(&self) -> u32 {
        0
    }

    fn allocate(&self, _: usize) -> Result<Handle> {
        no_memory()
    }

    unsafe fn free(&self, _: Handle, _: usize) -> Result<()> {
        no_memory()
    }

    unsafe fn upload(&self, _: Handle, _: Place, _: &[u8]) -> Result<()> {
        no_memory()
    }

    unsafe fn download(&self, _: Handle, _: &mut [u8], _: Place) -> Result<()> {
        no_memory()
    }

    unsafe fn copy(&self, _: Handle, _: Place, _: Place, _: usize) -> Result<()> {
        no_memory()
    }
}
