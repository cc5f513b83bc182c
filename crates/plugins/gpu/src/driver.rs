//! A vendor's driver.

use opdock_dynlib::{Finder, Library};
use opdock_launch::Module;
use opdock_plugin::device::{DeviceInfo, Driver, Unavailable};
use opdock_plugin::{DeviceKind, Error, Result, Settings, Status};

use crate::{Api, Code, DeviceFiles, GpuDevice, Names, NotStarted, library};

/// What differs between CUDA and HIP.
///
/// # Safety
///
/// The library that [`finder`](Self::finder) finds is the vendor's driver, in which
/// [`NAMES`](Self::NAMES) have the signatures of [`Api`]. [`kernels`](Self::kernels) is a build of
/// [`SOURCE`](crate::kernels::SOURCE).
pub unsafe trait Vendor: Sized + Send + Sync + 'static {
    /// The kind of device.
    const KIND: &'static str;
    /// The shared functions' symbols.
    const NAMES: Names;
    /// The environment variable that names the exact library.
    const LIBRARY_VARIABLE: &'static str;
    /// The environment variables with which the driver hides devices.
    const HIDING_VARIABLES: &'static [&'static str];
    /// The files through which it reaches a GPU on Linux.
    const FILES: DeviceFiles;

    /// What a thread makes current to use a device.
    type Context: Copy + PartialEq + Send + Sync;

    /// The search for the driver's library.
    fn finder() -> Finder;

    /// Checks the driver's version, initialises it, and lists its devices.
    fn start(library: &Library, settings: &Settings)
    -> Result<(Self, Vec<DeviceInfo>), NotStarted>;

    /// The driver's name for a failure.
    fn describe(&self, code: Code) -> String;

    /// What to do about a failure, if its code says. Some say more while the driver `is_starting`.
    fn remedy(code: Code, is_starting: bool) -> Option<&'static str>;

    /// The context of a listed device, which stays valid for the life of the process.
    fn retain(&self, ordinal: u32) -> Result<Self::Context, Unavailable>;

    /// The calling thread's context.
    fn current(&self) -> Result<Self::Context>;

    /// Sets the calling thread's context to one that `retain` or `current` gave.
    fn make_current(&self, context: Self::Context) -> Result<()>;

    /// The kernels of the `base::` ops.
    fn kernels() -> &'static Module;

    /// Clears a failure that the driver keeps for the thread, where a framework would take it for its own.
    fn forget_failure(&self) {}

    /// Turns the result of the function `name` into ours.
    #[inline]
    fn check(&self, name: &str, code: Code) -> Result<()> {
        match code {
            Code::SUCCESS => Ok(()),
            _ => Err(failure(self, name, code, false)),
        }
    }

    /// [`check`](Self::check), for a function that starts the driver or a device.
    fn check_start(&self, name: &str, code: Code) -> Result<()> {
        match code {
            Code::SUCCESS => Ok(()),
            _ => Err(failure(self, name, code, true)),
        }
    }
}

#[cold]
fn failure<V: Vendor>(vendor: &V, name: &str, code: Code, is_starting: bool) -> Error {
    vendor.forget_failure();
    let mut message = format!(
        "{name} failed with error {}{}",
        code.0,
        vendor.describe(code)
    );
    // What the device files show is a fact, where a remedy for a code is only the usual one.
    if let Some(obstacle) = is_starting.then(|| V::FILES.obstacle()).flatten() {
        message += &format!(", and {obstacle}");
    } else if let Some(remedy) = V::remedy(code, is_starting) {
        message += &format!("\nhelp: {remedy}");
    }
    match code {
        Code::OUT_OF_MEMORY => Error::new(Status::OUT_OF_MEMORY, message),
        _ => Error::new(Status::FAILED, message),
    }
}

/// A started driver.
#[derive(Debug)]
pub struct Gpu<V> {
    pub(crate) vendor: V,
    pub(crate) api: Api,
}

impl<V: Vendor> Driver for Gpu<V> {
    const KIND: &'static str = V::KIND;
    type Device = GpuDevice<V>;

    fn start(settings: &Settings) -> Result<(Self, Vec<DeviceInfo>), Unavailable> {
        let (library, vendor, devices) = library::start::<V>(settings)?;
        if devices.is_empty() {
            return Err(why_no_devices::<V>(settings));
        }
        // SAFETY: `Vendor` promises the signatures.
        let api = unsafe { Api::bind(&library, &V::NAMES) }?;
        let kind = DeviceKind::named(V::KIND);
        opdock_launch::use_driver(kind, &library, settings.uses_environment());
        Ok((Self { vendor, api }, devices))
    }

    fn open(&'static self, ordinal: u32) -> Result<GpuDevice<V>, Unavailable> {
        Ok(GpuDevice::new(self, ordinal, self.vendor.retain(ordinal)?))
    }
}

fn why_no_devices<V: Vendor>(settings: &Settings) -> Unavailable {
    let variables = V::HIDING_VARIABLES.iter();
    let hiding = variables
        .filter(|_| settings.uses_environment())
        .filter_map(|name| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned())))
        // A list that starts with the first device would have shown it.
        .find(|(_, value)| value.split(',').next().map(str::trim) != Some("0"));
    match (hiding, V::FILES.obstacle()) {
        (Some((name, value)), _) => Unavailable::hidden(name, value),
        (None, Some(obstacle)) => format!("it finds no device, as {obstacle}").into(),
        (None, None) => Unavailable::no_devices(),
    }
}
