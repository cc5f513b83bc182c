//! Offers a model to each device and backend in turn.

use std::cell::OnceCell;

use opdock_graph::{
    Backends, CompiledGraph, Error, Fingerprint, Program, Refusal, RegisteredBackend, Target,
};
use opdock_tensor::DeviceId;

use super::spec::Source;
use super::{ModelCause, ModelSpec, Progress, source};
use crate::policy::{DeviceSelector, NoDevice};
use crate::registries::Registries;

/// The backends that are tried first, in this order. Others follow as they were added.
const PREFERRED: [&str; 2] = ["onnxruntime", "rten"];

/// The format of a file whose extension is no backend's format.
const DEFAULT_FORMAT: &str = "onnx";

/// A model that has been read, and the backends to offer it to.
pub(super) struct Choice<'a> {
    registries: &'a Registries,
    spec: &'a ModelSpec<'a>,
    backends: Vec<RegisteredBackend>,
    program: Program<'a>,
    /// The fingerprint of `program`. It is costly, so the attempts share it.
    hashed: OnceCell<Fingerprint>,
}

/// The offer of a model, with all the files that it names, to one backend on one device.
pub(super) struct Attempt<'a> {
    choice: &'a Choice<'a>,
    backend: &'a RegisteredBackend,
    target: &'a Target,
    /// The ops that the backend may ask for.
    pub(super) ops: &'a [String],
}

impl<'a> Choice<'a> {
    pub(super) fn read(
        spec: &'a ModelSpec<'a>,
        registries: &'a Registries,
    ) -> Result<Self, ModelCause> {
        let (format, backends) = candidates(spec, &registries.backends)?;
        let program = spec.complete(match &spec.source {
            Source::File(path) => Program::new(
                format,
                source::read_model(&registries.filesystems, path, spec)?,
            ),
            Source::Bytes(bytes) => Program::new(format, &**bytes),
        });
        program.check()?;
        let hashed = OnceCell::new();
        Ok(Self {
            registries,
            spec,
            backends,
            program,
            hashed,
        })
    }

    /// The fingerprint of the model, and of those of its files that have been read so far.
    pub(super) fn fingerprint(&self) -> Result<Fingerprint, Error> {
        match self.hashed.get() {
            Some(hashed) => Ok(*hashed),
            None => Fingerprint::of(&self.program).inspect(|hashed| _ = self.hashed.set(*hashed)),
        }
    }

    /// The result of the first `attempt` that is not a refusal, and the refusals before it.
    pub(super) fn first<T>(
        mut self,
        devices: DeviceSelector<'_>,
        attempt: impl Fn(&Attempt<'_>) -> Result<T, ModelCause>,
    ) -> Result<(T, Vec<Refusal>), ModelCause> {
        let devices = devices.in_turn().map_err(|error| match error {
            NoDevice::Variable(error) => ModelCause::DeviceVariable(error),
            NoDevice::Usable(error) => ModelCause::Device(error),
        })?;
        let mut refusals = Vec::new();
        for device in devices {
            let target = &self.target(device);
            for backend in &self.backends {
                let requirements = match backend.requirements(&self.program) {
                    Ok(requirements) => requirements,
                    Err(failure) => {
                        refusals.push(Refusal::new(backend.name(), device, failure));
                        continue;
                    }
                };
                for name in &requirements.files {
                    if self.program.files().all(|(known, _)| known != name) {
                        let content = source::read_beside_model(
                            &self.registries.filesystems,
                            name,
                            self.spec,
                        )?;
                        self.program = self.program.with_file(name, content);
                        self.hashed.take();
                    }
                }
                let (choice, ops) = (&self, &*requirements.ops);
                match attempt(&Attempt {
                    choice,
                    backend,
                    target,
                    ops,
                }) {
                    Ok(accepted) => return Ok((accepted, refusals)),
                    Err(ModelCause::Graph(Error::Refused(more))) => refusals.extend(more),
                    Err(other) => return Err(other),
                }
            }
        }
        let (spec, format) = (self.spec, self.program.format());
        if let Some(extension) = spec.extension().filter(|extension| extension != format)
            && spec.format.is_none()
            && spec.backend.is_none()
        {
            tracing::warn!(
                "no backend reads `.{extension}` files, so {} was tried as {format}; \
                 add the plugin that does, or name its format",
                spec.name()
            );
        }
        Err(Error::Refused(refusals).into())
    }

    /// A target that keeps the device's driver alive until the graph is gone.
    fn target(&self, id: DeviceId) -> Target {
        let device = self.registries.devices.device(id).ok();
        Target::with_release(id, move || {
            drop(device);
            Ok(())
        })
    }
}

impl Attempt<'_> {
    pub(super) fn fingerprint(&self) -> Result<Fingerprint, Error> {
        let (backend, device) = (self.backend, self.target.device());
        let fingerprint = self.choice.fingerprint()?.on(backend, device);
        fingerprint.map_err(|failure| Refusal::new(backend.name(), device, failure).into())
    }

    pub(super) fn compile(&self) -> Result<CompiledGraph, ModelCause> {
        let Choice { spec, program, .. } = self.choice;
        spec.report(Progress::Compiling {
            backend: self.backend.name(),
            device: self.target.device(),
        });
        Ok(self.backend.compile(program, self.target.clone())?)
    }
}

/// The model's format, and the backends to offer it to.
fn candidates(
    spec: &ModelSpec<'_>,
    registry: &Backends,
) -> Result<(String, Vec<RegisteredBackend>), Error> {
    let named = spec.backend.as_ref().map(|name| registry.get(name));
    let named = named.transpose()?;
    let format = (spec.format.clone())
        .or_else(|| {
            spec.extension()
                .filter(|extension| registry.for_format(extension).is_ok())
        })
        .or_else(|| named.as_ref()?.formats().first().cloned())
        .unwrap_or_else(|| DEFAULT_FORMAT.to_owned());
    let backends = match named {
        Some(backend) => vec![backend],
        None => in_order_of_choice(registry.for_format(&format)?),
    };
    Ok((format, backends))
}

pub(crate) fn in_order_of_choice(mut backends: Vec<RegisteredBackend>) -> Vec<RegisteredBackend> {
    let rank = |name: &str| PREFERRED.iter().position(|preferred| *preferred == name);
    backends.sort_by_key(|backend| rank(backend.name()).unwrap_or(usize::MAX));
    backends
}
