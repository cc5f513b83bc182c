//! The C types of the opdock plugin ABI. `include/opdock.h` is generated from this crate.
//!
//! Plugin authors use `opdock-plugin` (Rust) or the header (C and C++), and hosts use `opdock`.
//!
//! # Conventions
//!
//! - **Growth.** A struct whose first field is `size` may gain fields at its end. The writer sets
//!   `size` to its own `sizeof`; the reader uses no field beyond it and treats the missing ones as
//!   zero, which [`read_sized`] does. Zero always means "absent" or "as before". Such a struct has
//!   no padding at its end, and a `Default` that sets `size`. Other structs never change.
//! - **Arrays** of growable structs hold pointers, or carry a stride as [`OpdockTables`] does.
//! - **Codes** are integer newtypes, because the other side may write a value that we do not know.
//! - **Function pointers** are nullable. A fallible one returns an [`OpdockStatus`] and takes an
//!   [`OpdockSink`] for its message. Nothing unwinds across the boundary.
//! - **Ownership.** Whoever allocates frees. A pointer is borrowed for the call unless its
//!   documentation says otherwise.
//! - **Text** in a constant table is NUL-terminated; text in a call is an [`OpdockStr`]. Both are UTF-8.
//!
//! ```
//! use opdock_abi::{OpdockPlugin, read_sized};
//!
//! // A descriptor from an older plugin, which ends after its version.
//! let old = OpdockPlugin { size: 16, abi_major: 1, ..OpdockPlugin::default() };
//! // SAFETY: `old` is readable for the 16 bytes that it declares.
//! let read = unsafe { read_sized(&raw const old) };
//! assert_eq!(read.abi_major, 1);
//! assert!(read.init.is_none());
//! ```
#![no_std]
#![allow(unsafe_code, reason = "this crate describes the C boundary")]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("opdock's plugin ABI is defined for 64-bit targets only");

#[macro_use]
mod sized;

mod backend;
mod device;
mod dlpack;
mod filesystem;
mod host;
mod kernel;
mod plugin;
mod status;
mod text;
mod value;

pub use backend::*;
pub use device::*;
pub use dlpack::*;
pub use filesystem::*;
pub use host::*;
pub use kernel::*;
pub use plugin::*;
pub use sized::{Growable, OpdockTables, read_sized};
pub use status::*;
pub use text::*;
pub use value::*;

/// The text of `opdock.h`, for tools that write a C plugin project.
pub const HEADER: &str = include_str!("../include/opdock.h");

/// The text of `opdock.hpp`, the layer for ops in C++, which includes `opdock.h`.
pub const CPP_HEADER: &str = include_str!("../include/opdock.hpp");
