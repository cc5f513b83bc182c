//! A plugin's kinds of device, as drivers for `opdock-device`.
#![allow(unsafe_code, reason = "calls a plugin's driver")]

mod context;

use std::ffi::c_void;
use std::ptr;

use opdock_abi::{
    OpdockDeviceInfo, OpdockDeviceList, OpdockDriver, OpdockReason, OpdockSink, OpdockStatus,
    OpdockStr, read_sized,
};
use opdock_device::{Batch, Context, DeviceInfo, Driver, MAX_DEVICES, Unavailable};
use opdock_dynlib::escape;
use opdock_schema::Manifest;
use opdock_tensor::{DeviceId, DeviceKind};

use crate::failure::{ask, sink};
use crate::tables::{Table, name};
use crate::{Cause, Plugin};

impl Plugin {
    /// Its kinds of device, for a [`Devices`](opdock_device::Devices). Starting any of them loads
    /// the plugin.
    pub fn drivers(&self) -> Batch {
        let mut batch = Batch::new(self.owner());
        for name in self.manifest().devices() {
            let (plugin, kind) = (self.clone(), DeviceKind::named(name));
            batch.driver(kind, Lazy { plugin, kind });
        }
        batch
    }
}

impl Table for OpdockDriver {
    const WHAT: &str = "device";

    fn declared(manifest: &Manifest) -> Vec<String> {
        manifest.devices().to_vec()
    }

    unsafe fn key(&self) -> Option<String> {
        // SAFETY: it is null or a NUL-terminated constant.
        unsafe { name(self.kind) }
    }

    fn lacks(&self) -> Option<&'static str> {
        macro_rules! together {
            ($($function:ident),+) => {{
                let group = [$((stringify!($function), self.$function.is_some())),+];
                let absent = group.iter().find(|(_, present)| !present);
                absent.filter(|_| group.iter().any(|(_, present)| *present)).map(|(name, _)| *name)
            }};
        }
        // Without `synchronize`, nothing could wait for the streams.
        let queues = self.create_stream.is_some()
            || self.synchronize_stream.is_some()
            || self.record_event.is_some();
        (self.start.is_none().then_some("start"))
            .or(together!(allocate, deallocate, upload, download, copy))
            .or(together!(create_stream, destroy_stream))
            .or(together!(record_event, synchronize_event, destroy_event))
            .or(together!(
                allocate_pinned,
                deallocate_pinned,
                queue_upload,
                queue_download
            ))
            .or((queues && self.synchronize.is_none()).then_some("synchronize"))
    }
}

struct Lazy {
    plugin: Plugin,
    kind: DeviceKind,
}

impl Lazy {
    fn table(&self) -> Result<OpdockDriver, Unavailable> {
        let loaded = self.plugin.loaded().map_err(|error| match error.cause() {
            Cause::Library(cause) if cause.trial().is_some_and(|trial| trial.is_fatal()) => {
                Unavailable::crashed(cause.summary())
            }
            _ => Unavailable::failed(error),
        })?;
        Ok(*loaded.drivers.get(self.kind.name()))
    }
}

impl Driver for Lazy {
    fn start(&self) -> Result<Vec<DeviceInfo>, Unavailable> {
        let table = self.table()?;
        let start = table.start.expect("`lacks` checked it");
        let mut devices = Vec::<DeviceInfo>::new();
        let list = OpdockDeviceList {
            context: (&raw mut devices).cast(),
            add: Some(add),
        };
        // SAFETY: the table is a trusted plugin's, and the arguments outlive the call.
        explain(|reason, error| unsafe { start(table.data, list, reason, error) })?;
        Ok(devices)
    }

    fn open(&self, ordinal: u32) -> Result<Option<Box<dyn Context>>, Unavailable> {
        let table = self.table()?;
        let mut device = ptr::null_mut();
        if let Some(open) = table.open {
            // SAFETY: the table is a trusted plugin's, and the arguments outlive the call.
            explain(|reason, error| unsafe {
                open(table.data, ordinal, &mut device, reason, error)
            })?;
        }
        // SAFETY: the table is valid, and `device` is what its `open` gave for this device.
        let opened =
            unsafe { context::Opened::new(DeviceId::new(self.kind, ordinal), table, device) };
        Ok(Some(Box::new(opened)))
    }
}

/// `OpdockDeviceList::add`.
unsafe extern "C" fn add(context: *mut c_void, info: *const OpdockDeviceInfo) {
    // SAFETY: `context` is the vector that `start` lent.
    let devices = unsafe { &mut *context.cast::<Vec<DeviceInfo>>() };
    if info.is_null() || devices.len() == MAX_DEVICES {
        return;
    }
    // SAFETY: the plugin lends the struct for this call.
    let info = unsafe { read_sized(info) };
    // SAFETY: the plugin lends the texts in the struct for this call too.
    let known =
        |text: OpdockStr| Some(printable(unsafe { text.as_bytes() })).filter(|t| !t.is_empty());
    let mut device = DeviceInfo::new(known(info.name).unwrap_or_else(|| "unnamed".to_owned()));
    device.architecture = known(info.architecture);
    device.driver = known(info.driver);
    device.memory = (info.memory != 0).then_some(info.memory);
    devices.push(device);
}

fn printable(bytes: &[u8]) -> String {
    escape(&String::from_utf8_lossy(bytes)).into_owned()
}

/// Calls `start` or `open`, and turns its status and facts into a reason.
fn explain(
    call: impl FnOnce(*const OpdockReason, OpdockSink) -> OpdockStatus,
) -> Result<(), Unavailable> {
    let mut facts: [Vec<u8>; 5] = Default::default();
    let [path, found, needed, variable, value] = facts.each_mut().map(sink);
    let reason = OpdockReason {
        path,
        found,
        needed,
        variable,
        value,
        ..OpdockReason::EMPTY
    };
    let Err(failure) = ask(|error| call(&reason, error)) else {
        return Ok(());
    };
    let [path, found, needed, variable, value] = facts.map(|bytes| printable(&bytes));
    let detail = failure.to_string();
    Err(match failure.status() {
        OpdockStatus::NOT_INSTALLED => Unavailable::not_installed(detail),
        OpdockStatus::NO_DEVICES => Unavailable::NoDevices,
        OpdockStatus::FORKED => Unavailable::Forked,
        OpdockStatus::STUB if !path.is_empty() => Unavailable::stub(path),
        OpdockStatus::TOO_OLD if !found.is_empty() && !needed.is_empty() => {
            Unavailable::too_old(found, needed)
        }
        OpdockStatus::HIDDEN if !variable.is_empty() => Unavailable::hidden(variable, value),
        // The plugin gave the status without its facts, so only its message can be shown.
        OpdockStatus::STUB => Unavailable::failed(format_args!("a stub: {detail}")),
        OpdockStatus::TOO_OLD => Unavailable::failed(format_args!("too old: {detail}")),
        OpdockStatus::HIDDEN => Unavailable::failed(format_args!("hidden: {detail}")),
        _ => Unavailable::failed(detail),
    })
}
