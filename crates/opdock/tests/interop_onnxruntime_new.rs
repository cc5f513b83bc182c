//! The backend on ONNX Runtime 1.32.0. A process can have only one version.
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

#[path = "onnx/every_backend/mod.rs"]
mod every_backend;
#[path = "onnx/onnxruntime.rs"]
mod onnxruntime;

use onnxruntime::runtime;

const LIBRARY: &str = "OPDOCK_TEST_ORT_NEW";
const VERSION: &str = "1.32.0";
