//! Adding a kind of device.
//!
//! A [`Driver`] finds devices and opens them, in safe code. A [`Device`] gives one of them memory
//! and streams.
//!
//! ```
//! use opdock_plugin::device::{DeviceInfo, Driver, Unavailable};
//! use opdock_plugin::Settings;
//!
//! struct Npu;
//!
//! impl Driver for Npu {
//!     const KIND: &'static str = "npu";
//!     type Device = ();
//!
//!     fn start(_: &Settings) -> Result<(Self, Vec<DeviceInfo>), Unavailable> {
//!         if !std::path::Path::new("/dev/npu0").exists() {
//!             return Err(Unavailable::not_installed("/dev/npu0 does not exist"));
//!         }
//!         Ok((Npu, vec![DeviceInfo::new("Example NPU")]))
//!     }
//!
//!     fn open(&'static self, _ordinal: u32) -> Result<(), Unavailable> {
//!         Ok(())
//!     }
//! }
//!
//! opdock_plugin::plugin! { name: "npu", devices: [Npu] }
//! # fn main() {}
//! ```
//!
//! The SDK starts a driver and opens each device once in a process, however many hosts use it, and
//! never drops either. It keeps a forked child away from its parent's driver, and every thread away
//! from a driver that the exiting process is tearing down. A kernel gets the same protection by
//! reaching its device through [`with`].

mod memory;
mod state;
mod table;
mod unavailable;

pub use memory::{Device, Handle, MemoryUsage};
pub use opdock_abi::OpdockPlace as Place;
pub(crate) use state::all as states;
pub use state::with;
#[doc(hidden)]
pub use table::Table;
pub use unavailable::Unavailable;

use crate::Settings;

/// Finds and opens the devices of one kind. List it under `devices` in [`plugin!`](crate::plugin).
pub trait Driver: Sized + Send + Sync + 'static {
    /// The kind of device, in lower case.
    const KIND: &'static str;

    /// An open device, or `()` if the devices have no memory of their own.
    type Device: Device;

    /// Starts the driver, and lists its devices in the order of their ordinals.
    ///
    /// A process has one of each driver, which gets the settings of the latest host to use the
    /// plugin. After an error, a panic or an empty list, the next use calls it again.
    fn start(settings: &Settings) -> Result<(Self, Vec<DeviceInfo>), Unavailable>;

    /// Initialises a listed device. After an error or a panic, the next use calls it again.
    fn open(&'static self, ordinal: u32) -> Result<Self::Device, Unavailable>;
}

/// What a driver says about one of its devices.
#[derive(Debug, Clone, Default)]
pub struct DeviceInfo {
    name: String,
    architecture: String,
    driver: String,
    memory: u64,
}

impl DeviceInfo {
    /// A device with this product name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// The size of its memory in bytes.
    #[must_use]
    pub fn with_memory(mut self, bytes: u64) -> Self {
        self.memory = bytes;
        self
    }

    /// The architecture that kernels are compiled for, such as `sm_90`.
    #[must_use]
    pub fn with_architecture(mut self, architecture: impl Into<String>) -> Self {
        self.architecture = architecture.into();
        self
    }

    /// The software that drives it, with its version and file.
    #[must_use]
    pub fn with_driver(mut self, driver: impl Into<String>) -> Self {
        self.driver = driver.into();
        self
    }
}
