//! What opdock's CUDA and HIP plugins share. It serves only those two, and has no stable API.
//!
//! The two vendors' functions for memory, streams and events differ only in name, so
//! [`Api`] binds them from a table of [`Names`]. What really differs is behind [`Vendor`]: starting
//! the driver, choosing the current device, and the form of the kernels.
#![allow(unsafe_code, reason = "every module calls the driver")]

mod access;
mod api;
mod device;
mod driver;
pub mod kernels;
mod library;

pub use access::{DeviceFiles, is_wsl};
pub use api::{Api, Code, Names, symbol, text};
pub use device::GpuDevice;
pub use driver::{Gpu, Vendor};
pub use library::NotStarted;
