//! The CPU device and the `base::` ops, as an opdock plugin.

mod ops;

opdock_plugin::plugin! {
    name: "cpu",
    description: "The CPU device and the base ops",
    ops: [ops::add, ops::silu, ops::softmax, ops::rms_norm],
}
