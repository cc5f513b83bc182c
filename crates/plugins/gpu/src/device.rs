//! One open GPU: memory, streams and events.

use std::ptr;

use opdock_plugin::device::{Device, Handle, MemoryUsage, Place};
use opdock_plugin::{Result, logging};

use crate::{Code, Gpu, Vendor};

/// `CU_STREAM_NON_BLOCKING` and `hipStreamNonBlocking`.
const NON_BLOCKING: u32 = 1;
/// `CU_EVENT_DISABLE_TIMING` and `hipEventDisableTiming`.
const DISABLE_TIMING: u32 = 2;
/// `CU_MEMHOSTALLOC_PORTABLE` and `hipHostMallocPortable`.
const PORTABLE: u32 = 1;
/// `CU_STREAM_CAPTURE_MODE_RELAXED` and `hipStreamCaptureModeRelaxed`.
const RELAXED: i32 = 2;

/// An open GPU.
pub struct GpuDevice<V: Vendor> {
    gpu: &'static Gpu<V>,
    ordinal: u32,
    context: V::Context,
}

/// Calls a shared function, and names it in the error.
macro_rules! call {
    ($device:expr, $function:ident($($arg:expr),*)) => {{
        let gpu = $device.gpu;
        gpu.vendor.check(V::NAMES.$function, (gpu.api.$function)($($arg),*))
    }};
}

impl<V: Vendor> GpuDevice<V> {
    pub(crate) fn new(gpu: &'static Gpu<V>, ordinal: u32, context: V::Context) -> Self {
        Self {
            gpu,
            ordinal,
            context,
        }
    }

    /// Runs `body` with this device current, and then restores the calling thread's.
    #[inline]
    pub(crate) fn enter<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let callers = self.switch()?;
        let result = body();
        if callers != self.context {
            self.restore(callers);
        }
        result
    }

    /// Runs `body`, which makes something that no graph needs to replay. Otherwise the driver would
    /// refuse it while any thread captures a graph, and spoil that capture.
    fn beside_captures<R>(&self, body: impl FnOnce() -> R) -> R {
        let Some(exchange) = self.gpu.api.exchange_capture_mode else {
            return body();
        };
        let swap = |mode: &mut i32| {
            // SAFETY: it reads and writes one mode.
            let mut attempt =
                || self.check(V::NAMES.exchange_capture_mode, unsafe { exchange(mode) });
            attempt().or_else(|_| attempt()).is_ok()
        };
        let mut mode = RELAXED;
        let is_relaxed = swap(&mut mode);
        let result = body();
        if is_relaxed && !swap(&mut mode) {
            logging::error!("cannot restore the thread's {} capture mode", V::KIND);
        }
        result
    }

    fn check(&self, name: &str, code: Code) -> Result<()> {
        self.gpu.vendor.check(name, code)
    }

    /// Makes this device current, and returns what was. Each step gets a second try, as a failure
    /// would leak what was about to be freed, or leave the caller on the wrong device.
    #[inline]
    fn switch(&self) -> Result<V::Context> {
        let vendor = &self.gpu.vendor;
        let callers = vendor.current().or_else(|_| vendor.current())?;
        if callers != self.context {
            self.make_current(self.context)?;
        }
        Ok(callers)
    }

    fn make_current(&self, to: V::Context) -> Result<()> {
        let vendor = &self.gpu.vendor;
        vendor.make_current(to).or_else(|_| vendor.make_current(to))
    }

    /// A failure is not an error, which would lose a handle that has just been made.
    fn restore(&self, callers: V::Context) {
        if let Err(error) = self.make_current(callers) {
            logging::error!("cannot restore the thread's {} device: {error}", V::KIND);
        }
    }
}

fn address(place: Place) -> Handle {
    place.memory.wrapping_byte_add(place.offset)
}

// SAFETY: each method is the driver's function of the same meaning, on device pointers and the
// driver's streams. `free` waits for the device, and a copy with the host waits for its stream.
unsafe impl<V: Vendor> Device for GpuDevice<V> {
    const KIND: &'static str = V::KIND;
    const IS_POOLED: bool = true;

    fn ordinal(&self) -> u32 {
        self.ordinal
    }

    fn allocate(&self, size: usize) -> Result<Handle> {
        let mut memory = ptr::null_mut();
        // SAFETY: it writes one handle.
        let allocate = || unsafe { call!(self, allocate(&mut memory, size)) };
        self.enter(|| self.beside_captures(allocate))?;
        Ok(memory)
    }

    unsafe fn free(&self, memory: Handle, _: usize) -> Result<()> {
        // SAFETY: the caller gives the memory up, and no work is left to use it: a wait fails only
        // when a fault has ended the device's work, or during a stream capture. The driver's free then
        // fails too, or else waits for the memory's own work.
        self.enter(|| unsafe { call!(self, synchronize()).and(call!(self, free(memory))) })
    }

    unsafe fn upload(&self, stream: Handle, to: Place, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for `stream` and `to`, and `from` is borrowed until the wait ends.
        self.enter(|| unsafe {
            call!(
                self,
                upload(address(to), from.as_ptr().cast(), from.len(), stream)
            )?;
            call!(self, synchronize_stream(stream))
        })
    }

    unsafe fn download(&self, stream: Handle, to: &mut [u8], from: Place) -> Result<()> {
        // SAFETY: the caller vouches for `stream` and `from`, and `to` is borrowed until the wait ends.
        self.enter(|| unsafe {
            call!(
                self,
                download(to.as_mut_ptr().cast(), address(from), to.len(), stream)
            )?;
            call!(self, synchronize_stream(stream))
        })
    }

    unsafe fn queue_upload(&self, stream: Handle, to: Place, from: *const [u8]) -> Result<()> {
        // SAFETY: the caller vouches for all three.
        self.enter(|| unsafe { call!(self, upload(address(to), from.cast(), from.len(), stream)) })
    }

    unsafe fn queue_download(&self, stream: Handle, to: *mut [u8], from: Place) -> Result<()> {
        // SAFETY: as in `queue_upload`.
        self.enter(|| unsafe { call!(self, download(to.cast(), address(from), to.len(), stream)) })
    }

    fn allocate_pinned(&self, size: usize) -> Result<Handle> {
        let (mut memory, api) = (ptr::null_mut(), &self.gpu.api);
        if let (Some(allocate), Some(_)) = (api.allocate_pinned, api.free_pinned) {
            // SAFETY: it writes one pointer.
            let allocate = || unsafe { allocate(&mut memory, size, PORTABLE) };
            self.enter(|| self.check(V::NAMES.allocate_pinned, self.beside_captures(allocate)))?;
        }
        Ok(memory)
    }

    unsafe fn free_pinned(&self, memory: Handle) -> Result<()> {
        let free = self
            .gpu
            .api
            .free_pinned
            .ok_or("the driver has no pinned memory")?;
        // SAFETY: as in `free`.
        self.enter(|| unsafe {
            call!(self, synchronize()).and(self.check(V::NAMES.free_pinned, free(memory)))
        })
    }

    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool> {
        let mut status = 0;
        // The null stream cannot be captured.
        if let Some(ask) = self.gpu.api.is_capturing.filter(|_| !stream.is_null()) {
            // SAFETY: the caller says that the stream is live, and it writes one status.
            self.enter(|| self.check(V::NAMES.is_capturing, unsafe { ask(stream, &mut status) }))?;
        }
        Ok(status != 0)
    }

    unsafe fn copy(&self, stream: Handle, to: Place, from: Place, size: usize) -> Result<()> {
        // SAFETY: the caller vouches for all four.
        self.enter(|| unsafe { call!(self, copy(address(to), address(from), size, stream)) })
    }

    fn memory_usage(&self) -> Result<Option<MemoryUsage>> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes.
        self.enter(|| unsafe { call!(self, memory_info(&mut free, &mut total)) })?;
        Ok(Some(MemoryUsage::new(free as u64, total as u64)))
    }

    fn with_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        let callers = self.switch()?;
        work();
        // Even if nothing was switched, as a kernel may have chosen another device itself.
        self.restore(callers);
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: it has no arguments.
        self.enter(|| unsafe { call!(self, synchronize()) })
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = ptr::null_mut();
        // SAFETY: it writes one handle.
        self.enter(|| unsafe { call!(self, create_stream(&mut stream, NON_BLOCKING)) })?;
        Ok(stream)
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller gives the stream up.
        self.enter(|| unsafe { call!(self, destroy_stream(stream)) })
    }

    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller says that the stream is live.
        self.enter(|| unsafe { call!(self, synchronize_stream(stream)) })
    }

    unsafe fn record_event(&self, stream: Handle) -> Result<Handle> {
        let mut event = ptr::null_mut();
        // SAFETY: the caller says that the stream is live, and the event is new.
        self.enter(|| unsafe {
            call!(self, create_event(&mut event, DISABLE_TIMING))?;
            call!(self, record_event(event, stream)).inspect_err(|_| {
                let _ = call!(self, destroy_event(event));
            })
        })?;
        Ok(event)
    }

    unsafe fn wait_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the caller says that both are live.
        self.enter(|| unsafe { call!(self, wait_event(stream, event, 0)) })
    }

    unsafe fn query_event(&self, event: Handle) -> Result<bool> {
        let Gpu { vendor, api } = self.gpu;
        // SAFETY: the caller says that the event is live.
        self.enter(|| match unsafe { (api.query_event)(event) } {
            Code::NOT_READY => {
                vendor.forget_failure();
                Ok(false)
            }
            code => vendor.check(V::NAMES.query_event, code).map(|()| true),
        })
    }

    unsafe fn synchronize_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the caller says that the event is live.
        self.enter(|| unsafe { call!(self, synchronize_event(event)) })
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the caller gives the event up.
        self.enter(|| unsafe { call!(self, destroy_event(event)) })
    }
}

impl<V: Vendor> std::fmt::Debug for GpuDevice<V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "GpuDevice({}:{})", V::KIND, self.ordinal)
    }
}
