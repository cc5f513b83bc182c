//! Offers a model to each device and backend in turn.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;

use opdock_fallback::Reason;
use opdock_graph::{
    Backends, CompiledGraph, Error, Failure, FailureKind, Fingerprint, Program, Refusal,
    RegisteredBackend, Target,
};
use opdock_tensor::{DeviceId, DeviceKind};

use super::source::{self, Beside};
use super::spec::Source;
use super::{ModelCause, ModelSpec, Progress};
use crate::Problem;
use crate::policy::{DeviceSelector, NoDevice};
use crate::registries::Registries;

/// The backends that are tried first, in this order. Others follow as they were added.
const PREFERRED: [&str; 2] = ["onnxruntime", "rten"];

/// The format of a file whose extension is no backend's format.
const DEFAULT_FORMAT: &str = "onnx";

/// With more than this of a model in memory, its files are read too.
const MIXED_BYTES: usize = 512 << 20;

/// Stands for a backend in the refusal of a device whose driver is broken.
pub(super) const DRIVER: &str = "driver";

/// A model, and the backends to offer it to.
pub(super) struct Choice<'a> {
    registries: &'a Registries,
    spec: &'a ModelSpec<'a>,
    backends: Vec<RegisteredBackend>,
    format: String,
    /// It is empty until the model has been read.
    bytes: Cow<'a, [u8]>,
    /// The files that backends have asked for so far.
    files: BTreeMap<String, Beside>,
    /// The fingerprint of all of that. It is costly, so the attempts share it.
    hashed: OnceCell<Fingerprint>,
}

/// The offer of a model to one backend on one device.
pub(super) struct Attempt<'c, 'a> {
    choice: &'c mut Choice<'a>,
    pub(super) backend: &'c RegisteredBackend,
    pub(super) target: &'c Target,
    /// The ops that the backend may ask for, once the model and all its files are at hand.
    ops: Option<Vec<String>>,
}

impl<'a> Choice<'a> {
    pub(super) fn new(
        spec: &'a ModelSpec<'a>,
        registries: &'a Registries,
    ) -> Result<Self, ModelCause> {
        let (format, backends) = candidates(spec, &registries.backends)?;
        Ok(Self {
            registries,
            spec,
            backends,
            format,
            bytes: Cow::default(),
            files: BTreeMap::new(),
            hashed: OnceCell::new(),
        })
    }

    /// Reads the model, unless that has been done.
    pub(super) fn read(&mut self) -> Result<(), ModelCause> {
        if !self.bytes.is_empty() {
            return Ok(());
        }
        let (spec, format, backends) = (self.spec, &self.format, &self.backends);
        let check_start = |start: &[u8], size| {
            let (start, mut refusals) = (Program::new(format, start), Vec::new());
            for backend in backends {
                let Err(failure) = backend.check_start(&start, size) else {
                    return Ok(());
                };
                let device = spec.device.unwrap_or(DeviceId::CPU);
                refusals.push(Refusal::new(backend.name(), device, failure));
            }
            Err(Error::Refused(refusals).into())
        };
        self.bytes = match &spec.source {
            Source::File(path) => {
                source::read_model(&self.registries.filesystems, path, spec, check_start)?.into()
            }
            Source::Bytes(bytes) => Cow::Borrowed(&**bytes),
        };
        Ok(self.program().check()?)
    }

    /// The model and its files so far, without options.
    fn program(&self) -> Program<'_> {
        let program = self.spec.complete(Program::new(&self.format, &*self.bytes));
        (self.files.iter()).fold(program, |program, (name, file)| match file {
            Beside::Read(content) => program.with_file(name, &**content),
            Beside::At(path) => program.with_file_at(name, path),
        })
    }

    fn program_for(&self, backend: &RegisteredBackend, device: DeviceId) -> Program<'_> {
        let options = self.spec.options_for(backend.name(), device);
        options.fold(self.program(), |program, (key, value)| {
            program.with_option(key, value)
        })
    }

    /// The fingerprint of the model, and of those of its files that are known so far.
    pub(super) fn fingerprint(&self) -> Result<Fingerprint, Error> {
        match self.hashed.get() {
            Some(hashed) => Ok(*hashed),
            None => Fingerprint::of(&self.program()).inspect(|hashed| _ = self.hashed.set(*hashed)),
        }
    }

    /// The result of the first `attempt` that is not a refusal, and the refusals before it.
    pub(super) fn first<T>(
        mut self,
        devices: DeviceSelector<'_>,
        attempt: impl Fn(&mut Attempt<'_, '_>) -> Result<T, ModelCause>,
    ) -> Result<(T, Vec<Refusal>), ModelCause> {
        if self
            .backends
            .iter()
            .any(|it| self.spec.has_provider(it.name()))
        {
            self.read()?;
        }
        let own = self.backends.iter().flat_map(|it| it.device_kinds());
        let devices = devices
            .in_turn(self.kind_of_provider(), own.collect())
            .map_err(|error| match error {
                NoDevice::Variable(error) => ModelCause::DeviceVariable(error),
                NoDevice::Usable(error) => ModelCause::Device(error),
            })?;
        let mut refusals = Vec::new();
        for selection in devices {
            refusals.extend(
                selection
                    .report()
                    .attempts()
                    .iter()
                    .filter_map(broken_driver),
            );
            let target = &self.target(selection.id());
            for backend in &self.backends.clone() {
                match attempt(&mut Attempt {
                    choice: &mut self,
                    backend,
                    target,
                    ops: None,
                }) {
                    Ok(accepted) => return Ok((accepted, refusals)),
                    Err(ModelCause::Graph(Error::Refused(more))) => refusals.extend(more),
                    Err(other) => return Err(other),
                }
            }
        }
        let (spec, format) = (self.spec, &self.format);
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

    /// The kind of device that the model's provider is for, if it names one.
    fn kind_of_provider(&self) -> Option<DeviceKind> {
        let backends = self.backends.iter();
        let mut named = backends.filter(|backend| self.spec.has_provider(backend.name()));
        named.find_map(|it| {
            it.requirements(&self.program_for(it, DeviceId::CPU))
                .ok()?
                .device
        })
    }

    /// Brings in the files that a backend asks for, in a form that it takes.
    fn attach(&mut self, names: &[String], by_path: bool) -> Result<(), ModelCause> {
        // An engine takes its files all by path or all from memory, and beside paths it would need
        // these bytes inside the model, whose size has a limit.
        let by_path = by_path && self.bytes.len() + self.spec.supplied_bytes() <= MIXED_BYTES;
        let has_paths = self
            .files
            .values()
            .any(|file| matches!(file, Beside::At(_)));
        if has_paths && !by_path {
            self.files.retain(|_, file| matches!(file, Beside::Read(_)));
            self.hashed.take();
        }
        for name in names {
            if !self.files.contains_key(name) && !self.spec.has_file(name) {
                let files = &self.registries.filesystems;
                let file = source::beside_model(files, name, self.spec, by_path)?;
                self.files.insert(name.clone(), file);
                self.hashed.take();
            }
        }
        Ok(())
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

/// The refusal for a kind of device whose driver is there and does not work.
fn broken_driver(attempt: &opdock_fallback::Attempt) -> Option<Refusal> {
    let (kind, reason) = (
        attempt.name().parse::<DeviceKind>().ok()?,
        attempt.reason()?,
    );
    let failure = Failure::new(FailureKind::Unavailable, Problem::of(reason).to_string());
    matches!(
        reason,
        Reason::Stub { .. } | Reason::TooOld { .. } | Reason::InitFailed { .. }
    )
    .then(|| Refusal::new(DRIVER, kind.into(), failure))
}

impl<'a> Attempt<'_, 'a> {
    pub(super) fn spec(&self) -> &'a ModelSpec<'a> {
        self.choice.spec
    }

    /// Reads the model and the files that it names, and gives the ops that the backend may ask for.
    pub(super) fn gather(&mut self) -> Result<&[String], ModelCause> {
        let (backend, device) = (self.backend, self.target.device());
        if self.ops.is_none() {
            self.choice.read()?;
            let needs = backend.requirements(&self.choice.program_for(backend, device));
            let needs =
                needs.map_err(|it| Error::from(Refusal::new(backend.name(), device, it)))?;
            let by_path = backend.probe().is_ok_and(|it| it.opens_files);
            self.choice.attach(&needs.files, by_path)?;
            self.ops = Some(needs.ops);
        }
        Ok(self.ops.as_deref().unwrap_or_default())
    }

    /// The names of the files that have been brought in from beside the model.
    pub(super) fn files(&self) -> impl Iterator<Item = &str> {
        self.choice.files.keys().map(String::as_str)
    }

    /// The fingerprint of the model and its files, without options.
    pub(super) fn content(&mut self) -> Result<Fingerprint, ModelCause> {
        self.gather()?;
        Ok(self.choice.fingerprint()?)
    }

    /// Whether a file that goes by its path is no longer the one in the fingerprint.
    pub(super) fn has_changed(&self) -> bool {
        let program = self.choice.program();
        program.paths().next().is_some()
            && Fingerprint::of(&program).ok() != self.choice.fingerprint().ok()
    }

    /// The program without its bytes and its files.
    pub(super) fn settings(&self) -> Program<'_> {
        let (choice, device) = (&*self.choice, self.target.device());
        let program = choice.spec.complete(Program::new(&choice.format, &[]));
        let options = choice.spec.options_for(self.backend.name(), device);
        options.fold(program, |it, (key, value)| it.with_option(key, value))
    }

    pub(super) fn options(&self) -> String {
        format!("{:?}", BTreeMap::from_iter(self.settings().options()))
    }

    pub(super) fn fingerprint(&mut self) -> Result<Fingerprint, ModelCause> {
        let (backend, device) = (self.backend, self.target.device());
        let fingerprint = self.content()?.and(self.options()).on(backend, device);
        Ok(fingerprint.map_err(|it| Error::from(Refusal::new(backend.name(), device, it)))?)
    }

    /// The whole program, for a compilation that is about to start.
    pub(super) fn program(&mut self) -> Result<Program<'_>, ModelCause> {
        let (backend, device) = (self.backend.name(), self.target.device());
        self.gather()?;
        self.spec().report(Progress::Compiling { backend, device });
        Ok(self.choice.program_for(self.backend, device))
    }

    pub(super) fn compile(&mut self) -> Result<CompiledGraph, ModelCause> {
        let (backend, target) = (self.backend, self.target.clone());
        Ok(backend.compile(&self.program()?, target)?)
    }
}

/// The model's format, and the backends to offer it to.
fn candidates(
    spec: &ModelSpec<'_>,
    registry: &Backends,
) -> Result<(String, Vec<RegisteredBackend>), Error> {
    spec.scopes()
        .try_for_each(|name| registry.get(name).map(drop))?;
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
