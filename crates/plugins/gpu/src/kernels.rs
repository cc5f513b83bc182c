//! Launching the `base::` ops.

use opdock_launch::{Argument, Grid};
use opdock_plugin::{Context, DeviceSlice, Result, device};

use crate::{Gpu, Vendor};

/// The kernels, in the dialect of C++ that CUDA and HIP share.
pub const SOURCE: &str = include_str!("../kernels/base.cu");

/// `MAX_BLOCK` in the source.
const MAX_BLOCK: usize = 256;
/// Enough to fill any GPU. The kernels loop over what is left.
const MAX_BLOCKS: usize = 1 << 16;

type Slice<'a> = DeviceSlice<'a, f32>;

/// `base::add`.
///
/// # Safety
///
/// The arguments are those of one checked call of that op, on a device of `V`.
pub unsafe fn add<V: Vendor>(call: &Context<'_>, a: Slice, b: Slice, y: Slice) -> Result<()> {
    let (grid, count) = (Grid::over(y.len()), y.len());
    // SAFETY: these are the kernel's parameters, and the three tensors have one shape.
    unsafe { launch::<V>(call, "add_f32", grid, &[&a, &b, &y, &count]) }
}

/// `base::silu`.
///
/// # Safety
///
/// As for [`add`].
pub unsafe fn silu<V: Vendor>(call: &Context<'_>, x: Slice, y: Slice) -> Result<()> {
    let (grid, count) = (Grid::over(y.len()), y.len());
    // SAFETY: these are the kernel's parameters, and the two tensors have one shape.
    unsafe { launch::<V>(call, "silu_f32", grid, &[&x, &y, &count]) }
}

/// `base::softmax`.
///
/// # Safety
///
/// As for [`add`].
pub unsafe fn softmax<V: Vendor>(call: &Context<'_>, x: Slice, n: usize, y: Slice) -> Result<()> {
    let rows = y.len().checked_div(n).unwrap_or(0);
    // SAFETY: these are the kernel's parameters, and both tensors are `rows` by `n`.
    unsafe { launch::<V>(call, "softmax_f32", per_row(rows, n), &[&x, &y, &rows, &n]) }
}

/// `base::rms_norm`.
///
/// # Safety
///
/// As for [`add`].
pub unsafe fn rms_norm<V: Vendor>(
    call: &Context<'_>,
    (x, weight): (Slice, Slice),
    eps: f64,
    y: Slice,
) -> Result<()> {
    let n = weight.len();
    let rows = y.len().checked_div(n).unwrap_or(0);
    let arguments: [&dyn Argument; _] = [&x, &weight, &y, &rows, &n, &eps];
    // SAFETY: these are the kernel's parameters, and `x` and `y` are `rows` by `n`.
    unsafe { launch::<V>(call, "rms_norm_f32", per_row(rows, n), &arguments) }
}

fn per_row(rows: usize, n: usize) -> Grid {
    let threads = n.clamp(32, MAX_BLOCK).next_power_of_two();
    Grid::new(rows.min(MAX_BLOCKS), threads)
}

/// Starts the device and makes it current, as a host with ABI 1.0 or with no devices would not.
///
/// # Safety
///
/// The arguments must be the kernel's, and its tensors those of the call.
#[inline]
unsafe fn launch<V: Vendor>(
    call: &Context<'_>,
    name: &str,
    grid: Grid,
    arguments: &[&dyn Argument],
) -> Result<()> {
    device::with::<Gpu<V>, _>(call.device().ordinal(), |device| {
        // SAFETY: the caller's promise, and the device is current.
        device.enter(|| unsafe { V::kernels().launch(call.stream(), name, grid, arguments) })
    })
}

/// Defines the four ops for a vendor, as functions named after them.
#[macro_export]
macro_rules! base_ops {
    ($vendor:ty, $kind:literal) => {
        type Slice<'a> = ::opdock_plugin::DeviceSlice<'a, f32>;

        #[::opdock_plugin::op("base::add<T: f32>(a: T[..s], b: T[..s]) -> (y: T[..s])", device = $kind)]
        fn add(call: &Context<'_>, a: Slice<'_>, b: Slice<'_>, y: Slice<'_>) -> Result<()> {
            // SAFETY: the host has checked this call of that op.
            unsafe { $crate::kernels::add::<$vendor>(call, a, b, y) }
        }

        #[::opdock_plugin::op("base::silu<T: f32>(x: T[..s]) -> (y: T[..s])", device = $kind)]
        fn silu(call: &Context<'_>, x: Slice<'_>, y: Slice<'_>) -> Result<()> {
            // SAFETY: the host has checked this call of that op.
            unsafe { $crate::kernels::silu::<$vendor>(call, x, y) }
        }

        #[::opdock_plugin::op("base::softmax<T: f32>(x: T[..s, n]) -> (y: T[..s, n])", device = $kind)]
        fn softmax(call: &Context<'_>, x: Slice<'_>, n: usize, y: Slice<'_>) -> Result<()> {
            // SAFETY: the host has checked this call of that op.
            unsafe { $crate::kernels::softmax::<$vendor>(call, x, n, y) }
        }

        #[::opdock_plugin::op(
            "base::rms_norm<T: f32>(x: T[..s, n], weight: T[n], *, eps: float = 1e-6) -> (y: T[..s, n])",
            device = $kind
        )]
        fn rms_norm(
            call: &Context<'_>,
            x: Slice<'_>,
            weight: Slice<'_>,
            eps: f64,
            y: Slice<'_>,
        ) -> Result<()> {
            // SAFETY: the host has checked this call of that op.
            unsafe { $crate::kernels::rms_norm::<$vendor>(call, (x, weight), eps, y) }
        }
    };
}
