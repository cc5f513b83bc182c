//! Kernels that were built for Apache TVM FFI, as ordinary ops.
//!
//! ```no_run
//! use opdock::tvm_ffi::{Declaration, Library};
//!
//! let runtime = opdock::Runtime::builder().environment(true).build()?;
//! let mut library = Library::read("kernels.so")?;
//! library.declare(Declaration::new("ext::add_one(x: f32[n]) -> (y: f32[n])")?)?;
//! // SAFETY: we trust the library, and its `add_one` reads x and writes y.
//! let kernels = unsafe { library.load(&runtime.tvm_ffi_options()) }?;
//! runtime.registry().register(kernels)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;

pub use opdock_tvm_ffi::{Declaration, Error, Library, Options, Raised};

use crate::Runtime;

impl Runtime {
    /// Options for [`Library::load`] with this runtime's trial, environment switch and devices.
    pub fn tvm_ffi_options(&self) -> Options {
        let options = Options::new()
            .environment(self.defaults.environment)
            .allocator(Arc::new(self.devices.clone()));
        self.defaults
            .trial
            .iter()
            .cloned()
            .fold(options, Options::trial)
    }
}

impl From<Error> for crate::Problem {
    fn from(error: Error) -> Self {
        match &error {
            Error::Library(error) => Self::of(error),
            _ => Self::new(Self::OTHER, error.message()).with_any_help(error.help()),
        }
    }
}
