//! The one backend that all of a runtime's plugins serve.
#![allow(unsafe_code, reason = "loads executables that were saved")]

use std::path::Path;
use std::sync::Arc;

use opdock_graph::{
    Backend, BackendInfo, Engine, Failure, FailureKind, Graph, Program, Provider, Requirements,
    Saving,
};
use opdock_once::fork::Mutex;
use opdock_registry::Registry;
use opdock_tensor::{DeviceId, DeviceKind};

use crate::client::{Client, kind_of};
use crate::custom_call::{self, Calls};
use crate::executable::Executable;
use crate::graph::Compiled;
use crate::plugin::UNKNOWN;
use crate::saved::Saved;
use crate::signature::Signature;
use crate::{Plugin, sys, unsupported};

/// How MLIR's bytecode starts.
const BYTECODE: &[u8] = b"ML\xefR";

/// The backend for StableHLO, as text or bytecode. Clones share their plugins.
///
/// A program's inputs are `arg0`, `arg1` and so on, and its outputs `result0` and on. A device is
/// served by the first plugin for its kind that starts.
#[derive(Debug, Clone)]
pub struct Pjrt {
    plugins: Arc<Mutex<Vec<Arc<Plugin>>>>,
    ops: Registry,
}

impl Pjrt {
    /// The name to register it under.
    pub const NAME: &str = "pjrt";
    /// The formats to register it for. Each may be text or bytecode.
    pub const FORMATS: &[&str] = &["mlir", "mlirbc", "stablehlo"];

    /// A backend with no plugin yet, whose programs may have custom calls to these ops.
    pub fn new(ops: Registry) -> Self {
        let plugins = Arc::default();
        Self { plugins, ops }
    }

    /// Adds a plugin after the others.
    pub fn add(&self, plugin: Plugin) {
        self.plugins.lock().push(Arc::new(plugin));
    }

    /// Adds a plugin before the others, and in place of an earlier load of its file.
    pub fn prefer(&self, plugin: Plugin) {
        let mut plugins = self.plugins.lock();
        plugins.retain(|other| other.api != plugin.api);
        plugins.insert(0, Arc::new(plugin));
    }

    fn plugins(&self) -> Vec<Arc<Plugin>> {
        self.plugins.lock().clone()
    }
}

impl Backend for Pjrt {
    fn probe(&self) -> Result<BackendInfo, Failure> {
        Ok(BackendInfo::new(env!("CARGO_PKG_VERSION")))
    }

    fn check_start(&self, start: &Program<'_>, _: u64) -> Result<(), Failure> {
        let bytes = start.bytes();
        if bytes.starts_with(BYTECODE) || !bytes[..bytes.len().min(4096)].contains(&0) {
            return Ok(());
        }
        Err(Failure::new(
            FailureKind::InvalidProgram,
            "it is neither MLIR's text nor its bytecode\n\
             help: from JAX, save `lower(...).as_text()`, or an export's `mlir_module_serialized`",
        ))
    }

    fn device_kinds(&self) -> Vec<DeviceKind> {
        self.plugins().iter().map(|plugin| plugin.kind()).collect()
    }

    fn providers(&self, _: DeviceId) -> Result<Vec<Provider>, Failure> {
        let provider = |plugin: &Arc<Plugin>| {
            let (summary, name) = (plugin.summary(), plugin.kind().to_string());
            match summary {
                Ok(summary) => Provider::new(name, None).with_devices(summary.devices),
                Err(failure) => Provider::new(name, Some(failure)),
            }
        };
        Ok(self.plugins().iter().map(provider).collect())
    }

    fn requirements(&self, program: &Program<'_>) -> Result<Requirements, Failure> {
        let mut needs = Requirements::default();
        needs.ops = custom_call::named_in(program.bytes(), &self.ops);
        needs.device = provider(program)?;
        Ok(needs)
    }

    fn open(&self, device: DeviceId) -> Result<Box<dyn Engine>, Failure> {
        let (plugins, kind, mut failures) = (self.plugins(), device.kind(), Vec::new());
        for plugin in plugins.iter().filter(|plugin| plugin.kind() == kind) {
            match plugin.client() {
                Ok(client) if client.kind != kind => {
                    let (name, found) = (plugin.name(), client.kind);
                    failures.push(unsupported(format!(
                        "{name} is for {found}, despite its name"
                    )));
                }
                Ok(client) if device.ordinal() as usize >= client.devices.len() => {
                    let (name, count) = (plugin.name(), client.devices.len());
                    failures.push(unsupported(format!("{name} has only {count} of this kind")));
                }
                Ok(client) => {
                    return Ok(Box::new(Opened {
                        backend: self.clone(),
                        plugin: Arc::clone(plugin),
                        client,
                        device,
                    }));
                }
                Err(failure) => failures.push(failure),
            }
        }
        if failures.is_empty() {
            // One that has not started, and whose name does not tell, may have been meant for it.
            let unknown = plugins.iter().filter(|plugin| plugin.kind() == UNKNOWN);
            failures.extend(unknown.filter_map(|plugin| plugin.summary().err()));
        }
        let joined = |all: Failure, next| Failure::new(all.kind(), format!("{all}\n{next}"));
        Err(failures.into_iter().reduce(joined).unwrap_or_else(|| {
            let message = format!("none of its plugins is for {kind}\nhelp: add one that is");
            Failure::new(FailureKind::NotInstalled, message)
        }))
    }
}

/// The kind of device that the program's one option names.
fn provider(program: &Program<'_>) -> Result<Option<DeviceKind>, Failure> {
    let invalid = |message| Failure::new(FailureKind::InvalidArgument, message);
    let kind = |(key, value): (&str, &str)| match key {
        "provider" => kind_of(value).ok_or_else(|| format!("there is no provider {value:?}")),
        _ => Err(format!(
            "the option {key:?} is unknown; its only option is provider"
        )),
    };
    (program.options().map(kind)).try_fold(None, |_, kind| kind.map(Some).map_err(invalid))
}

struct Opened {
    backend: Pjrt,
    plugin: Arc<Plugin>,
    client: &'static Client,
    /// It is one of the client's.
    device: DeviceId,
}

impl Opened {
    fn check(&self, program: &Program<'_>) -> Result<(), Failure> {
        if let Some(kind) = provider(program)?.filter(|&kind| kind != self.device.kind()) {
            return Err(unsupported(format!(
                "the provider {kind} is not for this device"
            )));
        }
        if let Some(attribute) = more_than_one_device(program.bytes()) {
            return Err(unsupported(format!(
                "the program's {attribute} is above 1, but it would run on one device"
            )));
        }
        match program.weights().next() {
            Some((name, _)) => Err(unsupported(format!(
                "a StableHLO program has no weight to replace; give {name:?} as an input"
            ))),
            None => Ok(()),
        }
    }

    fn bind(&self, ops: &[String]) -> Result<Option<Calls>, Failure> {
        Calls::bind((self.client.api, self.device), &self.backend.ops, ops)
    }

    /// The graph, and its executable's bytes if the trial has given those already.
    fn build(
        &self,
        program: &Program<'_>,
        ops: &[String],
    ) -> Result<(Compiled, Option<Vec<u8>>), Failure> {
        let (Self { client, device, .. }, code) = (self, program.bytes());
        self.check(program)?;
        self.backend.check_start(program, 0)?;
        let written = (!code.starts_with(BYTECODE)).then(|| Signature::of_text(code));
        let written = written.flatten().transpose()?;
        let calls = self.bind(ops)?;
        let target = &client.devices[device.ordinal() as usize];
        let tried = self.plugin.try_compiling(client, code, ops)?;
        // SAFETY: this plugin has just made the bytes, in the trial.
        let restored = tried
            .as_ref()
            .map(|it| unsafe { Executable::deserialize(client, it) });
        let (executable, tried) = match restored {
            Some(Ok(executable)) => (executable, tried),
            _ => (Executable::compile(client, target, code)?, None),
        };
        let signature = executable.signature().unwrap_or_else(|failure| {
            written.ok_or_else(|| {
                unsupported(format!(
                    "the types of its inputs cannot be learned: {failure}\n\
                     help: give this plugin the program in MLIR's usual text"
                ))
            })
        })?;
        Ok((
            Compiled::new((client, *device), executable, signature, calls)?,
            tried,
        ))
    }
}

/// The attribute by which a program's text asks for several devices, if it does.
fn more_than_one_device(program: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(program.get(..64 << 10).unwrap_or(program));
    ["mhlo.num_replicas", "mhlo.num_partitions"]
        .into_iter()
        .find(|name| {
            let value = text.split_once(&format!("{name} = ")).map_or("", |it| it.1);
            let digits = value.split(|c: char| !c.is_ascii_digit()).next();
            digits.and_then(|it| it.parse::<u64>().ok()) > Some(1)
        })
}

impl Engine for Opened {
    fn compile(&self, program: &Program<'_>) -> Result<Box<dyn Graph>, Failure> {
        let ops = custom_call::named_in(program.bytes(), &self.backend.ops);
        Ok(Box::new(self.build(program, &ops)?.0))
    }

    fn identity(&self, _: &Program<'_>) -> Result<Vec<(String, String)>, Failure> {
        let Self { client, plugin, .. } = self;
        client.api.require::<sys::Executable_Serialize>()?;
        client.api.require::<sys::Executable_DeserializeAndLoad>()?;
        let stamp = plugin.stamp.as_ref();
        let stamp = stamp.ok_or_else(|| unsupported("the plugin's file cannot be read"))?;
        // XLA reads this by itself, whether or not the host reads the environment.
        let flags = std::env::var_os("XLA_FLAGS").unwrap_or_default();
        let mut flags = flags.to_string_lossy().into_owned();
        // It takes a value that is no flag for the name of a file of them.
        if !flags.trim_start().starts_with('-') && Path::new(&flags).is_file() {
            flags = std::fs::read_to_string(&flags).unwrap_or(flags);
        }
        let facts = [
            ("engine", format!("{stamp} {}", client.version)),
            ("client options", format!("{:?}", plugin.settings())),
            (
                "hardware",
                client.devices[self.device.ordinal() as usize].name.clone(),
            ),
            ("XLA_FLAGS", flags),
        ];
        Ok(facts.map(|(name, value)| (name.to_owned(), value)).into())
    }

    fn compile_and_save(
        &self,
        program: &Program<'_>,
        folder: &Path,
    ) -> Result<Saving<Box<dyn Graph>>, Failure> {
        let ops = custom_call::named_in(program.bytes(), &self.backend.ops);
        let (graph, tried) = self.build(program, &ops)?;
        let executable = tried.map_or_else(|| graph.executable.serialize(), Ok);
        let saved = executable.map(|executable| Saved {
            executable,
            signature: graph.signature.clone(),
            ops,
        });
        Ok((Box::new(graph), saved.and_then(|it| it.write(folder))))
    }

    fn restore(&self, settings: &Program<'_>, folder: &Path) -> Result<Box<dyn Graph>, Failure> {
        self.check(settings)?;
        let saved = Saved::read(folder)?;
        // The handlers come first, as loading the executable looks them up.
        let calls = self.bind(&saved.ops)?;
        // SAFETY: whoever loaded the plugin has vouched for the folders that it is given.
        let executable = unsafe { Executable::deserialize(self.client, &saved.executable) }?;
        let place = (self.client, self.device);
        Ok(Box::new(Compiled::new(
            place,
            executable,
            saved.signature,
            calls,
        )?))
    }
}

#[cfg(test)]
mod tests {
    use super::more_than_one_device;

    #[test]
    fn a_program_for_several_devices_is_recognised() {
        let asks = |partitions| {
            let attributes =
                format!("mhlo.num_partitions = {partitions} : i32, mhlo.num_replicas = 1 : i32");
            more_than_one_device(format!("module @f attributes {{{attributes}}}").as_bytes())
        };
        assert_eq!((asks(1), asks(12)), (None, Some("mhlo.num_partitions")));
    }
}
