//! Launching on OpenCL. The stream is a queue, which knows its context and its device.

mod api;
mod parameters;
mod pending;

use std::ffi::CString;
use std::ptr;

use opdock_plugin::once::fork::Mutex;
use opdock_plugin::{Error, Result, Status, StreamRef, exit};

use self::api::{Api, Object, ask, ask_text, call, check};
use self::parameters::Parameter;
use crate::cache::Cache;
use crate::module::{Code, no_such_kernel};
use crate::{Argument, Grid};

/// The program of each context and device. It keeps both alive, so no others get their addresses.
pub(crate) struct Programs(Cache<[Object; 2], Program>);

struct Program {
    program: Object,
    /// A kernel object holds its arguments, so each launch borrows one of its own from these.
    idle: Cache<String, Mutex<Vec<Kernel>>>,
}

struct Kernel {
    api: &'static Api,
    kernel: Object,
    parameters: Vec<Parameter>,
    most_threads: usize,
    /// The device's `local` memory, and how much of it the kernel declares itself.
    local_bytes: (usize, usize),
    has_run: bool,
}

impl Programs {
    pub const fn new() -> Self {
        Self(Cache::new())
    }

    /// # Safety
    ///
    /// As for [`Module::launch`](crate::Module::launch), and the stream must be OpenCL's.
    pub unsafe fn launch(
        &self,
        code: Code,
        stream: StreamRef<'_>,
        name: &str,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let queue = stream.as_raw().expose_provenance();
        if queue == 0 {
            return Err("the stream is null; a host with ABI 1.1 passes a queue".into());
        }
        let (_inside, api) = (exit::enter()?, api::api()?);
        // SAFETY: the queue is live, and so are its context and device. The program is never
        // released, and no other thread has the kernel. The caller vouches for the rest.
        unsafe {
            let context = ask!(
                api,
                clGetCommandQueueInfo(queue, api::QUEUE_CONTEXT) as Object
            )?;
            let device = ask!(
                api,
                clGetCommandQueueInfo(queue, api::QUEUE_DEVICE) as Object
            )?;
            let built = (self.0).get(&[context, device], || build(api, context, device, code))?;
            let idle = built.idle.get(name, || Ok(Mutex::new(Vec::new())))?;
            let taken = idle.lock().pop();
            let create = || Kernel::create(api, built.program, device, name);
            let mut kernel = taken.map_or_else(create, Ok)?;
            let launched = kernel.launch(queue, grid, arguments);
            idle.lock().push(kernel);
            launched
        }
    }
}

/// # Safety
///
/// The context and its device must be live.
unsafe fn build(api: &Api, context: Object, device: Object, code: Code) -> Result<Program> {
    let options = CString::new([&["-cl-kernel-arg-info"], code.options].concat().join(" "))?;
    let (text, mut status, none) = (CString::new(code.bytes)?, 0, ptr::null());
    let (source, len) = (text.as_ptr().cast(), code.bytes.len());
    // SAFETY: the caller's promise. The program is live until it is released, and is not used then.
    unsafe {
        let program = (api.clCreateProgramWithSource)(context, 1, &source, &len, &mut status);
        check("clCreateProgramWithSource", status)?;
        let built = call!(
            api,
            clBuildProgram(program, 1, &device, options.as_ptr(), none, none)
        );
        pending::register_wait();
        if let Err(error) = built {
            let log = api::PROGRAM_BUILD_LOG;
            let log =
                ask_text(|a, b, c| (api.clGetProgramBuildInfo)(program, device, log, a, b, c));
            (api.clReleaseProgram)(program);
            return Err(Error::new(
                error.status(),
                format!("{error}: {}", log.unwrap_or_default()),
            ));
        }
        let idle = Cache::new();
        Ok(Program { program, idle })
    }
}

impl Kernel {
    /// # Safety
    ///
    /// The program must be live, and built for the device.
    unsafe fn create(
        api: &'static Api,
        program: Object,
        device: Object,
        name: &str,
    ) -> Result<Self> {
        let (name, mut status) = (CString::new(name)?, 0);
        // SAFETY: the caller's promise, and the kernel is live once it has been created.
        unsafe {
            let kernel = (api.clCreateKernel)(program, name.as_ptr(), &mut status);
            if status == api::INVALID_KERNEL_NAME {
                let key = api::PROGRAM_KERNEL_NAMES;
                let names = ask_text(|a, b, c| (api.clGetProgramInfo)(program, key, a, b, c));
                let names = names.unwrap_or_default().replace(';', ", ");
                return Err(no_such_kernel(&format!("it has [{names}]")));
            }
            check("clCreateKernel", status)?;
            let mut made = Self {
                api,
                kernel,
                parameters: Vec::new(),
                most_threads: 0,
                local_bytes: (0, 0),
                has_run: false,
            };
            let limit = api::KERNEL_WORK_GROUP_SIZE;
            made.most_threads = ask!(
                api,
                clGetKernelWorkGroupInfo(kernel, device, limit) as usize
            )?;
            // The kernel's share is asked for now, as it would later include a `local` argument.
            let (all, own) = (api::DEVICE_LOCAL_MEM_SIZE, api::KERNEL_LOCAL_MEM_SIZE);
            made.local_bytes = (
                ask!(api, clGetDeviceInfo(device, all) as usize)?,
                ask!(api, clGetKernelWorkGroupInfo(kernel, device, own) as usize)?,
            );
            made.parameters = parameters::describe(api, kernel)?;
            Ok(made)
        }
    }

    /// # Safety
    ///
    /// As for [`Programs::launch`], and the queue must be of the kernel's context.
    unsafe fn launch(
        &mut self,
        queue: Object,
        grid: Grid,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        let (api, kernel, mut local) = (self.api, self.kernel, grid.threads);
        let count = |[x, y, z]: [usize; 3]| x.saturating_mul(y).saturating_mul(z);
        while grid.may_shrink && local[0] > 1 && count(local) > self.most_threads {
            local[0] /= 2;
        }
        let global = [0, 1, 2].map(|axis| grid.blocks[axis].saturating_mul(local[axis]));
        if !(1..usize::MAX).contains(&count(global)) || count(local) > self.most_threads {
            let most = self.most_threads;
            let message =
                format!("{grid:?} is impossible; a block may have from 1 to {most} threads");
            return Err(Error::new(Status::INVALID_ARGUMENT, message));
        }
        // PoCL aborts instead of refusing this.
        let ((all, own), shared) = (self.local_bytes, grid.shared_bytes.unwrap_or(0));
        if own.saturating_add(shared) > all {
            let message = format!(
                "{shared} shared bytes and the kernel's own {own} exceed the device's {all} bytes of local memory"
            );
            return Err(Error::new(Status::INVALID_ARGUMENT, message));
        }
        let (global, local, mut event) = (global.as_ptr(), local.as_ptr(), 0);
        // SAFETY: the caller's promise. Both arrays have three sizes, and nothing else has the event.
        unsafe {
            parameters::set(api, kernel, &self.parameters, arguments, grid.shared_bytes)?;
            let none = ptr::null();
            call!(
                api,
                clEnqueueNDRangeKernel(queue, kernel, 3, none, global, local, 0, none, &mut event)
            )?;
            let mut finished = Ok(());
            if !std::mem::replace(&mut self.has_run, true) {
                // A driver may compile a kernel only now, and its compiler adds exit handlers.
                finished = call!(api, clWaitForEvents(1, &event));
                pending::register_wait();
            }
            pending::keep(api, queue, event);
            finished
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: this is the kernel's one owner.
        unsafe { (self.api.clReleaseKernel)(self.kernel) };
    }
}
