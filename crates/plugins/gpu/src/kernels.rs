//! Launching the `base::` ops.

use std::ffi::{CStr, c_void};
use std::ptr;

use opdock_plugin::device::{self, Handle};
use opdock_plugin::{Context, DeviceSlice, Error, Result};

use crate::device::call;
use crate::{Gpu, GpuDevice, Vendor};

/// The kernels, in the dialect of C++ that CUDA and HIP share.
pub const SOURCE: &str = include_str!("../kernels/base.cu");

/// `MAX_BLOCK` in the source.
const MAX_BLOCK: usize = 256;
/// Enough to fill any GPU. The kernels loop over what is left.
const MAX_BLOCKS: usize = 1 << 16;

#[derive(Clone, Copy)]
enum Kernel {
    Add,
    Silu,
    Softmax,
    RmsNorm,
}

const NAMES: [&CStr; 4] = [c"add_f32", c"silu_f32", c"softmax_f32", c"rms_norm_f32"];

/// One device's handle to each [`Kernel`]. Their module is never unloaded.
pub(crate) struct Functions([Handle; NAMES.len()]);

// SAFETY: both drivers let any thread launch a function.
unsafe impl Send for Functions {}
// SAFETY: as for `Send`.
unsafe impl Sync for Functions {}

type Slice<'a> = DeviceSlice<'a, f32>;

/// `base::add`.
///
/// # Safety
///
/// The arguments are those of one checked call of that op, on a device of `V`.
pub unsafe fn add<V: Vendor>(call: &Context<'_>, a: Slice, b: Slice, y: Slice) -> Result<()> {
    let args = [word(&a), word(&b), word(&y), y.len() as u64];
    // SAFETY: these are the kernel's parameters, and the three tensors have one shape.
    unsafe { launch::<V, _>(call, Kernel::Add, per_element(y.len()), args) }
}

/// `base::silu`.
///
/// # Safety
///
/// As for [`add`].
pub unsafe fn silu<V: Vendor>(call: &Context<'_>, x: Slice, y: Slice) -> Result<()> {
    let args = [word(&x), word(&y), y.len() as u64];
    // SAFETY: these are the kernel's parameters, and the two tensors have one shape.
    unsafe { launch::<V, _>(call, Kernel::Silu, per_element(y.len()), args) }
}

/// `base::softmax`.
///
/// # Safety
///
/// As for [`add`].
pub unsafe fn softmax<V: Vendor>(call: &Context<'_>, x: Slice, n: usize, y: Slice) -> Result<()> {
    let rows = y.len().checked_div(n).unwrap_or(0);
    let args = [word(&x), word(&y), rows as u64, n as u64];
    // SAFETY: these are the kernel's parameters, and both tensors are `rows` by `n`.
    unsafe { launch::<V, _>(call, Kernel::Softmax, per_row(rows, n), args) }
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
    let (x, weight, y) = (word(&x), word(&weight), word(&y));
    let args = [x, weight, y, rows as u64, n as u64, eps.to_bits()];
    // SAFETY: these are the kernel's parameters, and `x` and `y` are `rows` by `n`.
    unsafe { launch::<V, _>(call, Kernel::RmsNorm, per_row(rows, n), args) }
}

fn word(tensor: &Slice) -> u64 {
    tensor.data().addr() as u64
}

struct Grid {
    blocks: u32,
    threads: u32,
}

fn per_element(count: usize) -> Grid {
    Grid {
        blocks: count.div_ceil(MAX_BLOCK).min(MAX_BLOCKS) as u32,
        threads: MAX_BLOCK as u32,
    }
}

fn per_row(rows: usize, n: usize) -> Grid {
    Grid {
        blocks: rows.min(MAX_BLOCKS) as u32,
        threads: n.clamp(32, MAX_BLOCK).next_power_of_two() as u32,
    }
}

/// # Safety
///
/// `args` are the bits of the kernel's parameters, each of which has 64, and what they point at is
/// memory of the call's device.
#[inline]
unsafe fn launch<V: Vendor, const N: usize>(
    call: &Context<'_>,
    kernel: Kernel,
    Grid { blocks, threads }: Grid,
    mut args: [u64; N],
) -> Result<()> {
    if blocks == 0 {
        return Ok(());
    }
    let mut args = args
        .each_mut()
        .map(|arg| ptr::from_mut(arg).cast::<c_void>());
    let (args, stream, extra) = (args.as_mut_ptr(), call.stream().as_raw(), ptr::null_mut());
    device::with::<Gpu<V>, _>(call.device().ordinal(), |device| {
        device.enter(|| {
            let function = device.functions()?.0[kernel as usize];
            // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
            unsafe {
                call!(
                    device,
                    launch(
                        function, blocks, 1, 1, threads, 1, 1, 0, stream, args, extra
                    )
                )
            }
        })
    })
}

impl<V: Vendor> GpuDevice<V> {
    /// Loads the kernels on first use, so that a user of memory alone needs no compiler.
    #[inline]
    fn functions(&self) -> Result<&Functions> {
        let load = || {
            self.beside_captures(|| self.load_module())
                .inspect(|_| opdock_plugin::exit::register_hook())
        };
        let loaded = self.functions.get_or_try_init(load);
        loaded.map_err(|error| Error::from(format!("cannot load the kernels: {error}")))
    }

    fn load_module(&self) -> Result<Functions> {
        let image = self.gpu.vendor.image(self.ordinal)?;
        let mut module = ptr::null_mut();
        // SAFETY: `Vendor` promises an image that the driver can read.
        unsafe { call!(self, load_module(&mut module, image.as_ptr().cast())) }?;
        let mut functions = [ptr::null_mut(); NAMES.len()];
        for (function, name) in functions.iter_mut().zip(NAMES) {
            // SAFETY: the module is loaded, and is not used after it is unloaded.
            unsafe {
                call!(self, find_function(function, module, name.as_ptr())).inspect_err(|_| {
                    let _ = call!(self, unload_module(module));
                })?;
            }
        }
        // HIP may keep pointing into the image for as long as its module lives.
        std::mem::forget(image);
        Ok(Functions(functions))
    }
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
