//! The safe half of a device's implementation: finding devices and initialising them.

use crate::{Context, Unavailable};

/// Finds and initialises the devices of one kind.
///
/// Any closure that returns what [`start`](Self::start) does is a `Driver`.
///
/// Each method runs on first use, on one thread, with no lock held. After an error or a panic, the
/// next use calls it again.
pub trait Driver: Send + Sync + 'static {
    /// Starts the driver and lists its devices, in the order of their ordinals.
    ///
    /// An empty list counts as [`Unavailable::NoDevices`].
    fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable>;

    /// Initialises one of the listed devices, and returns its memory and streams if it has any.
    ///
    /// Never called for the CPU, whose memory is the host's.
    fn open(&self, ordinal: u32) -> Result<Option<Box<dyn Context>>, Unavailable> {
        let _ = ordinal;
        Ok(None)
    }

    /// Whether devices of this kind must be initialised before work is sent to them.
    ///
    /// If not, they are always ready, and stay usable after a `fork`. The CPU never needs it.
    fn needs_init(&self) -> bool {
        true
    }
}

impl<F> Driver for F
where
    F: Fn() -> Result<Vec<DeviceInfo>, Unavailable> + Send + Sync + 'static,
{
    fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        self()
    }
}

/// What a driver says about one of its devices.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The product's name, such as `NVIDIA H100`.
    pub name: String,
    /// The size of its memory in bytes.
    pub memory: Option<u64>,
    /// The architecture that kernels are compiled for, such as `sm_90` or `gfx90a`.
    pub architecture: Option<String>,
    /// The software that drives it, with its version and file.
    pub driver: Option<String>,
}

impl DeviceInfo {
    /// A device of which only the name is known.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            memory: None,
            architecture: None,
            driver: None,
        }
    }

    /// Sets [`memory`](Self::memory).
    #[must_use]
    pub fn with_memory(mut self, bytes: u64) -> Self {
        self.memory = Some(bytes);
        self
    }

    /// Sets [`architecture`](Self::architecture).
    #[must_use]
    pub fn with_architecture(mut self, architecture: impl Into<String>) -> Self {
        self.architecture = Some(architecture.into());
        self
    }

    /// Sets [`driver`](Self::driver).
    #[must_use]
    pub fn with_driver(mut self, driver: impl Into<String>) -> Self {
        self.driver = Some(driver.into());
        self
    }
}

impl std::fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        if let Some(architecture) = &self.architecture {
            write!(f, ", {architecture}")?;
        }
        if let Some(memory) = self.memory {
            write!(f, ", {}", crate::error::Bytes(memory))?;
        }
        Ok(())
    }
}
