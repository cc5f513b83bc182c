//! The safe SDK for opdock plugins. An op is an ordinary function plus its signature.
//!
//! ```
//! use opdock_plugin::{op, plugin};
//!
//! /// Multiplies each row by its own factor.
//! #[op("demo::scale_rows(x: f32[n, m], scale: f32[n], *, alpha: float = 1.0) -> (y: f32[n, m])")]
//! fn scale_rows(x: &[f32], scale: &[f32], m: usize, alpha: f32, y: &mut [f32]) {
//!     for (index, (y, x)) in y.iter_mut().zip(x).enumerate() {
//!         *y = alpha * scale[index / m] * x;
//!     }
//! }
//!
//! plugin! { name: "demo", ops: [scale_rows] }
//! # fn main() {}
//! ```
//!
//! Build it with `crate-type = ["cdylib"]`. With `"rlib"` too, a host can link `PLUGIN` in.
//!
//! The host checks every call against the signature, so a kernel repeats no check. A panic becomes
//! an error for the caller, unless the plugin is built with `panic = "abort"`. The macros of [`logging`]
//! reach the host's log. The crate `opdock-launch` launches kernels on CUDA, HIP and OpenCL.

mod arguments;
mod attr;
pub mod backend;
mod context;
mod deferred;
pub mod device;
mod error;
pub mod exit;
pub mod filesystem;
mod forward;
mod host_ops;
mod init;
mod kernel;
mod manifest;
mod manifest_rules;
mod parallel;
mod settings;
mod strided;
mod tensors;
mod uninit;

pub use arguments::Arguments;
pub use attr::AttrValue;
pub use context::Context;
pub use deferred::Deferred;
pub use error::{Error, Result, Status};
#[cfg(feature = "half")]
pub use half;
pub use host_ops::{HeldOp, HostOp, HostOps};
pub use opdock_abi::LinkedPlugin;
pub use opdock_once as once;
/// Makes a function the kernel of the op that a signature declares: `#[op("signature")]`.
///
/// | After the signature | Meaning |
/// |---|---|
/// | `device = "cuda"` | The kind of device, which is otherwise `cpu` |
/// | `check = function` | A `fn(&Arguments) -> Result<(), E>` that runs before anything is allocated. It makes further checks, and may [give shapes](Arguments::set_shape) to outputs with a `?` |
/// | `prepare = function` | A `fn(&Arguments) -> Result<S, E>` that makes the op's state from the `const` arguments. `S` is `Send + Sync + 'static` |
///
/// Parameters are matched to the signature by name, in any order. Each tensor and attribute that is
/// not `const` needs one; a leading `_` marks it unused. A mismatch is a compile error.
///
/// | In the signature | The parameter's type |
/// |---|---|
/// | Input | `&[T]`, or [`Input<T>`] for its shape too |
/// | Output, scratch, or `mut` input | `&mut [T]`, or [`Output<T>`] |
/// | Output that need not be zeroed | [`Uninit<T>`] |
/// | `strided` tensor | [`Strided<T>`], or [`StridedMut<T>`] if it is written |
/// | Output with a `?` | [`Deferred<T>`], or like any output if `check` gives its shape |
/// | Tensor of `str` | `Vec<&str>` for an input, and `Deferred<String>` for an output |
/// | Any tensor on another device than the CPU, or `host?` there | [`DeviceSlice<T>`]; `Deferred<T, OnDevice>` |
/// | Optional tensor or attribute | An `Option` |
/// | List of tensors | A `Vec`, which is empty if the list is absent |
/// | `int` | `i64`; or `i32`, `u32`, `u64` or `usize`, which refuse a value out of range |
/// | `float`, `bool`, `string`, `bytes` | `f64` or `f32`; `bool`; `&str`; `&[u8]` |
/// | List attributes | `&[i64]`, `&[f64]`, `&[bool]`, `Vec<&str>` |
/// | Attribute that chooses a type | [`DType`] |
/// | A letter `n`, if wanted | `usize`, or `Option<usize>` if only optional inputs have it |
/// | A group `..s` of a required input, if wanted | `&[usize]` |
/// | Nothing: what `prepare` returned | `state: &S`, or `prepared: &S` |
/// | Nothing: the device, the stream, threads, other ops | [`&Context`](Context) |
///
/// The 8-bit floats, the 4-bit types and the complex types are in [`tensor`]. A slice of a 4-bit
/// type has a pair of elements in each item.
///
/// The function returns nothing or a `Result<(), E>`. With type variables it is generic, and is
/// compiled for each choice. The first paragraph of its documentation goes into the manifest.
///
/// Tensors of `f16` and `bf16` need this crate's `half` feature. The function cannot be `unsafe` or
/// have `#[target_feature]`: build the whole plugin for that CPU, and say so with `cpu` in [`plugin!`].
///
/// The macro also defines a hidden type with the function's name. A module or a type of that name
/// beside it clashes, so rename one: the op's name comes from the signature alone.
pub use opdock_plugin_macros::op;
/// Declares the plugin, once in a crate. It defines the manifest, the entry symbol and `PLUGIN`.
///
/// | Field | Value |
/// |---|---|
/// | `name` | Required. A string literal: a lower-case letter, then letters, digits, `_` or `-` |
/// | `version` | A constant string. By default the crate's version |
/// | `description` | A constant string of one line |
/// | `cpu` | The CPU features that this build needs, such as `"x86-64-v3"` or `"avx2 fma"` |
/// | `gpu` | The GPU architectures that this build has code for, such as `"sm_80 compute_90"` or `"gfx90a"` |
/// | `init` | A function of [`&Settings`](Settings) that returns nothing or a `Result<(), E>` |
/// | `ops` | `[functions]` that have [`#[op]`](op) |
/// | `devices`, `backends`, `filesystems` | `[types]` that implement the matching trait |
///
/// `init` runs again after a failure, and once for each further host in the process, possibly at
/// the same time. Leave slow work, such as opening a driver, to its first use.
///
/// The macros expand to paths in `opdock_plugin`, so that dependency cannot be renamed.
///
/// A shared library can hold one plugin. A `cdylib` that links a crate with its own `plugin!`, or the
/// `opdock` crate with its built-in plugins, carries their manifests too, and the host refuses it.
/// Keep code that two plugins share in a crate without `plugin!`.
pub use opdock_plugin_macros::plugin;
pub use opdock_tensor::{
    DType, DeviceId, DeviceKind, Element, StreamRef, Tensor, TensorRef, View, ViewMut,
};
pub use settings::Settings;
pub use strided::{Strided, StridedMut};
pub use tensors::{DeviceSlice, Input, OnCpu, OnDevice, Output};
pub use uninit::Uninit;
pub use {opdock_schema as schema, opdock_tensor as tensor};

/// Messages for the host's log, such as `logging::warn!("{count} rows are empty")`.
pub mod logging {
    pub use tracing::{debug, error, info, trace, warn};
}

/// What the macros expand to. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use opdock_abi as abi;

    pub use crate::arguments::Names;
    pub use crate::attr::{attr, optional_attr, types as attr_types};
    pub use crate::backend::Table as Backend;
    pub use crate::deferred::{deferred, deferred_list};
    pub use crate::device::Table as Device;
    pub use crate::error::Outcome;
    pub use crate::filesystem::Table as FileSystem;
    pub use crate::init::{init, run_init};
    pub use crate::kernel::{Op, State, kernel, make_state, state};
    pub use crate::manifest::{Descriptor, Line, Provided, manifest, manifest_len};
    pub use crate::manifest_rules::check_manifest;
    pub use crate::settings::keep_settings;
    pub use crate::strided::StridedOnCpu;
    pub use crate::tensors::{
        input, input_list, optional_input, optional_output, output, output_list, shaped,
    };
    pub use crate::uninit::Unwritten;
}

/// Wraps the body of an op that has `f16` or `bf16` tensors.
#[cfg(feature = "half")]
#[doc(hidden)]
#[macro_export]
macro_rules! __needs_half {
    ($body:block) => {
        $body
    };
}

/// Wraps the body of an op that has `f16` or `bf16` tensors.
#[cfg(not(feature = "half"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __needs_half {
    ($body:block) => {
        ::core::compile_error!("f16 and bf16 need the `half` feature of opdock-plugin")
    };
}
