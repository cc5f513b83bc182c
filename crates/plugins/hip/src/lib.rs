//! AMD GPUs and the `base::` ops in `f32`, as an opdock plugin.
//!
//! It opens the HIP runtime at run time, so building it needs no ROCm. The option `library`, or
//! else `OPDOCK_HIP_LIBRARY`, names the exact `libamdhip64.so`. hiprtc compiles the kernels for a
//! device at their first call. A thread's current device is left as it was found.
#![allow(unsafe_code, reason = "calls the driver")]

mod compiler;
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

#[doc(hidden)]
pub use compiler::compile as __compile;
