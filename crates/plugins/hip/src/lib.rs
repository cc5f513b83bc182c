//! AMD GPUs and the `base::` ops in `f32`, as an opdock plugin.
//!
//! It opens the HIP runtime at run time, so building it needs no ROCm. The option `library`, or
//! else `OPDOCK_HIP_LIBRARY`, names the exact `libamdhip64.so`. hiprtc compiles the kernels for a
//! device at their first call. A thread's current device is left as it was found.
#![allow(unsafe_code, reason = "calls the driver")]

mod driver;

use opdock_plugin::{Context, Result};
use opdock_plugin_gpu::Gpu;

opdock_plugin_gpu::base_ops!(driver::Hip, "hip");

opdock_plugin::plugin! {
    name: "hip",
    description: "AMD GPUs and the base ops",
    init: |settings| settings.allow_only(&["library"]),
    devices: [Gpu<driver::Hip>],
    ops: [add, silu, softmax, rms_norm],
}

/// The kernels as a code object for an architecture such as `gfx90a`. It needs no GPU.
///
/// # Safety
///
/// `hiprtc` must have AMD's hiprtc functions.
#[doc(hidden)]
pub unsafe fn __compile(hiprtc: &opdock_dynlib::Library, architecture: &str) -> Result<Vec<u8>> {
    let source = opdock_plugin_gpu::kernels::SOURCE.as_bytes();
    // SAFETY: the caller's promise.
    unsafe { opdock_launch::compile_hip(hiprtc, source, architecture, &[]) }
}
