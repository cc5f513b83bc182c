//! The kinds of library that a runtime takes.
//!
//! To add a kind, write an adapter in this folder that implements [`Library`], and give it a row
//! in [`KINDS`]. The catalog does the rest, and the crate's root re-exports what is public here.
#![allow(
    unsafe_code,
    reason = "passes on the caller's decision to trust a library"
)]

mod adapter;
mod onnxruntime;
#[cfg(feature = "pjrt")]
mod pjrt;
pub(crate) mod plugin;
#[cfg(feature = "torch")]
pub mod torch;
#[cfg(feature = "tvm-ffi")]
pub mod tvm_ffi;

use std::path::Path;

pub use adapter::LibraryKind;
pub(crate) use adapter::{Batches, Code, Library};
use opdock_dynlib::Inspection;
use opdock_host::Cause;

use super::{AddError, AddOptions};

/// A file is of the first kind that recognises it.
const KINDS: &[LibraryKind] = &[
    plugin::KIND,
    #[cfg(feature = "tvm-ffi")]
    tvm_ffi::KIND,
    #[cfg(feature = "pjrt")]
    pjrt::KIND,
    onnxruntime::PROVIDER,
    onnxruntime::OPS,
    #[cfg(feature = "torch")]
    torch::STABLE,
    #[cfg(feature = "torch")]
    torch::UNSTABLE,
];

impl LibraryKind {
    /// The kind of a library, from its file alone. It is `None` if this build of the crate has no
    /// adapter that recognises the file.
    pub fn of(file: &Inspection) -> Option<Self> {
        KINDS.iter().copied().find(|kind| (kind.recognises)(file))
    }
}

/// Reads a library of any kind, and runs none of its code.
///
/// # Safety
///
/// The caller must trust the file, as [`Runtime::add`](crate::Runtime::add) describes.
pub(crate) unsafe fn read(path: &Path, options: &AddOptions) -> Result<Box<dyn Library>, AddError> {
    let chosen = KINDS.iter().find(|kind| options.are_for(kind.name()));
    // Reading a manifest costs far less than an inspection, so a plugin is tried first.
    // SAFETY: the caller trusts the file.
    let as_plugin = unsafe { (plugin::KIND.read)(path, options) };
    match &as_plugin {
        Ok(_) if chosen.is_none() => return as_plugin,
        // Whatever its kind, loading it would give the code of the file that it has replaced.
        Err(AddError::Plugin(error)) if matches!(error.cause(), Cause::Stale(_)) => {
            return as_plugin;
        }
        _ => {}
    }
    let file = opdock_dynlib::inspect(path).ok();
    match file.and_then(|file| chosen.copied().or_else(|| LibraryKind::of(&file))) {
        // SAFETY: the caller trusts the file.
        Some(kind) => unsafe { (kind.read)(path, options) },
        None => as_plugin,
    }
}
