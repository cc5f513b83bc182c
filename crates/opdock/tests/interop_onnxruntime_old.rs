//! The backend on ONNX Runtime 1.20.1. A process can have only one version.
#![allow(unsafe_code, reason = "adding a plugin is unsafe")]

#[path = "onnx/every_backend/mod.rs"]
mod every_backend;
#[path = "onnx/onnxruntime.rs"]
mod onnxruntime;

use onnxruntime::runtime;

const LIBRARY: &str = "ORT_OLD";
const VERSION: &str = "1.20.1";
