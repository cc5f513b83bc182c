//! Finding out whether a kind of device works.

use opdock_device::{DeviceInfo, Devices, Error, Unavailable};
use opdock_fallback::Reason;
use opdock_tensor::{DeviceId, DeviceKind};

/// What a probe found out about a kind.
#[derive(Debug, Clone)]
pub(crate) struct Probe {
    /// The list is empty if the driver did not start.
    pub(super) devices: Vec<DeviceInfo>,
    /// The device that was initialised.
    pub(super) ordinal: Result<u32, Reason>,
}

impl Probe {
    pub(super) fn failed(reason: impl Into<Reason>) -> Self {
        Self {
            devices: Vec::new(),
            ordinal: Err(reason.into()),
        }
    }
}

/// Starts the driver, and initialises the wanted device or else the first that can be.
pub(super) fn in_this_process(devices: &Devices, kind: DeviceKind, wanted: Option<u32>) -> Probe {
    let listed = devices.list(kind).and_then(|listed| {
        let infos = listed.iter().map(|device| device.info().cloned());
        infos.collect::<Result<Vec<_>, _>>()
    });
    let infos = match listed {
        Ok(infos) => infos,
        Err(error) => return Probe::failed(reason(error)),
    };
    let init = |ordinal| {
        let device = devices.device(DeviceId::new(kind, ordinal))?;
        device.init().map(|()| ordinal)
    };
    let ordinal = init(wanted.unwrap_or(0)).or_else(|first: Error| {
        let others = (1..infos.len() as u32).filter(|_| wanted.is_none());
        match others.map(init).find_map(Result::ok) {
            Some(ordinal) => {
                tracing::warn!("using {kind}:{ordinal}, as the first device failed: {first}");
                Ok(ordinal)
            }
            None => Err(reason(first)),
        }
    });
    Probe {
        devices: infos,
        ordinal,
    }
}

fn reason(error: Error) -> Reason {
    match error.unavailable() {
        Some(Unavailable::NotInstalled { detail, .. }) => Reason::not_installed(detail),
        Some(Unavailable::Stub { path, .. }) => Reason::stub(path),
        Some(Unavailable::TooOld { found, needed, .. }) => Reason::too_old(found, needed),
        Some(Unavailable::NoDevices) => Reason::no_devices(),
        Some(Unavailable::Hidden {
            variable, value, ..
        }) => Reason::hidden(variable, value),
        Some(Unavailable::Failed { message, .. }) => Reason::init_failed(message),
        Some(other) => Reason::init_failed(other),
        None => Reason::unsuitable(error),
    }
}
