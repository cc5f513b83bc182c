//! How a library and its runtime are loaded.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use opdock_dynlib::{LoadFlags, LoadOptions, Trial};
use opdock_tensor::Allocator;

/// Options for [`Library::load`](crate::Library::load).
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(crate) runtime: Option<PathBuf>,
    pub(crate) environment: bool,
    pub(crate) allocator: Option<Arc<dyn Allocator>>,
    trial: Option<Trial>,
}

impl Options {
    /// Looks for the runtime library where the kernels' own search path and the system's lead.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses exactly this file as `libtvm_ffi`.
    pub fn runtime(mut self, path: impl Into<PathBuf>) -> Self {
        self.runtime = Some(path.into());
        self
    }

    /// Also reads `OPDOCK_TVM_FFI_LIBRARY`, and searches the active Python environment.
    pub fn environment(mut self, environment: bool) -> Self {
        self.environment = environment;
        self
    }

    /// Loads each library in a child process first.
    pub fn trial(mut self, trial: Trial) -> Self {
        self.trial = Some(trial);
        self
    }

    /// Serves `TVMFFIEnvTensorAlloc` on devices other than the CPU.
    pub fn allocator(mut self, allocator: Arc<dyn Allocator>) -> Self {
        self.allocator = Some(allocator);
        self
    }

    pub(crate) fn loading(&self, flags: LoadFlags) -> LoadOptions {
        self.trial
            .iter()
            .cloned()
            .fold(LoadOptions::new().flags(flags), LoadOptions::trial)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("runtime", &self.runtime)
            .field("environment", &self.environment)
            .field("trial", &self.trial)
            .finish_non_exhaustive()
    }
}
