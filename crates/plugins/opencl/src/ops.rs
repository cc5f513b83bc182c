//! Launching the `base::` ops.

use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use opdock_plugin::device::{self, Handle};
use opdock_plugin::{Context, DeviceSlice, Error, Result, op};
use opencl3::command_queue as cl;
use opencl3::kernel::Kernel;
use opencl3::program::Program;

use crate::device::{ClDevice, without_event};
use crate::driver::{Named, OpenCl};

const SOURCE: &str = include_str!("base.cl");
/// `MAX_GROUP` in the source. One size for all shapes, as a driver may compile for each size.
const MAX_GROUP: usize = 64;
/// The kernels loop over what is left.
const MAX_GROUPS: usize = 1 << 15;

type Slice<'a> = DeviceSlice<'a, f32>;

#[op(
    "base::add<T: f32>(a: T[..s], b: T[..s]) -> (y: T[..s])",
    device = "opencl"
)]
pub(crate) fn add(call: &Context<'_>, a: Slice<'_>, b: Slice<'_>, y: Slice<'_>) -> Result<()> {
    let groups = y.len().div_ceil(MAX_GROUP);
    // SAFETY: these are the kernel's parameters, and the three tensors have one shape.
    unsafe { launch(call, "add_f32", groups, &[&a, &b, &y], &[y.len()], None) }
}

#[op("base::silu<T: f32>(x: T[..s]) -> (y: T[..s])", device = "opencl")]
pub(crate) fn silu(call: &Context<'_>, x: Slice<'_>, y: Slice<'_>) -> Result<()> {
    let groups = y.len().div_ceil(MAX_GROUP);
    // SAFETY: these are the kernel's parameters, and the two tensors have one shape.
    unsafe { launch(call, "silu_f32", groups, &[&x, &y], &[y.len()], None) }
}

#[op(
    "base::softmax<T: f32>(x: T[..s, n]) -> (y: T[..s, n])",
    device = "opencl"
)]
pub(crate) fn softmax(call: &Context<'_>, x: Slice<'_>, n: usize, y: Slice<'_>) -> Result<()> {
    let rows = y.len().checked_div(n).unwrap_or(0);
    // SAFETY: these are the kernel's parameters, and both tensors are `rows` by `n`.
    unsafe { launch(call, "softmax_f32", rows, &[&x, &y], &[rows, n], None) }
}

#[op(
    "base::rms_norm<T: f32>(x: T[..s, n], weight: T[n], *, eps: float = 1e-6) -> (y: T[..s, n])",
    device = "opencl"
)]
pub(crate) fn rms_norm(
    call: &Context<'_>,
    x: Slice<'_>,
    weight: Slice<'_>,
    n: usize,
    eps: f64,
    y: Slice<'_>,
) -> Result<()> {
    let rows = y.len().checked_div(n).unwrap_or(0);
    // Its root, with its sign, which fits an `f32` wherever the square of an `f32` would matter.
    let smallest = if eps == 0.0 {
        0.0
    } else {
        f32::MIN_POSITIVE.into()
    };
    let root = Some(
        eps.abs()
            .sqrt()
            .clamp(smallest, f64::INFINITY)
            .copysign(eps) as f32,
    );
    // SAFETY: these are the kernel's parameters, and `x` and `y` are `rows` by `n`.
    unsafe {
        launch(
            call,
            "rms_norm_f32",
            rows,
            &[&x, &weight, &y],
            &[rows, n],
            root,
        )
    }
}

/// # Safety
///
/// The kernel's parameters are a buffer and an offset for each tensor, a `ulong` for each size and
/// then `last`, and with these values it stays inside the tensors.
unsafe fn launch(
    call: &Context<'_>,
    name: &'static str,
    groups: usize,
    tensors: &[&Slice<'_>],
    sizes: &[usize],
    last: Option<f32>,
) -> Result<()> {
    if groups == 0 {
        return Ok(());
    }
    device::with::<OpenCl, _>(call.device().ordinal(), |device| {
        let kernels = device.kernels()?;
        let (instance, is_new) = match kernels.take(name) {
            Some(instance) => (instance, false),
            None => (kernels.create(device, name)?, true),
        };
        let (kernel, queue) = (&instance.kernel, device.queue(call.stream().as_raw()));
        let (local, global) = (instance.group, groups.min(MAX_GROUPS) * instance.group);
        // SAFETY: the caller vouches for the parameters, and no other thread has this instance.
        unsafe {
            let mut index = 0;
            for tensor in tensors {
                let offset = (tensor.byte_offset() / size_of::<f32>()) as u64;
                set::<Handle>(kernel, &mut index, tensor.data())?;
                set(kernel, &mut index, offset)?;
            }
            for &size in sizes {
                set(kernel, &mut index, size as u64)?;
            }
            if let Some(last) = last {
                set(kernel, &mut index, last)?;
            }
            let (origin, none) = (ptr::null(), ptr::null());
            let queued = cl::enqueue_nd_range_kernel(
                queue,
                kernel.get(),
                1,
                origin,
                &global,
                &local,
                0,
                none,
            );
            without_event(queued.named("clEnqueueNDRangeKernel"))?;
        }
        if is_new {
            // A driver may compile a kernel only now, and its compiler adds exit handlers.
            cl::finish(queue).named("clFinish")?;
            opdock_plugin::exit::register_hook();
        }
        kernels.idle().push(instance);
        Ok(())
    })
}

/// # Safety
///
/// Parameter `index` of the kernel has the type `T`.
unsafe fn set<T>(kernel: &Kernel, index: &mut u32, value: T) -> Result<()> {
    *index += 1;
    // SAFETY: the caller's promise.
    unsafe { kernel.set_arg(*index - 1, &value) }.named("clSetKernelArg")
}

/// A device's program. A kernel object holds its arguments, so each launch borrows one of its own.
pub(crate) struct Kernels {
    idle: Mutex<Vec<Instance>>,
    program: Program,
}

struct Instance {
    name: &'static str,
    kernel: Kernel,
    group: usize,
}

impl Kernels {
    fn idle(&self) -> MutexGuard<'_, Vec<Instance>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, name: &str) -> Option<Instance> {
        let mut idle = self.idle();
        let index = idle.iter().position(|instance| instance.name == name)?;
        Some(idle.swap_remove(index))
    }

    fn create(&self, device: &ClDevice, name: &'static str) -> Result<Instance> {
        let kernel = Kernel::create(&self.program, name).named("clCreateKernel")?;
        let limit = kernel.get_work_group_size(device.context.default_device());
        let limit = limit.named("clGetKernelWorkGroupInfo")?;
        Ok(Instance {
            name,
            kernel,
            group: 1 << limit.clamp(1, MAX_GROUP).ilog2(),
        })
    }
}

impl ClDevice {
    fn kernels(&self) -> Result<&Kernels> {
        let build = || {
            let program = Program::create_and_build_from_source(&self.context, SOURCE, "")?;
            opdock_plugin::exit::register_hook();
            let idle = Mutex::default();
            Ok(Kernels { idle, program })
        };
        let built = self.kernels.get_or_try_init(build);
        built.map_err(|error| Error::from(format!("cannot build the kernels: {error}")))
    }
}
