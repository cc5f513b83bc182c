//! Chooses the provider for a model, and the engine that has it.

use std::path::Path;

use opdock_onnx::unsupported;
use opdock_plugin::{DeviceId, DeviceKind, Error, Result};

use crate::engines::{Engines, KINDS};
use crate::extension::Extension;
use crate::provider::{Provider, SEPARATE, file_of, kind_of, short_name};

/// All that a model can be given to.
pub(crate) struct Choice {
    pub(crate) engines: &'static Engines,
    pub(crate) extensions: Vec<&'static Extension>,
    pub(crate) device: DeviceId,
}

impl Choice {
    /// The provider of this short name, or else the one for the device. It is loaded.
    pub(crate) fn provider(&self, named: Option<&str>) -> Result<Provider> {
        let (device, load) = (self.device, |it: &Provider| it.load(&self.engines.options));
        let Some(name) = named else {
            return self.find(&for_kind(device.kind()), load);
        };
        // Other providers work on host memory too, but these two would hide a GPU behind `cpu`.
        let kind = kind_of(name);
        let has_driver = [DeviceKind::CUDA, DeviceKind::HIP].contains(&kind);
        if kind != device.kind() && (device != DeviceId::CPU || has_driver) {
            return Err(unsupported(format_args!(
                "the provider {name} is for the device {kind}, not {device}\n\
                 help: name only the provider, or a device of that kind"
            )));
        }
        self.find(&[name.to_owned()], load)
    }

    /// Every provider that is installed or that the device needs, and whether it works.
    pub(crate) fn survey(&self) -> Vec<(String, Result<()>)> {
        let engines = self.engines;
        let mut names: Vec<_> = engines
            .first
            .providers
            .iter()
            .map(|it| short_name(it))
            .collect();
        let has_file = |name: &&str| {
            (engines.files(kind_of(name)).iter()).any(|file| file_of(file, name).is_file())
        };
        names.extend(SEPARATE.into_iter().filter(has_file).map(str::to_owned));
        names.extend(self.plugins().map(|provider| provider.name));
        let is_needed =
            |kind: &DeviceKind| *kind == self.device.kind() || engines.named(*kind).is_some();
        for options in KINDS.into_iter().filter(is_needed).map(for_kind) {
            if !options.iter().any(|name| names.contains(name)) {
                names.extend(options.last().cloned());
            }
        }
        names.sort();
        names.dedup();
        let examine = |name: String| {
            let found = self.find(std::slice::from_ref(&name), |it| {
                it.examine(&engines.options)
            });
            (name, found.map(drop))
        };
        let idle = self.extensions.iter().filter_map(|extension| {
            let name = extension.path.file_name()?.to_string_lossy().into_owned();
            Some((name, Err(unsupported(extension.lack()?))))
        });
        names.into_iter().map(examine).chain(idle).collect()
    }

    fn plugins(&self) -> impl Iterator<Item = Provider> {
        self.extensions.iter().flat_map(|it| it.providers())
    }

    /// The first provider with one of these names that `works`: a plugin's, or else an engine's.
    fn find(&self, names: &[String], works: impl Fn(&Provider) -> Result<()>) -> Result<Provider> {
        let Some(last) = names.last() else {
            let device = self.device;
            return Err(unsupported(format_args!(
                "it has no execution provider for {device}"
            )));
        };
        let plugins = self.plugins().filter(|it| names.contains(&it.name));
        let own = names.iter().flat_map(|name| {
            // An engine is loaded to ask it only if its files leave that open.
            let may_have =
                |file: &Path| !SEPARATE.contains(&&**name) || file_of(file, name).exists();
            let engines = self.engines.each(kind_of(name), may_have);
            let having = engines.filter(|it| it.as_ref().map_or(true, |it| it.has_provider(name)));
            having.map(|engine| engine.map(|engine| Provider::of_engine(engine, name)))
        });
        let mut failures: Vec<Error> = Vec::new();
        let mut is_installed = false;
        for provider in plugins.map(Ok).chain(own) {
            is_installed |= provider.is_ok();
            match provider.and_then(|provider| works(&provider).map(|()| provider)) {
                Ok(provider) => return Ok(provider),
                Err(error) => failures.push(error),
            }
        }
        let absence = (!is_installed).then(|| self.absence(last));
        let joined = |all: Error, next| Error::new(all.status(), format_args!("{all}\n{next}"));
        Err((absence.into_iter().chain(failures).reduce(joined))
            .expect("there is one or the other"))
    }

    fn absence(&self, name: &str) -> Error {
        let kind = kind_of(name);
        let named = self
            .engines
            .named(kind)
            .and_then(|_| self.engines.each(kind, |_| true).next());
        let engine = named.and_then(Result::ok).unwrap_or(self.engines.first);
        let own = engine.providers.iter().map(|it| short_name(it));
        let has: Vec<_> = own.chain(self.plugins().map(|it| it.name)).collect();
        let idle = self.extensions.iter().filter_map(|it| it.lack());
        let idle: String = idle.map(|lack| format!("\n{lack}")).collect();
        let known = SOURCES
            .iter()
            .map(|(name, _)| *name)
            .chain(has.iter().map(|it| &**it));
        let help = match SOURCES.iter().find(|(other, _)| *other == name) {
            _ if has.iter().any(|it| it == name) => {
                format!(
                    "install it again, as {} is missing",
                    file_of(&engine.path, name).display()
                )
            }
            _ if !idle.is_empty() => "install the driver that the plugin needs".to_owned(),
            _ if name == "gpu" => "name one, such as cuda, migraphx, dml or webgpu".to_owned(),
            Some((_, source)) => format!("install {source}"),
            None => match opdock_plugin::schema::nearest(name, known).first() {
                Some(near) => format!("did you mean {near}?"),
                None => "add the provider's plugin, or install a build that has it".to_owned(),
            },
        };
        let (version, path) = (&engine.version, engine.path.display());
        unsupported(format_args!(
            "ONNX Runtime {version} has no {} execution provider\n{path} has: {}{idle}\nhelp: {help}",
            name.escape_debug(),
            has.join(", ")
        ))
    }
}

/// Where users get each provider.
const SOURCES: [(&str, &str); 9] = [
    ("cuda", "the wheel onnxruntime-gpu"),
    ("tensorrt", "the wheel onnxruntime-gpu"),
    ("rocm", "AMD's build of ONNX Runtime"),
    ("migraphx", "AMD's build of ONNX Runtime"),
    (
        "openvino",
        "the wheel onnxruntime-openvino, or add the plugin in onnxruntime-ep-openvino",
    ),
    (
        "webgpu",
        "the wheel onnxruntime-ep-webgpu, and add its library as a plugin",
    ),
    (
        "dml",
        "the wheel onnxruntime-directml, which is for Windows",
    ),
    ("coreml", "the wheel onnxruntime for macOS"),
    ("qnn", "the wheel onnxruntime-qnn"),
];

/// The providers for a kind of device, best first.
fn for_kind(kind: DeviceKind) -> Vec<String> {
    match kind {
        DeviceKind::HIP => vec!["rocm".to_owned(), "migraphx".to_owned()],
        _ if KINDS.contains(&kind) => vec![kind.to_string()],
        _ => Vec::new(),
    }
}
