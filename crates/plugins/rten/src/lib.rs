//! ONNX models on [rten](https://docs.rs/rten), as an opdock plugin. It needs no other library.
//!
//! rten holds `i64` and `bool` as `i32`, and `f16` and `f64` as `f32`. This plugin gives outputs the
//! types that the model declares, and turns what narrowing would silently change into errors.
//!
//! Its one option is `threads`. Without it, all graphs share a pool with a thread for each core.

mod backend;
mod corrections;
mod editor;
mod guard;
mod halves;
mod integers;
mod refusals;
mod sizes;
mod values;

opdock_plugin::plugin! {
    name: "rten",
    description: "ONNX models on rten, in pure Rust",
    init: |settings| settings.allow_only(&[]),
    backends: [backend::Rten],
}
