//! Probing a driver in a child process, which leaves this one free to fork and safe from a crash.
//!
//! A request and a reply are each a list of texts.
#![allow(unsafe_code, reason = "loads a trusted plugin again, in the child")]

use opdock_device::DeviceInfo;
use opdock_dynlib::{Task, Trial};
use opdock_fallback::Reason;
use opdock_host::Origin;
use opdock_tensor::DeviceKind;

use super::probe::{Probe, in_this_process};
use crate::registries::DriverSource as Source;
use crate::{AddOptions, Runtime};

/// As a crash report shows it.
const TASK: &str = "device init";
/// The child may be an `opdock` binary of another release.
const FORMAT: &str = "1";

pub(super) fn probe(
    trial: &Trial,
    kind: DeviceKind,
    wanted: Option<u32>,
    source: Option<&Source>,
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

/// The child's half, for a driver in a shared library or built into this crate.
pub(crate) fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    answer(task, None)
}

impl Runtime {
    /// [`answer_trial`](crate::answer_trial), for a program that probes in a child process the
    /// devices that it links or registers itself. Call it on a runtime that is set up as the parent's.
    pub fn answer_trial(&self, task: &Task) -> Option<Result<Vec<u8>, String>> {
        answer(task, Some(self)).or_else(|| crate::answer_trial(task))
    }
}

fn answer(task: &Task, own: Option<&Runtime>) -> Option<Result<Vec<u8>, String>> {
    (task.name() == TASK).then(|| {
        let request = Request::read(task.payload());
        let request = request.ok_or("the trial's program is of another opdock release")?;
        let rebuilt;
        let runtime = match own.filter(|_| task.library().is_none()) {
            Some(own) => own,
            None => {
                rebuilt = request.runtime(task)?;
                &rebuilt
            }
        };
        let probe = in_this_process(runtime.devices(), request.kind, request.wanted);
        Ok(write_reply(probe))
    })
}

struct Request {
    kind: DeviceKind,
    wanted: Option<u32>,
    environment: bool,
    plugin: String,
    options: Vec<(String, String)>,
}

impl Request {
    fn read(bytes: &[u8]) -> Option<Self> {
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

    /// A runtime with the plugin, set up as it is in the parent.
    fn runtime(&self, task: &Task) -> Result<Runtime, String> {
        let (builder, options) = (
            Runtime::builder().environment(self.environment),
            self.options.iter(),
        );
        if let Some(library) = task.library() {
            let options = options.fold(AddOptions::new(), |all, (key, value)| match key.as_str() {
                // SAFETY: the parent's plugin has this option only if the parent trusted the file.
                "library" => unsafe { all.library(value) },
                _ => all.option(key, value),
            });
            let runtime = builder
                .built_ins(false)
                .build()
                .map_err(|e| e.to_string())?;
            // SAFETY: a task has a library only if the parent trusted it.
            unsafe { runtime.add_with(library.path(), &options) }.map_err(|e| e.to_string())?;
            return Ok(runtime);
        }
        let builder = options.fold(builder, |all, (key, value)| match key.as_str() {
            // SAFETY: the parent's plugin has this option only if the parent trusted the file.
            "library" => unsafe { all.library(&self.plugin, value) },
            _ => all.option(&self.plugin, key, value),
        });
        let built_in = Origin::Linked(self.plugin.clone()).to_string();
        let runtime = builder.build().ok();
        runtime
            .filter(|runtime| runtime.devices().owner(self.kind) == Some(&built_in))
            .ok_or_else(|| {
                "the child process lacks this program's own driver; \
                 answer its trials with `Runtime::answer_trial`"
                    .to_owned()
            })
    }
}

/// The outcome as a code and two facts, and then four texts for each device.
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

/// Ends each text with a byte that UTF-8 never has.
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
