//! Runs op libraries that were built for PyTorch's stable ABI, unmodified and without PyTorch.
//!
//! Such a library imports a small C shim from PyTorch. This crate provides that shim, and the few
//! ATen ops that kernels call back. Each op's schema becomes a signature.
//!
//! ```no_run
//! use opdock_registry::{Registry, View};
//! use opdock_torch::{Library, Options};
//!
//! let library = Library::read("site-packages/torchvision/_C_stable.so")?;
//! let registry = Registry::new();
//! // SAFETY: we trust the library, and call its ops only with arguments that they are made for.
//! registry.register(unsafe { library.load(&Options::new()) }?.batch)?;
//!
//! let boxes = View::new(&[0.0f32, 0.0, 4.0, 4.0, 0.0, 0.0, 4.0, 5.0], &[2, 4])?;
//! let scores = View::new(&[0.5f32, 0.9], &[2])?;
//! let mut nms = registry.call("torchvision::nms")?;
//! let kept = nms.input(&boxes).input(&scores).attr("iou_threshold", 0.5).run_one()?;
//! assert_eq!(kept.to_vec::<i64>()?, [1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Loading needs Linux with glibc 2.28 or later, on x86-64 or AArch64, and is an error elsewhere.

mod error;
mod library;
mod options;

#[cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[path = "linux/mod.rs"]
mod platform;
#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
#[path = "unsupported.rs"]
mod platform;

pub use error::Error;
pub use library::{Abi, Library, Ops, Unavailable, answer_trial};
pub use options::Options;
