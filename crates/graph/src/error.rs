use std::fmt::{self, Write as _};

use opdock_tensor::DeviceId;

use crate::{BuildError, TensorInfo};

/// Why a backend could not be registered, or a graph compiled or run.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error(
        "{newcomer} provides the backend `{name}`, which {owner} already provides\n\
         help: remove one of them, or override explicitly"
    )]
    #[non_exhaustive]
    Conflict {
        name: String,
        owner: String,
        newcomer: String,
    },
    #[error("there is no backend `{name}`; the backends are: {}", names(known))]
    #[non_exhaustive]
    UnknownBackend { name: String, known: Vec<String> },
    #[error(
        "no backend reads the format `{format}`; the formats are: {}\n\
         help: add a backend for it",
        names(known)
    )]
    #[non_exhaustive]
    UnknownFormat { format: String, known: Vec<String> },
    #[error("it is empty (0 bytes)\nhelp: copy or download it again")]
    EmptyProgram,
    #[error(
        "{} is a Git LFS pointer, not the data that it stands for\n\
         help: run `git lfs pull` in its repository, or download the real file",
        file.as_ref().map_or("it".to_owned(), |file| format!("its file {file:?}"))
    )]
    #[non_exhaustive]
    LfsPointer { file: Option<String> },
    #[error("the weight `{name}` cannot be used: {cause}")]
    #[non_exhaustive]
    BadWeight {
        name: String,
        cause: opdock_tensor::Error,
    },
    /// Every backend that was tried, and why it did not compile the program.
    #[error("{}", refusals(.0))]
    Refused(Vec<Refusal>),
    #[error("missing {} {}{}", if names.len() == 1 { "input" } else { "inputs" }, quoted(names), listing(inputs))]
    #[non_exhaustive]
    MissingInputs {
        names: Vec<String>,
        inputs: Vec<TensorInfo>,
    },
    #[error("there is no input `{name}`{}", listing(inputs))]
    #[non_exhaustive]
    UnknownInput {
        name: String,
        inputs: Vec<TensorInfo>,
    },
    #[error("the input `{name}` is given twice")]
    #[non_exhaustive]
    DuplicateInput { name: String },
    #[error(
        "the input `{}` is {}, but must be {}{}",
        found.name(), found.type_text(), inputs[*index].type_text(), listing(inputs)
    )]
    #[non_exhaustive]
    WrongInput {
        found: TensorInfo,
        index: usize,
        inputs: Vec<TensorInfo>,
    },
    #[error("the input `{name}` is on {found}, but the graph runs on {expected}")]
    #[non_exhaustive]
    WrongDevice {
        name: String,
        found: DeviceId,
        expected: DeviceId,
    },
    #[error("the input `{name}` cannot be used: {cause}")]
    #[non_exhaustive]
    BadInput {
        name: String,
        cause: opdock_tensor::Error,
    },
    #[error("{backend} could not run the graph: {failure}")]
    #[non_exhaustive]
    Run { backend: String, failure: Failure },
    #[error(
        "the graph was compiled before this process was forked, and its threads and device are gone\n\
         help: compile it again in the child, or spawn a new process instead"
    )]
    Forked,
    #[error("the graph's builder panicked: {0}")]
    BuilderPanicked(String),
    #[error("the graph is needed by its own builder")]
    Reentered,
    #[error("its file {name:?} cannot be read: {reason}")]
    #[non_exhaustive]
    BadFile { name: String, reason: String },
    #[error("there is no output `{}`{}", name.escape_debug(), list("outputs", outputs))]
    #[non_exhaustive]
    UnknownOutput {
        name: String,
        outputs: Vec<TensorInfo>,
    },
    #[error("the tensor for the output `{name}` cannot be used: {reason}")]
    #[non_exhaustive]
    BadOutput { name: String, reason: String },
}

// The same as `Display`, because a `main` that returns this error prints its `Debug` form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<BuildError<Self>> for Error {
    fn from(error: BuildError<Self>) -> Self {
        match error {
            BuildError::Failed(error) => error,
            BuildError::Panicked(message) => Self::BuilderPanicked(message),
            BuildError::Reentered => Self::Reentered,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(vec![refusal])
    }
}

/// A backend's own account of what went wrong.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    kind: FailureKind,
    message: String,
}

/// The sort of a [`Failure`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// A library that the backend needs is not on this machine.
    NotInstalled,
    /// The backend, or a library that it needs, does not load or start.
    Unavailable,
    /// The request is valid, but this backend cannot serve it.
    Unsupported,
    /// The program is damaged, or is not in its format.
    InvalidProgram,
    /// An input, weight or option is wrong.
    InvalidArgument,
    /// The backend panicked.
    Panicked,
    /// The backend was called from within a call that it cannot overlap with.
    Reentered,
    /// The backend's state belongs to the process that this one was forked from.
    Forked,
    /// Anything else.
    Other,
    /// The run was cancelled.
    Cancelled,
    /// The run passed its deadline.
    TimedOut,
    /// The device's memory, or the limit on it, was too small.
    OutOfMemory,
}

impl FailureKind {
    /// A stable key for logs and JSON, such as `invalid_program`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotInstalled => "not_installed",
            Self::Unavailable => "unavailable",
            Self::Unsupported => "unsupported",
            Self::InvalidProgram => "invalid_program",
            Self::InvalidArgument => "invalid_argument",
            Self::Panicked => "panicked",
            Self::Reentered => "reentered",
            Self::Forked => "forked",
            Self::Other => "other",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed_out",
            Self::OutOfMemory => "out_of_memory",
        }
    }
}

impl Failure {
    /// A failure whose `message` gives the cause, and if possible what to do.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// What sort of failure it is.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The cause, in the backend's words.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Calls a backend's code, and turns a panic into a failure.
    pub(crate) fn catch<T>(call: impl FnOnce() -> Result<T, Self>) -> Result<T, Self> {
        opdock_once::catch_panic(call).unwrap_or_else(|message| Err(Self::panicked(&message)))
    }

    fn panicked(message: &str) -> Self {
        Self::new(FailureKind::Panicked, format!("it panicked: {message}"))
    }

    pub(crate) fn from_once(error: opdock_once::Error<Self>) -> Self {
        match error {
            opdock_once::Error::Failed(failure) => failure,
            opdock_once::Error::Panicked(message) => Self::panicked(&message),
            opdock_once::Error::Forked => Self::new(
                FailureKind::Forked,
                "it was in use when this process was forked; fork while it is idle, or spawn a new process",
            ),
            _ => Self::new(
                FailureKind::Reentered,
                "it was called from within one of its own calls, and it takes one at a time",
            ),
        }
    }
}

impl From<opdock_tensor::Error> for Failure {
    fn from(error: opdock_tensor::Error) -> Self {
        Self::new(FailureKind::Other, error.to_string())
    }
}

/// One backend's reason for not compiling a program for one device.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Refusal {
    /// The backend's name.
    pub backend: String,
    /// The device that it was asked for.
    pub device: DeviceId,
    /// Its reason.
    pub failure: Failure,
}

impl Refusal {
    /// Records that `backend` refused.
    pub fn new(backend: impl Into<String>, device: DeviceId, failure: Failure) -> Self {
        Self {
            backend: backend.into(),
            device,
            failure,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}: {}", self.backend, self.device, self.failure)
    }
}

fn refusals(refusals: &[Refusal]) -> String {
    if let [only] = refusals {
        return only.to_string();
    }
    let mut text = "no backend accepts it".to_owned();
    for (index, refusal) in refusals.iter().enumerate() {
        let Refusal {
            backend,
            device,
            failure,
        } = refusal;
        let reason = match refusals[..index]
            .iter()
            .find(|earlier| earlier.failure == *failure)
        {
            Some(earlier) => format!("as {} on {}", earlier.backend, earlier.device),
            None => failure.message.replace('\n', "\n    "),
        };
        let _ = write!(text, "\n  {backend} on {device}: {reason}");
    }
    text
}

fn names(names: &[String]) -> String {
    if names.is_empty() {
        "(none)".to_owned()
    } else {
        names.join(", ")
    }
}

fn quoted(names: &[String]) -> String {
    names
        .iter()
        .map(|name| format!("`{}`", name.escape_debug()))
        .collect::<Vec<_>>()
        .join(", ")
}

fn listing(inputs: &[TensorInfo]) -> String {
    if inputs.is_empty() {
        return "\n  the model takes no inputs".to_owned();
    }
    list("inputs", inputs)
}

fn list(what: &str, infos: &[TensorInfo]) -> String {
    let heading = format!("\n  the model's {what} are:");
    (infos.iter()).fold(heading, |text, info| format!("{text}\n    {info}"))
}
