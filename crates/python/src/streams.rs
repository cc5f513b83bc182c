//! Streams, as DLPack numbers them.
#![allow(unsafe_code, reason = "a stream from Python is a bare number")]

use opdock::device::{Devices, Error, Stream};
use opdock::{DeviceId, DeviceKind};

/// A stream's handle. That of the default stream is zero.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Handle(pub(crate) usize);

impl Handle {
    /// Reads DLPack's number, in which 1 is CUDA's legacy default stream.
    pub(crate) fn new(number: i64) -> Result<Self, &'static str> {
        match number {
            0 | 1 => Ok(Self(0)),
            2 => Err("the per-thread default stream is not supported"),
            _ => usize::try_from(number)
                .map(Self)
                .map_err(|_| "a stream is not negative"),
        }
    }

    /// Whether DLPack defines streams for this device.
    pub(crate) fn exists_on(device: DeviceId) -> bool {
        [DeviceKind::CUDA, DeviceKind::HIP].contains(&device.kind())
    }

    /// The stream, for use during the call from Python that named it.
    pub(crate) fn on(self, devices: &Devices, device: DeviceId) -> Result<Stream, Error> {
        let device = devices.device(device)?;
        match self.0 {
            0 => device.default_stream(),
            // SAFETY: DLPack has whoever gives the number vouch that it is a live stream of the device.
            raw => unsafe { device.borrow_stream(std::ptr::with_exposed_provenance_mut(raw)) },
        }
    }
}
