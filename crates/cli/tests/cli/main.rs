//! The `opdock` binary, as a user runs it.

mod bindgen;
mod cache;
mod call;
mod call_forms;
mod check;
mod doctor;
mod driver;
mod fs;
mod guide;
mod inspect;
mod json_errors;
mod json_shapes;
mod mishaps;
mod new;
mod onnxruntime;
mod ops;
mod pjrt;
mod plugins;
mod require_gpu;
mod run;
mod selftest;
mod torch;
mod tvm_ffi;
mod usage;
