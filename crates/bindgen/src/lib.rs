//! Generates a Rust module with typed functions for each op of a plugin.
//!
//! It reads the plugin's manifest and runs none of its code, so the plugin may be built for
//! another platform. The module needs only the `opdock` crate. In `build.rs`:
//!
//! ```no_run
//! opdock_bindgen::build("plugins/libdemo.so", "demo.rs")?;
//! # Ok::<(), opdock_bindgen::Error>(())
//! ```
//!
//! The program then has `mod demo { include!(concat!(env!("OUT_DIR"), "/demo.rs")); }`, and calls
//! `demo::bind(&runtime)`. `opdock bindgen PATH` prints the same module, and so does this:
//!
//! ```
//! use opdock_bindgen::{Bindings, Manifest};
//!
//! let manifest: Manifest = "name: demo\nversion: 1\nabi: 1\n\
//!     op[cpu]: demo::scale(x: f32[n], *, by: float = 2) -> (y: f32[n])".parse()?;
//! let bindings = Bindings::from_manifest(&manifest)?;
//! assert!(bindings.source().contains("pub fn scale("));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The output depends on nothing but the manifest. Its text reaches the module only as
//! identifiers, escaped literals and escaped documentation, and cannot become code or a doctest.
#![forbid(unsafe_code)]

mod arguments;
mod bindings;
mod error;
mod function;
mod module;
mod names;
mod python;
mod quoting;
mod types;
mod wrapper;

pub use bindings::{Bindings, build};
pub use error::Error;
pub use opdock_schema::Manifest;
#[doc(hidden)]
pub use python::is_python_keyword;
