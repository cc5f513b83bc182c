use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use opdock_graph::Refusal;
use opdock_tensor::DeviceId;

use crate::Problem;

/// A model that could not be loaded.
#[derive(Clone)]
pub struct ModelError(Box<Details>);

#[derive(Clone)]
struct Details {
    model: String,
    cause: ModelCause,
    /// Whether the policy allowed the CPU.
    allows_cpu: bool,
    retry_after: Option<Duration>,
}

/// Why a model could not be loaded. The [`ModelError`] adds the model's name and a remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum ModelCause {
    /// The model could not be read, or a `file` that it names.
    #[error("{}{error}", file.as_ref().map(|file| format!("its file {file:?} cannot be read: ")).unwrap_or_default())]
    #[non_exhaustive]
    Read {
        file: Option<String>,
        error: Arc<io::Error>,
    },
    #[error("it names the file {file:?}, which is not inside its folder")]
    #[non_exhaustive]
    OutsideFolder { file: String },
    #[error("it names the file {file:?}, but it was not loaded from a folder")]
    #[non_exhaustive]
    FileNotSupplied { file: String },
    #[error(
        "the key {key:?} has a graph of {backend} on {device}, which is not what was asked for"
    )]
    #[non_exhaustive]
    KeyInUse {
        key: String,
        backend: String,
        device: DeviceId,
    },
    /// No device that the policy allows can be used.
    #[error(transparent)]
    Device(opdock_fallback::SelectError),
    #[error("OPDOCK_DEVICE is wrong: {0}")]
    DeviceVariable(opdock_tensor::Error),
    /// There is no such backend or format, the file is no model, or every backend refused it.
    #[error(transparent)]
    Graph(#[from] opdock_graph::Error),
}

impl ModelError {
    pub(super) fn new(model: String, cause: ModelCause, allows_cpu: bool) -> Self {
        Self(Box::new(Details {
            model,
            cause,
            allows_cpu,
            retry_after: None,
        }))
    }

    pub(super) fn with_retry_after(mut self, pause: Duration) -> Self {
        self.0.retry_after = Some(pause);
        self
    }

    /// How long the same load will get this error without being tried, if the runtime has a
    /// [back-off](crate::Builder::load_backoff).
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    /// The cause.
    pub fn cause(&self) -> &ModelCause {
        &self.0.cause
    }

    /// Each backend's reason, if it came to that.
    pub fn refusals(&self) -> &[Refusal] {
        match self.cause() {
            ModelCause::Graph(opdock_graph::Error::Refused(refusals)) => refusals,
            _ => &[],
        }
    }

    /// The kind of the error, if a file could not be read.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self.cause() {
            ModelCause::Read { error, .. } => Some(error.kind()),
            _ => None,
        }
    }

    pub(crate) fn problem(&self) -> Problem {
        let own = Problem::new(Problem::OTHER, self.cause());
        let problem = match self.cause() {
            ModelCause::Read { file, error } => {
                let heading = file
                    .iter()
                    .map(|file| format!("its file {file:?} cannot be read"));
                heading.fold(Problem::of(&**error), Problem::under)
            }
            ModelCause::OutsideFolder { .. } => own
                .with_help("save its external data beside it, and not as a link to another folder"),
            ModelCause::FileNotSupplied { .. } => {
                own.with_help("supply the file with `ModelSpec::external_file`")
            }
            ModelCause::KeyInUse { .. } => {
                own.with_help("use another key, or remove this one first")
            }
            ModelCause::DeviceVariable(_) => own,
            ModelCause::Device(error) => Problem::of(error),
            ModelCause::Graph(error @ opdock_graph::Error::Refused(_)) if !self.0.allows_cpu => {
                Problem::of(error)
                    .with_help("the CPU was not tried, as the choice of device rules it out")
            }
            ModelCause::Graph(error) => Problem::of(error),
        };
        let pause = self
            .0
            .retry_after
            .map(|pause| format!("it is not tried again for {pause:.1?}"));
        (problem.with_any_help(pause)).under(format_args!("cannot load {}", self.0.model))
    }
}

impl fmt::Display for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem().fmt(f)
    }
}

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for ModelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ModelError {}
