#![doc = include_str!("../README.md")]

mod append_only;
mod buffer;
mod claims;
mod context;
mod device;
mod devices;
mod driver;
mod error;
mod event;
mod host_memory;
mod lazy;
mod pinned;
mod pool;
mod stream;
mod usage;

pub use buffer::Buffer;
pub use claims::{Batch, Prepared};
pub use context::{Context, Handle, MemoryUsage, Place};
pub use device::Device;
pub use devices::Devices;
pub use driver::{DeviceInfo, Driver};
pub use error::{DriverError, Error, Unavailable};
pub use event::Event;
pub use opdock_tensor as tensor;
pub use opdock_tensor::{DeviceId, DeviceKind};
pub use pinned::Pinned;
pub use pool::PoolStats;
pub use stream::Stream;

/// The most devices that one kind can have. A driver's further devices are ignored.
pub const MAX_DEVICES: usize = 1024;
