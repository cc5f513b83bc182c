//! One open device: memory, queues and events.

use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use opdock_plugin::Result;
use opdock_plugin::device::{Device, Handle, Place};
use opencl3::command_queue as cl;
use opencl3::context::Context;
use opencl3::event::{self, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS};
use opencl3::memory::{self, CL_MEM_READ_WRITE};
use opencl3::types::CL_BLOCKING;

use crate::driver::Named;

pub(crate) struct ClDevice {
    ordinal: u32,
    default_queue: cl::CommandQueue,
    /// OpenCL cannot wait for a whole device, so this keeps the queues to wait for.
    queues: Mutex<Vec<Arc<cl::CommandQueue>>>,
    context: Context,
}

impl ClDevice {
    pub(crate) fn open(ordinal: u32, device: opencl3::device::Device) -> Result<Self> {
        let context = Context::from_device(&device).named("clCreateContext")?;
        Ok(Self {
            ordinal,
            default_queue: create_queue(&context)?,
            queues: Mutex::default(),
            context,
        })
    }

    /// The queue that a stream stands for.
    pub(crate) fn queue(&self, stream: Handle) -> Handle {
        if stream.is_null() {
            self.default_queue.get()
        } else {
            stream
        }
    }

    fn queues(&self) -> MutexGuard<'_, Vec<Arc<cl::CommandQueue>>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn create_queue(context: &Context) -> Result<cl::CommandQueue> {
    #[allow(deprecated, reason = "its successor needs OpenCL 2.0")]
    cl::CommandQueue::create_default(context, 0).named("clCreateCommandQueue")
}

/// Drops the event that `opencl3` asks for with every command.
///
/// # Safety
///
/// `enqueued` is the result of a function that makes an event.
unsafe fn without_event(enqueued: Result<Handle>) -> Result<()> {
    // SAFETY: nothing else has the event.
    unsafe { event::release_event(enqueued?) }.named("clReleaseEvent")
}

// SAFETY: each method is OpenCL's function of the same meaning. Copies with the host block, and
// OpenCL itself keeps released memory until the commands that use it have finished.
unsafe impl Device for ClDevice {
    const KIND: &'static str = "opencl";
    const IS_POOLED: bool = true;

    fn ordinal(&self) -> u32 {
        self.ordinal
    }

    fn allocate(&self, size: usize) -> Result<Handle> {
        // SAFETY: the context is live, and no host memory is given.
        unsafe {
            memory::create_buffer(self.context.get(), CL_MEM_READ_WRITE, size, ptr::null_mut())
        }
        .named("clCreateBuffer")
    }

    unsafe fn free(&self, memory: Handle, _: usize) -> Result<()> {
        // SAFETY: the caller gives the memory up.
        unsafe { memory::release_mem_object(memory) }.named("clReleaseMemObject")
    }

    unsafe fn upload(&self, stream: Handle, to: Place, from: &[u8]) -> Result<()> {
        let (queue, size, from) = (self.queue(stream), from.len(), from.as_ptr().cast());
        let (to, at, none) = (to.memory, to.offset, ptr::null());
        // SAFETY: the caller vouches for the queue and the buffer, and the call blocks.
        unsafe {
            let done = cl::enqueue_write_buffer(queue, to, CL_BLOCKING, at, size, from, 0, none);
            without_event(done.named("clEnqueueWriteBuffer"))?;
        }
        // A blocking write promises only to have read the host's memory. Other queues need it written.
        cl::finish(queue).named("clFinish")
    }

    unsafe fn download(&self, stream: Handle, to: &mut [u8], from: Place) -> Result<()> {
        let (queue, size, to) = (self.queue(stream), to.len(), to.as_mut_ptr().cast());
        let (from, at, none) = (from.memory, from.offset, ptr::null());
        // SAFETY: the caller vouches for the queue and the buffer, and the call blocks.
        unsafe {
            let done = cl::enqueue_read_buffer(queue, from, CL_BLOCKING, at, size, to, 0, none);
            without_event(done.named("clEnqueueReadBuffer"))
        }
    }

    unsafe fn copy(&self, stream: Handle, to: Place, from: Place, size: usize) -> Result<()> {
        let (queue, none) = (self.queue(stream), ptr::null());
        let (source, target) = (from.memory, to.memory);
        // SAFETY: the caller vouches for the queue and both ranges.
        unsafe {
            let queued = cl::enqueue_copy_buffer(
                queue,
                source,
                target,
                from.offset,
                to.offset,
                size,
                0,
                none,
            );
            without_event(queued.named("clEnqueueCopyBuffer"))
        }
    }

    fn default_stream(&self) -> Handle {
        self.default_queue.get()
    }

    fn synchronize(&self) -> Result<()> {
        let created = self.queues().clone();
        let queues = created.iter().map(Arc::as_ref).chain([&self.default_queue]);
        let finished = queues.map(|queue| queue.finish().named("clFinish"));
        finished.fold(Ok(()), Result::and)
    }

    fn create_stream(&self) -> Result<Handle> {
        let queue = Arc::new(create_queue(&self.context)?);
        self.queues().push(queue.clone());
        Ok(queue.get())
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()> {
        // First, as `synchronize` cannot wait for a queue that is gone.
        let finished = cl::finish(stream).named("clFinish");
        let mut queues = self.queues();
        let removed: Vec<_> = queues
            .extract_if(.., |queue| queue.get() == stream)
            .collect();
        drop(queues);
        drop(removed);
        finished
    }

    unsafe fn synchronize_stream(&self, stream: Handle) -> Result<()> {
        cl::finish(self.queue(stream)).named("clFinish")
    }

    unsafe fn record_event(&self, stream: Handle) -> Result<Handle> {
        let queue = self.queue(stream);
        // SAFETY: the caller says that the queue is live.
        let event = unsafe { cl::enqueue_marker_with_wait_list(queue, 0, ptr::null()) };
        let event = event.named("clEnqueueMarkerWithWaitList")?;
        // Another queue may wait for an event only once its own has been flushed.
        cl::flush(queue).named("clFlush").inspect_err(|_| {
            // SAFETY: nothing else has the event.
            let _ = unsafe { event::release_event(event) };
        })?;
        Ok(event)
    }

    unsafe fn wait_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the caller says that both are live, and the list has one event.
        unsafe {
            let queued = cl::enqueue_barrier_with_wait_list(self.queue(stream), 1, &event);
            without_event(queued.named("clEnqueueBarrierWithWaitList"))
        }
    }

    unsafe fn query_event(&self, event: Handle) -> Result<bool> {
        let status = event::get_event_info(event, CL_EVENT_COMMAND_EXECUTION_STATUS);
        match status.named("clGetEventInfo")?.to_int() {
            failed @ ..0 => Err(failed).named("the work before an event"),
            status => Ok(status == CL_COMPLETE),
        }
    }

    unsafe fn synchronize_event(&self, event: Handle) -> Result<()> {
        event::wait_for_events(&[event]).named("clWaitForEvents")
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the caller gives the event up.
        unsafe { event::release_event(event) }.named("clReleaseEvent")
    }

    // A driver such as PoCL compiles and runs kernels on threads of this process.
    unsafe fn at_exit(&self) {
        let _ = self.synchronize();
    }
}
