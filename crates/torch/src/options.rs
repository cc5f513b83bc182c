//! How a library is loaded, and what becomes of its ops.

use opdock_device::Devices;
use opdock_dynlib::Trial;
use opdock_schema::Signature;

/// Options for [`Library::load`](crate::Library::load).
#[derive(Debug, Clone, Default)]
#[must_use]
#[allow(
    dead_code,
    reason = "a platform without the shim reads few of the fields"
)]
pub struct Options {
    pub(crate) trial: Option<Trial>,
    pub(crate) devices: Option<Devices>,
    pub(crate) signatures: Vec<Signature>,
    pub(crate) allowed: Vec<String>,
}

impl Options {
    /// No trial, no devices, and each op's signature as its schema gives it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads the library in a child process first, whose program must pass its tasks to
    /// [`answer_trial`](crate::answer_trial).
    pub fn trial(mut self, trial: Trial) -> Self {
        self.trial = Some(trial);
        self
    }

    /// The source of memory and streams on CUDA. Without it, only CPU kernels are registered.
    pub fn devices(mut self, devices: Devices) -> Self {
        self.devices = Some(devices);
        self
    }

    /// Gives the op of this name a stricter signature than its schema, which knows no element types
    /// and no shapes. Its inputs and attributes keep their names. Its outputs keep their order.
    pub fn signature(mut self, signature: Signature) -> Self {
        self.signatures.push(signature);
        self
    }

    /// Lets models and plugins call the op of this name, if the library has it. They reach no other,
    /// since some ops read and write files.
    pub fn allow_in_models(mut self, op: impl Into<String>) -> Self {
        self.allowed.push(op.into());
        self
    }
}
