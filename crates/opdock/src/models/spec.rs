use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};

use opdock_graph::Program;
use opdock_tensor::{DeviceId, TensorRef};

use crate::policy::DevicePolicy;

/// The option that names a provider. Those of the provider itself start with it and a dot.
const PROVIDER: &str = "provider";

/// A model to load, and how. What it borrows is needed only during the load.
#[derive(Clone)]
#[must_use]
pub struct ModelSpec<'a> {
    pub(super) source: Source<'a>,
    pub(super) format: Option<String>,
    pub(super) backend: Option<String>,
    pub(super) device: Option<DeviceId>,
    pub(super) policy: Option<DevicePolicy>,
    pub(super) key: Option<String>,
    /// Each with the one backend that it is for, if it is not for all.
    options: Vec<(Option<String>, String, String)>,
    outputs: Vec<String>,
    weights: Vec<(String, &'a TensorRef)>,
    files: Vec<(String, &'a [u8])>,
    progress: Option<&'a (dyn Fn(Progress<'_>) + Sync)>,
}

#[derive(Clone)]
pub(super) enum Source<'a> {
    File(PathBuf),
    Bytes(Cow<'a, [u8]>),
}

/// A step of a load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Part of the model, or of a file that it names, has been read.
    #[non_exhaustive]
    Reading {
        /// Which file.
        file: &'a str,
        /// The bytes so far.
        done: u64,
        /// The file's size.
        total: u64,
    },
    /// A backend starts to compile.
    #[non_exhaustive]
    Compiling {
        /// Its name.
        backend: &'a str,
        /// The device that it compiles for.
        device: DeviceId,
    },
    /// The cache on disk is being read, or another process is compiling the model for it.
    Restoring,
}

impl<'a> ModelSpec<'a> {
    /// The model at a path, or at a URI of one of [`Runtime::filesystems`](crate::Runtime::filesystems).
    /// The files that it names must be inside the same folder. A backend may map those that are
    /// local, so replace one by renaming and never in place, or [supply it](Self::external_file).
    ///
    /// Its format is its extension, if a backend reads that; or else the first format of the
    /// [backend](Self::backend), if one is named; or else `onnx`.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self::new(Source::File(path.as_ref().to_owned()))
    }

    /// A model in memory, in a format such as `onnx`.
    pub fn bytes(format: impl Into<String>, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::new(Source::Bytes(bytes.into())).format(format)
    }

    fn new(source: Source<'a>) -> Self {
        Self {
            source,
            format: None,
            backend: None,
            device: None,
            policy: None,
            key: None,
            options: Vec::new(),
            outputs: Vec::new(),
            weights: Vec::new(),
            files: Vec::new(),
            progress: None,
        }
    }

    /// Says what format the model is in.
    pub fn format(mut self, format: impl Into<String>) -> Self {
        self.format = Some(format.into());
        self
    }

    /// Uses exactly this backend.
    pub fn backend(mut self, name: impl Into<String>) -> Self {
        self.backend = Some(name.into());
        self
    }

    /// Uses exactly this device.
    pub fn device(mut self, device: impl Into<DeviceId>) -> Self {
        self.device = Some(device.into());
        self
    }

    /// Chooses the device by this policy instead of the runtime's. [`device`](Self::device) still
    /// sets its exact device.
    pub fn device_policy(mut self, policy: DevicePolicy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Files the model under this key instead of its fingerprint.
    ///
    /// If the map has the key, nothing is read or compared: a model that has changed needs a new
    /// key, or the old one removed. A graph on a device that the policy rules out is an error.
    ///
    /// The [cache on disk](crate::Builder::cache) takes the key in place of the model's files too, and
    /// compares only their sizes and times of change.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets an option of every backend. One that does not know it refuses the model.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.push((None, key.into(), value.into()));
        self
    }

    /// Sets an option of one backend, so that the model can still fall back to the others.
    pub fn option_for(
        mut self,
        backend: impl Into<String>,
        key: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        (self.options).push((Some(backend.into()), key.into(), value.into()));
        self
    }

    /// Uses exactly this execution provider, such as `cuda`, `TensorRT` or `webgpu`, in any letter
    /// case. The device is the first of the provider's kind, unless one is named.
    pub fn provider(self, name: impl Into<String>) -> Self {
        self.option(PROVIDER, name)
    }

    /// Sets an option of the [provider](Self::provider), or else of the one for the device. If
    /// none is named and the model ends up on the CPU, the option is dropped with a warning.
    pub fn provider_option(self, key: impl AsRef<str>, value: impl Into<String>) -> Self {
        self.option(format!("{PROVIDER}.{}", key.as_ref()), value)
    }

    /// Names an output that runs will want. Both ONNX backends then leave out every output that is
    /// not named, and the nodes that only those need.
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(name.into());
        self
    }

    /// Supplies a weight, contiguous and on the CPU. In ONNX, it takes the place of the initializer
    /// or input of that name.
    pub fn weight(mut self, name: impl Into<String>, tensor: &'a TensorRef) -> Self {
        self.weights.push((name.into(), tensor));
        self
    }

    /// Supplies a file that the model names, such as ONNX external data, so that it is not read.
    pub fn external_file(mut self, name: impl Into<String>, content: &'a [u8]) -> Self {
        self.files.push((name.into(), content));
        self
    }

    /// Calls `report` at each step, on the loading thread.
    pub fn progress(mut self, report: &'a (dyn Fn(Progress<'_>) + Sync)) -> Self {
        self.progress = Some(report);
        self
    }

    pub(super) fn report(&self, progress: Progress<'_>) {
        self.progress.inspect(|report| report(progress));
    }

    /// What messages call the model.
    pub(super) fn name(&self) -> String {
        match (&self.source, &self.key) {
            (Source::File(path), _) => {
                opdock_dynlib::escape(&opdock_fs::Location::new(path).to_string()).into_owned()
            }
            (_, Some(key)) => format!("the model {key:?}"),
            _ => "the model".to_owned(),
        }
    }

    /// The extension of the model's file, in lower case.
    pub(super) fn extension(&self) -> Option<String> {
        let Source::File(path) = &self.source else {
            return None;
        };
        let name = opdock_fs::Location::new(path).file_name()?;
        Some(
            Path::new(&name)
                .extension()?
                .to_string_lossy()
                .to_lowercase(),
        )
    }

    /// The backends that have options of their own.
    pub(super) fn scopes(&self) -> impl Iterator<Item = &str> {
        self.options
            .iter()
            .filter_map(|(scope, ..)| scope.as_deref())
    }

    /// The options that are meant for a backend. Its own come last, so that they win.
    fn options_of<'s>(&'s self, backend: &'s str) -> impl Iterator<Item = (&'s str, &'s str)> {
        let of = |scope| {
            self.options
                .iter()
                .filter(move |it| it.0.as_deref() == scope)
        };
        (of(None).chain(of(Some(backend)))).map(|(_, key, value)| (&**key, &**value))
    }

    pub(super) fn has_provider(&self, backend: &str) -> bool {
        self.options_of(backend).any(|(key, _)| key == PROVIDER)
    }

    /// The options that a backend gets on a device.
    pub(super) fn options_for<'s>(
        &'s self,
        backend: &'s str,
        device: DeviceId,
    ) -> impl Iterator<Item = (&'s str, &'s str)> {
        let has_provider = device != DeviceId::CPU || self.has_provider(backend);
        let is_for_provider = |key: &str| key.split_once('.').is_some_and(|it| it.0 == PROVIDER);
        (self.options_of(backend)).filter(move |(key, _)| has_provider || !is_for_provider(key))
    }

    /// Whether some of a backend's options are for a provider that it does not use on this device.
    pub(super) fn drops_options(&self, backend: &str, device: DeviceId) -> bool {
        self.options_for(backend, device).count() < self.options_of(backend).count()
    }

    /// The size of the weights and files that the caller supplies.
    pub(super) fn supplied_bytes(&self) -> usize {
        let weights = self.weights.iter().map(|(_, tensor)| tensor.byte_len());
        weights
            .chain(self.files.iter().map(|(_, content)| content.len()))
            .sum()
    }

    pub(super) fn has_file(&self, name: &str) -> bool {
        self.files.iter().any(|(other, _)| other == name)
    }

    /// Adds the outputs, weights and files.
    pub(super) fn complete<'p>(&'p self, program: Program<'p>) -> Program<'p> {
        let program = self.outputs.iter().fold(program, Program::with_output);
        let program = self
            .weights
            .iter()
            .fold(program, |program, (name, tensor)| {
                program.with_weight(name, tensor)
            });
        self.files.iter().fold(program, |program, (name, content)| {
            program.with_file(name, *content)
        })
    }
}

impl fmt::Debug for ModelSpec<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelSpec")
            .field("model", &self.name())
            .field("format", &self.format)
            .field("backend", &self.backend)
            .field("device", &self.device)
            .field("policy", &self.policy)
            .field("key", &self.key)
            .field("options", &self.options)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Reading { file, done, total } => {
                let (done, total) = (done as f64 / 1e6, total as f64 / 1e6);
                write!(
                    f,
                    "reading {}: {done:.1} of {total:.1} MB",
                    opdock_dynlib::escape(file)
                )
            }
            Self::Compiling { backend, device } => {
                write!(f, "compiling with {backend} on {device}")
            }
            Self::Restoring => {
                f.write_str("reading the cache, or waiting for another process to fill it")
            }
        }
    }
}
