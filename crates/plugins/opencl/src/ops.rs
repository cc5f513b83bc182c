//! Launching the `base::` ops.

use opdock_launch::{Argument, Grid, Module};
use opdock_plugin::{Context, DeviceSlice, Result, StreamRef, device, op};

use crate::driver::OpenCl;

static KERNELS: Module = Module::opencl(include_str!("base.cl"));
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
    unsafe { launch(call, "add_f32", groups, &[&a, &b, &y, &y.len()]) }
}

#[op("base::silu<T: f32>(x: T[..s]) -> (y: T[..s])", device = "opencl")]
pub(crate) fn silu(call: &Context<'_>, x: Slice<'_>, y: Slice<'_>) -> Result<()> {
    let groups = y.len().div_ceil(MAX_GROUP);
    // SAFETY: these are the kernel's parameters, and the two tensors have one shape.
    unsafe { launch(call, "silu_f32", groups, &[&x, &y, &y.len()]) }
}

#[op(
    "base::softmax<T: f32>(x: T[..s, n]) -> (y: T[..s, n])",
    device = "opencl"
)]
pub(crate) fn softmax(call: &Context<'_>, x: Slice<'_>, n: usize, y: Slice<'_>) -> Result<()> {
    let rows = y.len().checked_div(n).unwrap_or(0);
    // SAFETY: these are the kernel's parameters, and both tensors are `rows` by `n`.
    unsafe { launch(call, "softmax_f32", rows, &[&x, &y, &rows, &n]) }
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
    let root = eps.abs().sqrt().clamp(smallest, f64::INFINITY);
    let root = root.copysign(eps) as f32;
    let arguments: [&dyn Argument; _] = [&x, &weight, &y, &rows, &n, &root];
    // SAFETY: these are the kernel's parameters, and `x` and `y` are `rows` by `n`.
    unsafe { launch(call, "rms_norm_f32", rows, &arguments) }
}

/// Finds the default queue, as a host with ABI 1.0 or with no devices would not.
///
/// # Safety
///
/// The arguments must be the kernel's, and its tensors those of the call.
unsafe fn launch(
    call: &Context<'_>,
    name: &str,
    groups: usize,
    arguments: &[&dyn Argument],
) -> Result<()> {
    let grid = Grid::new(groups.min(MAX_GROUPS), MAX_GROUP).or_fewer_threads();
    device::with::<OpenCl, _>(call.device().ordinal(), |device| {
        let queue = device.queue(call.stream().as_raw());
        // SAFETY: the caller's promise, and the queue is the call's or the device's own.
        unsafe {
            KERNELS.launch(
                StreamRef::from_raw(call.device(), queue),
                name,
                grid,
                arguments,
            )
        }
    })
}
