//! From an entry symbol to validated tables and a finished `init`.
#![allow(unsafe_code, reason = "reads a plugin's descriptor and calls its init")]

use std::ffi::CStr;
use std::mem::offset_of;

use opdock_abi::{OPDOCK_ABI_MAJOR, OpdockPlugin, read_sized};
use opdock_dynlib::{Library, Warning};
use opdock_schema::Manifest;

use crate::failure::ask;
use crate::init::Init;
use crate::tables::{Tables, invalid};
use crate::{Cause, Settings};

/// A plugin that is ready for calls.
pub(crate) struct Loaded {
    pub(crate) kernels: Tables<opdock_abi::OpdockKernel>,
    pub(crate) drivers: Tables<opdock_abi::OpdockDriver>,
    pub(crate) backends: Tables<opdock_abi::OpdockBackend>,
    pub(crate) filesystems: Tables<opdock_abi::OpdockFileSystem>,
    pub(crate) init: Init,
    pub(crate) warnings: Vec<Warning>,
}

impl Loaded {
    /// # Safety
    ///
    /// `library` must follow the plugin ABI, and must never be unloaded.
    pub(crate) unsafe fn from_library(
        library: &Library,
        manifest: &Manifest,
        settings: &Settings,
    ) -> Result<Self, Cause> {
        let symbol = format!("opdock_plugin_{}", manifest.name().replace('-', "_"));
        // SAFETY: the ABI gives this symbol this type.
        let entry =
            unsafe { library.get::<unsafe extern "C" fn() -> *const OpdockPlugin>(&symbol) };
        let warnings = library.warnings().to_vec();
        let is_change = |warning| matches!(warning, &Warning::ChangedOnDisk { .. });
        let explain = |cause| match library.warnings().iter().any(is_change) {
            true => Cause::Stale(Box::new(cause)),
            false => cause,
        };
        let entry = entry.map_err(|_| explain(Cause::NoEntry { symbol }))?;
        // SAFETY: the library follows the ABI, so its entry function returns its descriptor.
        let loaded = unsafe { Self::start(entry(), manifest, settings, 0) }.map_err(explain)?;
        Ok(Self { warnings, ..loaded })
    }

    /// # Safety
    ///
    /// `raw` must be what a trusted plugin's entry function returned.
    pub(crate) unsafe fn start(
        raw: *const OpdockPlugin,
        manifest: &Manifest,
        settings: &Settings,
        flags: u64,
    ) -> Result<Self, Cause> {
        // SAFETY: the caller guarantees that `raw` came from a trusted entry function.
        let (descriptor, text) = unsafe { descriptor(raw) }?;
        // Calls are checked against the manifest from the file, so the loaded code must have the
        // same.
        if text != manifest.text().as_bytes()
            && Manifest::parse(text).ok().as_ref() != Some(manifest)
        {
            return Err(Cause::ManifestChanged);
        }
        // SAFETY: the descriptor is a trusted plugin's, and so are its tables.
        let loaded = unsafe {
            Self {
                kernels: Tables::read(descriptor.kernels, manifest)?,
                drivers: Tables::read(descriptor.devices, manifest)?,
                backends: Tables::read(descriptor.backends, manifest)?,
                filesystems: Tables::read(descriptor.filesystems, manifest)?,
                init: Init::new(settings, flags),
                warnings: Vec::new(),
            }
        };
        if let Some(init) = descriptor.init {
            // SAFETY: `init` is the plugin's own, and both arguments outlive the call.
            let call = |args: &_| ask(|error| unsafe { init(args, error) });
            loaded.init.lend(call).map_err(Cause::Init)?;
        }
        Ok(loaded)
    }
}

/// A copy of the descriptor, and the text of its manifest.
///
/// # Safety
///
/// `raw` must be what a trusted plugin's entry function returned.
pub(crate) unsafe fn descriptor(
    raw: *const OpdockPlugin,
) -> Result<(OpdockPlugin, &'static [u8]), Cause> {
    if raw.is_null() {
        return Err(invalid("its entry function returned null"));
    }
    // SAFETY: a descriptor is readable for its declared size.
    let descriptor = unsafe { read_sized(raw) };
    if descriptor.size < offset_of!(OpdockPlugin, init) {
        return Err(invalid(format_args!(
            "its descriptor's `size` is {}; set it to sizeof(OpdockPlugin)",
            descriptor.size
        )));
    }
    if descriptor.abi_major != OPDOCK_ABI_MAJOR {
        return Err(Cause::Abi {
            major: descriptor.abi_major,
            minor: descriptor.abi_minor,
        });
    }
    if descriptor.manifest.is_null() {
        return Err(invalid("its descriptor's `manifest` is null"));
    }
    // SAFETY: the manifest is a NUL-terminated constant in a library that stays loaded.
    Ok((
        descriptor,
        unsafe { CStr::from_ptr(descriptor.manifest) }.to_bytes(),
    ))
}
