#![doc = include_str!("../README.md")]
#![allow(unsafe_code, reason = "calls the drivers")]

mod argument;
mod cache;
mod cuda_or_hip;
mod grid;
mod hiprtc;
mod library;
mod module;
mod opencl;

pub use argument::Argument;
pub use grid::Grid;
#[doc(hidden)]
pub use hiprtc::compile_hip;
#[doc(hidden)]
pub use library::use_driver;
pub use module::Module;
