//! Finding a vendor's library, and starting it.

use std::borrow::Cow;

use opdock_dynlib::{Finder, Library, LoadOptions};
use opdock_plugin::device::{DeviceInfo, Driver, Unavailable};
use opdock_plugin::{Error, Result, Settings, Status, logging};

use crate::{Api, Code, GpuDevice, Names};

/// What differs between CUDA and HIP.
///
/// # Safety
///
/// The library that [`finder`](Self::finder) finds is the vendor's driver, in which
/// [`NAMES`](Self::NAMES) have the signatures of [`Api`]. [`image`](Self::image) is a build of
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

    /// What a thread makes current to use a device.
    type Context: Copy + PartialEq + Send + Sync;

    /// The search for the driver's library.
    fn finder() -> Finder;

    /// Whether the library only exists to be linked against.
    fn is_stub(_library: &Library) -> bool {
        false
    }

    /// Checks the driver's version, initialises it, and lists its devices.
    fn start(
        library: &Library,
        settings: &Settings,
    ) -> Result<(Self, Vec<DeviceInfo>), Unavailable>;

    /// The driver's name for a failure.
    fn describe(&self, code: Code) -> String;

    /// The context of a listed device, which stays valid for the life of the process.
    fn retain(&self, ordinal: u32) -> Result<Self::Context, Unavailable>;

    /// The calling thread's context.
    fn current(&self) -> Result<Self::Context>;

    /// Sets the calling thread's context to one that `retain` or `current` gave.
    fn make_current(&self, context: Self::Context) -> Result<()>;

    /// The kernels, in a form that the driver loads for this device.
    fn image(&self, ordinal: u32) -> Result<Cow<'static, [u8]>>;

    /// Clears a failure that the driver keeps for the thread, where a framework would take it for its own.
    fn forget_failure(&self) {}

    /// Turns the result of the function `name` into ours.
    #[inline]
    fn check(&self, name: &str, code: Code) -> Result<()> {
        let status = match code {
            Code::SUCCESS => return Ok(()),
            Code::OUT_OF_MEMORY => Status::OUT_OF_MEMORY,
            _ => Status::FAILED,
        };
        self.forget_failure();
        let message = format!("{name} failed with error {}{}", code.0, self.describe(code));
        Err(Error::new(status, message))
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
        let library = open_library::<V>(settings)?;
        let (vendor, devices) = V::start(&library, settings)?;
        if devices.is_empty() {
            return Err(why_no_devices::<V>(settings));
        }
        // SAFETY: `Vendor` promises the signatures.
        let api = unsafe { Api::bind(&library, &V::NAMES) }?;
        Ok((Self { vendor, api }, devices))
    }

    fn open(&'static self, ordinal: u32) -> Result<GpuDevice<V>, Unavailable> {
        Ok(GpuDevice::new(self, ordinal, self.vendor.retain(ordinal)?))
    }
}

fn open_library<V: Vendor>(settings: &Settings) -> Result<Library, Unavailable> {
    let mut finder = V::finder().environment(settings.uses_environment());
    let named = settings.library(V::LIBRARY_VARIABLE);
    if let Some((path, _)) = &named {
        finder = finder.exact(path);
    }
    let mut search = finder.find();
    // SAFETY: `Vendor` promises that the search finds the vendor's driver.
    let first = unsafe { search.open(&LoadOptions::new()) }.map_err(|error| {
        let path = error.path().display();
        match (&named, error.is_not_installed()) {
            (Some((_, by)), true) => format!("{by} names {path}, which does not exist").into(),
            (None, true) => Unavailable::not_installed(format_args!("{path} was not found")),
            (_, false) => format!("{}; {}", error.summary(), error.help()).into(),
        }
    })?;
    if !V::is_stub(&first) {
        return Ok(first);
    }
    // A toolkit's folder of stubs often precedes the real driver on the library path.
    let others = search.candidates().iter();
    // SAFETY: as above.
    let mut others = others.filter_map(|path| unsafe { Library::open(path) }.ok());
    let real = others.find(|library| !V::is_stub(library));
    let real = real.ok_or_else(|| Unavailable::stub(first.path()))?;
    let (stub, driver) = (first.path().display(), real.path().display());
    logging::warn!("passing over the stub {stub} for {driver}; keep stubs off the library path");
    Ok(real)
}

fn why_no_devices<V: Vendor>(settings: &Settings) -> Unavailable {
    let variables = V::HIDING_VARIABLES.iter();
    let hiding = variables
        .filter(|_| settings.uses_environment())
        .filter_map(|name| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned())))
        // A list that starts with the first device would have shown it.
        .find(|(_, value)| value.split(',').next().map(str::trim) != Some("0"));
    match hiding {
        Some((name, value)) => Unavailable::hidden(name, value),
        None => Unavailable::no_devices(),
    }
}
