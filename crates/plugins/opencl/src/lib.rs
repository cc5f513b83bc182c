//! OpenCL devices and the `base::` ops in `f32`, as an opdock plugin.
//!
//! It is the model of a third-party device: it uses only the public SDK, and no host knows it. It
//! needs OpenCL 1.2. The option `library`, or else `OPDOCK_OPENCL_LIBRARY`, names the exact
//! `libOpenCL.so.1`.
//!
//! Memory is a `cl_mem`, and a stream is an in-order `cl_command_queue`. Ordinals count the devices
//! of every platform, GPUs first.
#![allow(unsafe_code, reason = "calls the driver")]

mod device;
mod driver;
mod loader;
mod ops;

opdock_plugin::plugin! {
    name: "opencl",
    description: "OpenCL devices and the base ops",
    init: |settings| settings.allow_only(&["library"]),
    devices: [driver::OpenCl],
    ops: [ops::add, ops::silu, ops::softmax, ops::rms_norm],
}
