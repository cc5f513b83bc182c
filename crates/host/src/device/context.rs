//! An open device of a plugin: its memory, streams and events.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use opdock_abi::{OPDOCK_DRIVER_POOLED, OpdockDriver, OpdockPlace, OpdockStatus};
use opdock_device::{Context, DriverError, Handle, MemoryUsage, Place};
use opdock_tensor::DeviceId;

use crate::Failure;
use crate::failure::ask;

pub(super) struct Opened {
    id: DeviceId,
    table: OpdockDriver,
    device: Handle,
}

// SAFETY: the ABI lets any thread call any function of a driver, at the same time as others.
unsafe impl Send for Opened {}
// SAFETY: as for `Send`.
unsafe impl Sync for Opened {}

impl Opened {
    /// # Safety
    ///
    /// `table` must be a trusted plugin's validated table, and `device` what it opened for `id`.
    pub(super) unsafe fn new(id: DeviceId, table: OpdockDriver, device: Handle) -> Self {
        Self { id, table, device }
    }
}

/// Calls a function of the table if it is there, and gives `None` if not.
macro_rules! call {
    ($this:ident.$function:ident($($arg:expr),*)) => {
        $this.table.$function.map(|function| {
            ask(|error| function($this.device, $($arg,)* error)).map_err(driver_error)
        })
    };
}

fn driver_error(failure: Failure) -> DriverError {
    match failure.status() {
        OpdockStatus::OUT_OF_MEMORY => DriverError::OutOfMemory,
        _ => DriverError::Failed(failure.to_string()),
    }
}

fn no_memory() -> Result<(), DriverError> {
    Err(DriverError::Failed("its plugin gives it no memory".into()))
}

fn place(Place { memory, offset, .. }: Place) -> OpdockPlace {
    OpdockPlace { memory, offset }
}

// SAFETY: each method calls the table's function that has the same contract. Where an optional
// function is absent, the method waits for more work than it must, which is always safe.
unsafe impl Context for Opened {
    fn id(&self) -> DeviceId {
        self.id
    }

    fn allocate(&self, size: usize) -> Result<Handle, DriverError> {
        let mut memory = ptr::null_mut();
        // SAFETY: the device is open, and the function writes one handle to a local variable.
        unsafe { call!(self.allocate(size, &mut memory)) }.unwrap_or_else(no_memory)?;
        if memory.is_null() {
            return Err(DriverError::Failed("its plugin returned null".into()));
        }
        Ok(memory)
    }

    unsafe fn free(&self, memory: Handle, size: usize) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.deallocate(memory, size)) }.unwrap_or_else(no_memory)
    }

    unsafe fn upload(&self, stream: Handle, to: Place, from: &[u8]) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.upload(stream, place(to), from.as_ptr().cast(), from.len())) }
            .unwrap_or_else(no_memory)
    }

    unsafe fn download(
        &self,
        stream: Handle,
        to: &mut [u8],
        from: Place,
    ) -> Result<(), DriverError> {
        let (to, size) = (to.as_mut_ptr().cast(), to.len());
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.download(stream, to, place(from), size)) }.unwrap_or_else(no_memory)
    }

    unsafe fn copy(
        &self,
        stream: Handle,
        to: Place,
        from: Place,
        size: usize,
    ) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.copy(stream, place(to), place(from), size)) }.unwrap_or_else(no_memory)
    }

    fn memory_usage(&self) -> Result<Option<MemoryUsage>, DriverError> {
        let Some(function) = self.table.memory_usage else {
            return Ok(None);
        };
        let (mut free, mut total) = (0, 0);
        // SAFETY: the device is open, and the function writes two integers to local variables.
        match ask(|error| unsafe { function(self.device, &mut free, &mut total, error) }) {
            Ok(()) => Ok(Some(MemoryUsage::new(free, total))),
            Err(failure) if failure.status() == OpdockStatus::UNSUPPORTED => Ok(None),
            Err(failure) => Err(driver_error(failure)),
        }
    }

    fn default_stream(&self) -> Handle {
        // SAFETY: the device is open, and is the only argument.
        (self.table.default_stream).map_or(ptr::null_mut(), |get| unsafe { get(self.device) })
    }

    fn with_current(&self, work: &mut dyn FnMut()) -> Result<(), DriverError> {
        /// The work, and its panic, which must not unwind through the plugin.
        type Job<'a> = (&'a mut dyn FnMut(), Option<Box<dyn Any + Send>>);
        unsafe extern "C" fn run(job: Handle) {
            // SAFETY: the plugin passes back the job that is lent to it below.
            let (work, panic) = unsafe { &mut *job.cast::<Job<'_>>() };
            *panic = panic::catch_unwind(AssertUnwindSafe(work)).err();
        }
        let mut job: Job<'_> = (work, None);
        // SAFETY: the device is open, and the job outlives the call.
        let entered = unsafe { call!(self.with_current(Some(run), (&raw mut job).cast())) };
        match job {
            (_, Some(payload)) => panic::resume_unwind(payload),
            (work, None) => entered.unwrap_or_else(|| {
                work();
                Ok(())
            }),
        }
    }

    fn synchronize(&self) -> Result<(), DriverError> {
        // SAFETY: the device is open, and is the only argument.
        unsafe { call!(self.synchronize()) }.unwrap_or(Ok(()))
    }

    fn create_stream(&self) -> Result<Handle, DriverError> {
        let mut stream = ptr::null_mut();
        // SAFETY: the device is open, and the function writes one handle to a local variable.
        unsafe { call!(self.create_stream(&mut stream)) }.transpose()?;
        Ok(stream)
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.destroy_stream(stream)) }.unwrap_or(Ok(()))
    }

    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.synchronize_stream(stream)) }.unwrap_or_else(|| self.synchronize())
    }

    unsafe fn record_event(&self, stream: Handle) -> Result<Handle, DriverError> {
        let mut event = ptr::null_mut();
        // SAFETY: the caller says that the stream is live, and the function writes one handle.
        unsafe {
            call!(self.record_event(stream, &mut event))
                .unwrap_or_else(|| self.synchronize_stream(stream))?;
        }
        Ok(event)
    }

    unsafe fn wait_event(&self, stream: Handle, event: Handle) -> Result<(), DriverError> {
        // SAFETY: the caller says that both are live.
        unsafe {
            call!(self.wait_event(stream, event)).unwrap_or_else(|| self.synchronize_event(event))
        }
    }

    unsafe fn query_event(&self, event: Handle) -> Result<bool, DriverError> {
        let mut done = 1;
        // SAFETY: the caller says that the event is live, and the function writes one integer.
        unsafe {
            call!(self.query_event(event, &mut done))
                .unwrap_or_else(|| self.synchronize_event(event))?;
        }
        Ok(done != 0)
    }

    unsafe fn synchronize_event(&self, event: Handle) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.synchronize_event(event)) }.unwrap_or_else(|| self.synchronize())
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.destroy_event(event)) }.unwrap_or(Ok(()))
    }

    fn is_pooled(&self) -> bool {
        self.table.flags & OPDOCK_DRIVER_POOLED != 0
    }

    unsafe fn is_capturing(&self, stream: Handle) -> Result<bool, DriverError> {
        let mut capturing = 0;
        // SAFETY: the caller says that the stream is live, and the function writes one integer.
        unsafe { call!(self.is_capturing(stream, &mut capturing)) }.transpose()?;
        Ok(capturing != 0)
    }

    fn allocate_pinned(&self, size: usize) -> Result<Handle, DriverError> {
        let mut memory = ptr::null_mut();
        // SAFETY: the device is open, and the function writes one handle to a local variable.
        unsafe { call!(self.allocate_pinned(size, &mut memory)) }.transpose()?;
        Ok(memory)
    }

    unsafe fn free_pinned(&self, memory: Handle) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.deallocate_pinned(memory)) }.unwrap_or_else(no_memory)
    }

    unsafe fn queue_upload(
        &self,
        stream: Handle,
        to: Place,
        from: *const [u8],
    ) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.queue_upload(stream, place(to), from.cast(), from.len())) }
            .unwrap_or_else(no_memory)
    }

    unsafe fn queue_download(
        &self,
        stream: Handle,
        to: *mut [u8],
        from: Place,
    ) -> Result<(), DriverError> {
        // SAFETY: the table's function has the same contract as this method.
        unsafe { call!(self.queue_download(stream, to.cast(), place(from), to.len())) }
            .unwrap_or_else(no_memory)
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(close) = self.table.close {
            // SAFETY: a context outlives its memory, streams and events, and this is its one `close`.
            unsafe { close(self.device) };
        }
    }
}
