//! The CPU device and the `base::` ops, as an opdock plugin.

mod device;
mod loops;
mod ops;
mod real;
mod simd;
mod stream;
#[cfg(test)]
mod tests;

opdock_plugin::plugin! {
    name: "cpu",
    description: "The CPU device and the base ops",
    init: |settings| settings.allow_only(&[]),
    devices: [device::Cpu],
    ops: [ops::add, ops::silu, ops::softmax, ops::rms_norm],
}
