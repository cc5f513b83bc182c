//! A plugin's client and its devices. A client is started once in a process, and is never ended.
#![allow(unsafe_code, reason = "calls the plugin")]

use std::collections::BTreeMap;
use std::sync::Arc;

use opdock_graph::{Failure, FailureKind};
use opdock_once::{Once, fork};
use opdock_tensor::DeviceKind;

use crate::api::{Api, items, made, text};
use crate::buffer::Lent;
use crate::misbehaved;
use crate::sys::{self, Handle, NamedValue, Payload, named};

pub(crate) type Settings = BTreeMap<String, String>;

pub(crate) struct Client {
    pub(crate) api: Api,
    pub(crate) raw: Handle,
    pub(crate) kind: DeviceKind,
    /// The platform's version and the plugin's attributes, which name its compiler.
    pub(crate) version: String,
    pub(crate) devices: Vec<Device>,
}

pub(crate) struct Device {
    pub(crate) raw: Handle,
    /// Its number within the client, if the plugin says.
    pub(crate) id: Option<u32>,
    /// Its product's name, and its architecture if it has one.
    pub(crate) name: String,
}

// SAFETY: any thread may use a client and its devices, and none of this changes once it is made.
unsafe impl Send for Client {}
// SAFETY: as for `Send`.
unsafe impl Sync for Client {}

type Cell = Once<&'static Client, Failure>;

fn cell(api: Api, settings: &Settings) -> Arc<Cell> {
    static CELLS: fork::Mutex<Vec<(Api, Settings, Arc<Cell>)>> = fork::Mutex::new(Vec::new());
    let mut cells = CELLS.lock();
    let known = (cells.iter()).position(|cell| cell.0 == api && cell.1 == *settings);
    let place = known.unwrap_or_else(|| {
        cells.push((api, settings.clone(), Arc::default()));
        cells.len() - 1
    });
    Arc::clone(&cells[place].2)
}

impl Client {
    /// Whether this process, or the one that it was forked from, has started this client.
    pub(crate) fn is_started(api: Api, settings: &Settings) -> bool {
        cell(api, settings).get().is_some()
    }

    pub(crate) fn get(api: Api, settings: &Settings) -> Result<&'static Self, Failure> {
        let cell = cell(api, settings);
        if cell.is_inherited() {
            return Err(Failure::new(
                FailureKind::Forked,
                "its client was started before this process was forked, and its threads are gone\n\
                 help: fork before its first use, or spawn a new process",
            ));
        }
        let client = cell.get_or_try_init(|| Ok(Box::leak(Box::new(Self::start(api, settings)?))));
        client
            .copied()
            .map_err(|error| Failure::new(FailureKind::Unavailable, error.to_string()))
    }

    fn start(api: Api, settings: &Settings) -> Result<Self, Failure> {
        // SAFETY: neither takes an argument, and the attributes are the plugin's constants.
        let attributes = unsafe {
            api.call(sys::Plugin_Initialize {})?;
            let found = api.call(sys::Plugin_Attributes::default());
            found.map_or_else(
                |_| Settings::new(),
                |it| read(it.attributes, it.num_attributes),
            )
        };
        let mut settings = settings.clone();
        if attributes.contains_key("cuda_version") {
            // XLA would otherwise take most of each GPU's memory, which other backends need too.
            (settings.entry("preallocate".to_owned())).or_insert_with(|| "false".to_owned());
        }
        let options: Vec<_> = settings.iter().map(option).collect();
        // SAFETY: the options borrow from `settings`, and both outlive the call.
        let created = unsafe {
            api.call(sys::Client_Create {
                create_options: options.as_ptr(),
                num_options: options.len(),
                ..Default::default()
            })
        }?;
        let client = made(created.client, "client")?;
        // SAFETY: the client is live, and is destroyed only if nothing keeps it.
        unsafe {
            Self::describe(api, client, &attributes)
                .inspect_err(|_| drop(api.call(sys::Client_Destroy { client })))
        }
    }

    /// # Safety
    ///
    /// `client` must be a client of `api`, and must outlive the result.
    unsafe fn describe(api: Api, client: Handle, attributes: &Settings) -> Result<Self, Failure> {
        // SAFETY: the client is live, and owns the texts and the list that it gives.
        let (platform, version, devices) = unsafe {
            let name = api.call(sys::Client_PlatformName {
                client,
                ..Default::default()
            })?;
            let version = api.call(sys::Client_PlatformVersion {
                client,
                ..Default::default()
            });
            let listed = api.call(sys::Client_AddressableDevices {
                client,
                ..Default::default()
            })?;
            let devices = items(listed.addressable_devices, listed.num_addressable_devices);
            (
                text(name.platform_name, name.platform_name_size),
                version.map(|it| text(it.platform_version, it.platform_version_size)),
                Vec::from_iter(devices.iter().map(|&raw| Device::describe(api, raw))),
            )
        };
        let unnamed = || {
            misbehaved(format_args!(
                "has no usable name for its platform: {platform:?}"
            ))
        };
        let mut this = Self {
            api,
            raw: client,
            kind: kind_of(&platform).ok_or_else(unnamed)?,
            version: format!("{} {attributes:?}", version.unwrap_or_default()),
            devices,
        };
        if this.kind == DeviceKind::CPU {
            // XLA lists several, which are all the one host.
            this.devices.truncate(1);
        }
        let first = (this.devices.first()).ok_or_else(|| misbehaved("has no devices"))?;
        // A run lends its caller's memory until an event happens, so waiting must be known to work.
        Lent::rehearse(&this, first)?;
        Ok(this)
    }

    /// Whether the data of a tensor on one of its devices is an address.
    pub(crate) fn has_addresses(&self) -> bool {
        [DeviceKind::CPU, DeviceKind::CUDA, DeviceKind::HIP].contains(&self.kind)
    }
}

impl Device {
    /// A plugin may say nothing about a device, which is still of use.
    ///
    /// # Safety
    ///
    /// `device` must be a device of a live client of `api`.
    unsafe fn describe(api: Api, device: Handle) -> Self {
        let (mut id, mut words) = (None, Vec::new());
        // SAFETY: the device owns its description, which owns what it gives.
        unsafe {
            let found = api.call(sys::Device_GetDescription {
                device,
                ..Default::default()
            });
            if let Ok(device_description) = found.and_then(|it| made(it.device_description, "")) {
                let number = api.call(sys::DeviceDescription_Id {
                    device_description,
                    id: -1,
                });
                id = number.ok().and_then(|it| it.id.try_into().ok());
                let kind = api.call(sys::DeviceDescription_Kind {
                    device_description,
                    ..Default::default()
                });
                words.extend(kind.map(|it| text(it.device_kind, it.device_kind_size)));
                let attributes = api.call(sys::DeviceDescription_Attributes {
                    device_description,
                    ..Default::default()
                });
                let attributes = attributes.map(|it| read(it.attributes, it.num_attributes));
                words.extend(attributes.unwrap_or_default().remove("compute_capability"));
            }
        }
        Self {
            raw: device,
            id,
            name: words.join(", "),
        }
    }
}

/// The kind of device for the name of a platform.
pub(crate) fn kind_of(platform: &str) -> Option<DeviceKind> {
    let name = platform.to_ascii_lowercase().replace(['-', ' ', '.'], "_");
    match &*name {
        "host" => Some(DeviceKind::CPU),
        "rocm" => Some(DeviceKind::HIP),
        _ => name
            .get(..DeviceKind::MAX_LEN)
            .unwrap_or(&name)
            .parse()
            .ok(),
    }
}

/// An option whose type is that of its text, and which borrows both texts.
fn option((name, value): (&String, &String)) -> NamedValue {
    let (mut payload, mut count) = (Payload { int: 0 }, 1);
    let kind = if let Ok(boolean) = value.to_ascii_lowercase().parse::<bool>() {
        payload.boolean = boolean.into();
        named::BOOL
    } else if let Ok(int) = value.parse() {
        payload.int = int;
        named::INT
    } else if let Ok(float) = value.parse() {
        payload.float = float;
        named::FLOAT
    } else {
        (payload.string, count) = (value.as_ptr(), value.len());
        named::STRING
    };
    NamedValue {
        size: size_of::<NamedValue>(),
        extensions: Handle::default(),
        name: name.as_ptr(),
        name_size: name.len(),
        kind,
        value: payload,
        value_size: count,
    }
}

/// # Safety
///
/// `first` must be null, or point to `count` valid values.
unsafe fn read(first: *const NamedValue, count: usize) -> Settings {
    // SAFETY: the caller's promise, and each arm reads the member that its kind names.
    unsafe {
        let pair = |it: &NamedValue| {
            let value = match it.kind {
                named::STRING => text(it.value.string, it.value_size),
                named::INT => it.value.int.to_string(),
                named::INTS => format!("{:?}", items(it.value.ints, it.value_size)),
                named::FLOAT => it.value.float.to_string(),
                named::BOOL => (it.value.boolean != 0).to_string(),
                _ => String::new(),
            };
            (text(it.name, it.name_size), value)
        };
        items(first, count).iter().map(pair).collect()
    }
}
