//! NVIDIA GPUs and the `base::` ops in `f32`, as an opdock plugin.
//!
//! It opens the driver at run time, so neither building nor running it needs a toolkit. The option
//! `library`, or else `OPDOCK_CUDA_LIBRARY`, names the exact `libcuda.so.1`.
//!
//! It shares each GPU's primary context with the CUDA runtime and the frameworks built on that. It
//! retains the context once, never releases or resets it, and leaves a thread's current context as
//! it found it.
#![allow(unsafe_code, reason = "calls the driver")]

mod driver;
mod remedy;

use opdock_plugin::{Context, Result};
use opdock_plugin_gpu::Gpu;

opdock_plugin_gpu::base_ops!(driver::Cuda, "cuda");

opdock_plugin::plugin! {
    name: "cuda",
    description: "NVIDIA GPUs and the base ops",
    init: |settings| settings.allow_only(&["library"]),
    devices: [Gpu<driver::Cuda>],
    ops: [add, silu, softmax, rms_norm],
}
