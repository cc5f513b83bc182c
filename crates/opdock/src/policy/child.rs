//! Probing a driver in a child process, which leaves this one free to fork and safe from a crash.
//!
//! A request and a reply are each a list of texts.
#![allow(unsafe_code, reason = "loads a trusted plugin again, in the child")]

use opdock_device::{DeviceInfo, Devices};
use opdock_dynlib::Trial;
use opdock_fallback::Reason;
use opdock_tensor::DeviceKind;

use super::probe::{Probe, in_this_process};
use crate::registries::DriverSource;

/// The trial task's name, which a crash report shows.
pub(crate) const TASK: &str = "device init";
/// The version of the request and the reply, as the child may be a binary of another release.
const FORMAT: &str = "1";

pub(super) fn probe(
    trial: &Trial,
    kind: DeviceKind,
    wanted: Option<u32>,
    source: Option<&DriverSource>,
    environment: bool,
) -> Probe {
    let mut request = vec![
        FORMAT.to_owned(),
        kind.to_string(),
        optional(wanted),
        environment.to_string(),
        optional(source.map(|source| source.plugin.manifest().name())),
    ];
    let options = source.iter().flat_map(|source| &source.settings.options);
    request.extend(options.flat_map(|(key, value)| [key.clone(), value.clone()]));
    let request = encode(&request);

    let file = source.and_then(|source| Some((source.file.as_ref()?, source.settings.flags)));
    let reply = match file {
        Some((file, flags)) => {
            // SAFETY: the file was trusted when it was added to the runtime.
            unsafe { trial.load_and_run(file, flags, TASK, &request) }.map_err(Reason::from)
        }
        None => trial.run(TASK, &request).map_err(Reason::from),
    };
    let malformed = || Probe::failed(Reason::init_failed("its trial gave a malformed reply"));
    reply.map_or_else(Probe::failed, |reply| {
        read_reply(&reply).unwrap_or_else(malformed)
    })
}

/// A probe that a parent process has asked for.
pub(crate) struct Request {
    pub(crate) kind: DeviceKind,
    wanted: Option<u32>,
    pub(crate) environment: bool,
    pub(crate) plugin: String,
    pub(crate) options: Vec<(String, String)>,
}

impl Request {
    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        let mut texts = decode(bytes);
        texts.next().filter(|format| format == FORMAT)?;
        Some(Self {
            kind: texts.next()?.parse().ok()?,
            wanted: texts.next()?.parse().ok(),
            environment: texts.next()?.parse().ok()?,
            plugin: texts.next()?,
            options: std::iter::from_fn(|| Some((texts.next()?, texts.next()?))).collect(),
        })
    }

    /// Probes the driver in this process, and gives the reply for the parent.
    pub(crate) fn answer(&self, devices: &Devices) -> Vec<u8> {
        write_reply(in_this_process(devices, self.kind, self.wanted))
    }
}

/// A reply is the outcome's code, two facts about the outcome, and then four texts for each device.
fn write_reply(probe: Probe) -> Vec<u8> {
    let code = probe.ordinal.as_ref().err().map_or("ready", Reason::code);
    let (first, second) = match probe.ordinal {
        Ok(ordinal) => (ordinal.to_string(), String::new()),
        Err(Reason::Stub { path, .. }) => (path.display().to_string(), String::new()),
        Err(Reason::TooOld { found, needed, .. }) => (found, needed),
        Err(Reason::Hidden {
            variable, value, ..
        }) => (variable, value),
        Err(
            Reason::NotInstalled { detail: text, .. }
            | Reason::InitFailed { message: text, .. }
            | Reason::Unsuitable { message: text, .. },
        ) => (text, String::new()),
        Err(other) => (other.to_string(), String::new()),
    };
    let mut texts = vec![code.to_owned(), first, second];
    for device in probe.devices {
        let (architecture, driver) = (optional(device.architecture), optional(device.driver));
        texts.extend([device.name, optional(device.memory), architecture, driver]);
    }
    encode(&texts)
}

fn read_reply(bytes: &[u8]) -> Option<Probe> {
    let mut texts = decode(bytes);
    let (code, first, second) = (texts.next()?, texts.next()?, texts.next()?);
    let ordinal = match code.as_str() {
        "ready" => Ok(first.parse().ok()?),
        "not_installed" => Err(Reason::not_installed(first)),
        "stub" => Err(Reason::stub(first)),
        "too_old" => Err(Reason::too_old(first, second)),
        "no_devices" => Err(Reason::no_devices()),
        "hidden" => Err(Reason::hidden(first, second)),
        "unsuitable" => Err(Reason::unsuitable(first)),
        _ => Err(Reason::init_failed(first)),
    };
    let mut devices = Vec::new();
    while let Some(name) = texts.next() {
        let mut device = DeviceInfo::new(name);
        device.memory = texts.next()?.parse().ok();
        device.architecture = Some(texts.next()?).filter(|text| !text.is_empty());
        device.driver = Some(texts.next()?).filter(|text| !text.is_empty());
        devices.push(device);
    }
    Some(Probe { devices, ordinal })
}

fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// This byte ends each text, as it never occurs in UTF-8.
const END: u8 = 0xFF;

fn encode(texts: &[String]) -> Vec<u8> {
    let ended = texts.iter().flat_map(|text| text.bytes().chain([END]));
    ended.collect()
}

fn decode(bytes: &[u8]) -> impl Iterator<Item = String> {
    bytes
        .split_inclusive(|&byte| byte == END)
        .map_while(|text| String::from_utf8(text.strip_suffix(&[END])?.to_vec()).ok())
}
