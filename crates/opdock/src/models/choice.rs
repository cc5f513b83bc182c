//! Offers a model to each device and backend in turn.

use std::cell::OnceCell;

use opdock_fs::Location;
use opdock_graph::{
    CompiledGraph, Error, Fingerprint, Program, Refusal, RegisteredBackend, Target,
};
use opdock_tensor::{DeviceId, DeviceKind};

use super::spec::Source;
use super::{ModelCause, ModelSpec, Progress, in_order_of_choice};
use crate::{DeviceSelector, Runtime};

/// The format of a file whose extension is no backend's format.
const DEFAULT_FORMAT: &str = "onnx";

/// A model with all that it refers to, about to be offered to one backend.
pub(super) struct Attempt<'a> {
    /// The ops that the backend may ask for.
    pub(super) ops: &'a [String],
    spec: &'a ModelSpec<'a>,
    program: &'a Program<'a>,
    /// That of `program`, which is costly and so is shared between attempts.
    hashed: &'a OnceCell<Fingerprint>,
    backend: &'a RegisteredBackend,
    target: &'a Target,
}

impl Attempt<'_> {
    pub(super) fn fingerprint(&self) -> Result<Fingerprint, ModelCause> {
        let program = match self.hashed.get() {
            Some(hashed) => *hashed,
            None => Fingerprint::of(self.program).inspect(|hashed| _ = self.hashed.set(*hashed))?,
        };
        let (backend, device) = (self.backend, self.target.device());
        let refused = |failure| Error::from(Refusal::new(backend.name(), device, failure)).into();
        program.on(backend, device).map_err(refused)
    }

    pub(super) fn compile(&self) -> Result<CompiledGraph, ModelCause> {
        self.spec.report(Progress::Compiling {
            backend: self.backend.name(),
            device: self.target.device(),
        });
        Ok(self.backend.compile(self.program, self.target.clone())?)
    }
}

impl Runtime {
    /// The result of the first `attempt` that is not a refusal, and the refusals before it.
    pub(super) fn choose<T>(
        &self,
        spec: &ModelSpec<'_>,
        attempt: impl Fn(&Attempt<'_>) -> Result<T, ModelCause>,
    ) -> Result<(T, Vec<Refusal>), ModelCause> {
        let (format, backends) = self.candidates(spec)?;
        let mut program = match &spec.source {
            Source::File(path) => Program::new(format.clone(), self.read_model(path, spec)?),
            Source::Bytes(bytes) => Program::new(format.clone(), &**bytes),
        };
        program = spec.complete(program);
        program.check()?;

        let (mut hashed, mut refusals) = (OnceCell::new(), Vec::new());
        for device in self.devices_for(spec)? {
            let target = self.target(device);
            for backend in &backends {
                let requirements = match backend.requirements(&program) {
                    Ok(requirements) => requirements,
                    Err(failure) => {
                        refusals.push(Refusal::new(backend.name(), device, failure));
                        continue;
                    }
                };
                for name in &requirements.files {
                    if program.files().all(|(known, _)| known != name) {
                        program = program.with_file(name, self.read_beside_model(name, spec)?);
                        hashed.take();
                    }
                }
                let (ops, program, hashed, target) =
                    (&*requirements.ops, &program, &hashed, &target);
                match attempt(&Attempt {
                    ops,
                    spec,
                    program,
                    hashed,
                    backend,
                    target,
                }) {
                    Ok(accepted) => {
                        self.report_fallback(spec, backend.name(), device, &refusals);
                        return Ok((accepted, refusals));
                    }
                    Err(ModelCause::Graph(Error::Refused(more))) => refusals.extend(more),
                    Err(other) => return Err(other),
                }
            }
        }
        if let Source::File(path) = &spec.source
            && let Some(extension) = extension(&Location::new(path))
            && spec.format.is_none()
            && spec.backend.is_none()
            && extension != format
        {
            tracing::warn!(
                "no backend reads `.{extension}` files, so {} was tried as {format}; \
                 add the plugin that does, or name its format",
                spec.name()
            );
        }
        Err(Error::Refused(refusals).into())
    }

    /// The model's format, and the backends to offer it to.
    fn candidates(&self, spec: &ModelSpec<'_>) -> Result<(String, Vec<RegisteredBackend>), Error> {
        let registry = &self.registries.backends;
        let named = spec
            .backend
            .as_deref()
            .map(|name| registry.get(name))
            .transpose()?;
        let extension = match &spec.source {
            Source::File(path) => extension(&Location::new(path)),
            Source::Bytes(_) => None,
        };
        let only_format = named
            .as_ref()
            .and_then(|backend| backend.formats().first().cloned());
        let format = (spec.format.clone())
            .or(extension.filter(|extension| registry.for_format(extension).is_ok()))
            .or(only_format)
            .unwrap_or_else(|| DEFAULT_FORMAT.to_owned());
        let backends = match named {
            Some(backend) => vec![backend],
            None => in_order_of_choice(registry.for_format(&format)?),
        };
        Ok((format, backends))
    }

    /// The one device that was asked for; or else CUDA and HIP if they are there, and the CPU. A
    /// driver is probed only when its turn comes.
    fn devices_for(
        &self,
        spec: &ModelSpec<'_>,
    ) -> Result<impl Iterator<Item = DeviceId>, ModelCause> {
        let exact = spec
            .device
            .map_or_else(|| self.device_from_environment(), |id| Ok(Some(id)))?;
        // A backend brings its own driver, so it may serve a kind that no plugin here provides.
        let is_provided = |kind| self.devices().owner(kind).is_some();
        if let Some(id) = exact.filter(|id| is_provided(id.kind())) {
            self.model_selector()
                .exact(id)
                .select()
                .map_err(ModelCause::Device)?;
        }

        let gpus = [DeviceKind::CUDA, DeviceKind::HIP]
            .into_iter()
            .filter(|&kind| is_provided(kind));
        let mut untried: Vec<_> = gpus
            .chain([DeviceKind::CPU])
            .filter(|_| exact.is_none())
            .collect();
        let mut has_tried = false;
        Ok(exact.into_iter().chain(std::iter::from_fn(move || {
            untried.first()?;
            // After a GPU that is there, the news is in the backends' refusals.
            let selector = self
                .model_selector()
                .order(untried.clone())
                .quiet(has_tried);
            let id = selector.select().ok()?.id();
            untried.drain(..=untried.iter().position(|&kind| kind == id.kind())?);
            has_tried = true;
            Some(id)
        })))
    }

    fn model_selector(&self) -> DeviceSelector<'_> {
        match &self.catalog.defaults.trial {
            Some(trial) => self.select_device().probe_in_child(trial.clone()),
            None => self.select_device(),
        }
    }

    fn device_from_environment(&self) -> Result<Option<DeviceId>, ModelCause> {
        let text = std::env::var_os("OPDOCK_DEVICE")
            .filter(|text| self.catalog.defaults.environment && !text.is_empty());
        text.map(|text| {
            text.to_string_lossy()
                .parse()
                .map_err(ModelCause::DeviceVariable)
        })
        .transpose()
    }

    /// A target that keeps the device's driver alive until the graph is gone.
    fn target(&self, id: DeviceId) -> Target {
        let device = self.devices().device(id).ok();
        Target::with_release(id, move || {
            drop(device);
            Ok(())
        })
    }
}

fn extension(location: &Location) -> Option<String> {
    let name = location.file_name()?;
    Some(
        std::path::Path::new(&name)
            .extension()?
            .to_string_lossy()
            .to_lowercase(),
    )
}
