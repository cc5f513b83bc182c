//! Validates an opdock plugin's C tables, and adapts them to the traits of the front-door crates.
//!
//! A [`Build`] is one library and its manifest, read without running it. A [`Plugin`] is one or
//! more builds, of which it loads the best on first use. It turns its manifest into batches for
//! the registries; which batches are registered, and when, is up to the caller. Most programs want
//! the `opdock` crate, which does that.
//!
//! ```no_run
//! use opdock_host::{Build, Plugin, Settings};
//! use opdock_registry::Registry;
//!
//! // SAFETY: the library is our own plugin.
//! let build = unsafe { Build::read("plugins/libdemo.so", Settings::new()) }?;
//! let plugin = Plugin::new(build);
//! let registry = Registry::new();
//! registry.register(plugin.kernels())?; // Still not loaded: the first call does that.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod backend_args;
mod backend_run;
mod build;
mod device;
mod error;
mod failure;
mod filesystem;
mod host_ops;
mod host_table;
mod init;
mod kernel;
mod loaded;
mod plugin;
mod settings;
mod tables;
mod trial;

pub use build::{Build, Origin};
pub use error::{Cause, Error};
pub use failure::Failure;
pub use plugin::{Offer, Plugin, State};
pub use settings::Settings;
pub use trial::answer_trial;
