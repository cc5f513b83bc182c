//! Listing the devices of every platform.

use opdock_plugin::device::{DeviceInfo, Driver, Unavailable};
use opdock_plugin::{Error, Result, Settings, Status, logging};
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device};
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY,
    CL_PLATFORM_NOT_FOUND_KHR, ClError,
};
use opencl3::platform::{Platform, get_platforms};

use crate::device::ClDevice;
use crate::loader;

/// The first version with markers and barriers that wait for events.
const OLDEST: (u32, u32) = (1, 2);
const HIDING_VARIABLE: &str = "GPU_DEVICE_ORDINAL";

pub(crate) struct OpenCl(Vec<Device>);

impl Driver for OpenCl {
    const KIND: &'static str = "opencl";
    type Device = ClDevice;

    fn start(settings: &Settings) -> Result<(Self, Vec<DeviceInfo>), Unavailable> {
        let library = loader::load(settings)?;
        let platforms = match get_platforms() {
            Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => Vec::new(),
            listed => listed.named("clGetPlatformIDs")?,
        };
        if platforms.is_empty() {
            return Err(Unavailable::not_installed(format_args!(
                "{library} finds no OpenCL platform; install your device's, or PoCL for the CPU"
            )));
        }
        let (mut found, mut failure) = (Vec::new(), None);
        for platform in &platforms {
            match list(platform) {
                Ok(devices) => found.extend(devices),
                Err(error) => {
                    logging::warn!("passing over an OpenCL platform: {error}");
                    failure = Some(error);
                }
            }
        }
        if let Some(error) = failure.filter(|_| found.is_empty()) {
            return Err(error.into());
        }
        // AMD's platform lists only the devices that this names.
        let hiding = std::env::var(HIDING_VARIABLE).ok();
        if let Some(value) = hiding.filter(|_| found.is_empty() && settings.uses_environment()) {
            return Err(Unavailable::hidden(HIDING_VARIABLE, value));
        }
        found.sort_by_key(|(device, _)| device.dev_type().unwrap_or(0) & CL_DEVICE_TYPE_GPU == 0);
        let (devices, listed) = found.into_iter().unzip();
        Ok((Self(devices), listed))
    }

    fn open(&'static self, ordinal: u32) -> Result<ClDevice, Unavailable> {
        let device = self.0[ordinal as usize];
        let version = device.version().named("clGetDeviceInfo")?;
        if parse_version(&version).is_some_and(|version| version < OLDEST) {
            let needed = format!("OpenCL {}.{}", OLDEST.0, OLDEST.1);
            return Err(Unavailable::too_old(version, needed));
        }
        Ok(ClDevice::open(ordinal, device)?)
    }
}

fn list(platform: &Platform) -> Result<Vec<(Device, DeviceInfo)>> {
    let driver = platform.name().named("clGetPlatformInfo")?;
    let describe = |device: Device| {
        // Such as `OpenCL 3.0 PoCL HSTR: pthread-x86_64-pc-linux-gnu-haswell`.
        let version = device.version()?;
        let standard: Vec<_> = version.split(' ').take(2).collect();
        let info = DeviceInfo::new(device.name()?.trim())
            .with_memory(device.global_mem_size()?)
            .with_architecture(standard.join(" "))
            .with_driver(format!("{driver} {}", device.driver_version()?));
        Ok::<_, ClError>((device, info))
    };
    let ids = platform.get_devices(CL_DEVICE_TYPE_ALL);
    let ids = ids.named("clGetDeviceIDs")?.into_iter();
    ids.map(|id| describe(Device::new(id)).named("clGetDeviceInfo"))
        .collect()
}

fn parse_version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split(' ').nth(1)?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Turns the result of an OpenCL function into the SDK's.
pub(crate) trait Named<T> {
    fn named(self, function: &str) -> Result<T>;
}

impl<T, E: Into<ClError>> Named<T> for Result<T, E> {
    fn named(self, function: &str) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let status = match error.0 {
                CL_MEM_OBJECT_ALLOCATION_FAILURE
                | CL_OUT_OF_HOST_MEMORY
                | CL_INVALID_BUFFER_SIZE => Status::OUT_OF_MEMORY,
                _ => Status::FAILED,
            };
            let message = format!("{function} failed with error {} ({error})", error.0);
            Error::new(status, message)
        })
    }
}
