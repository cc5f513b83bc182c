//! Why a candidate was passed over.

use std::fmt;
use std::path::PathBuf;

use opdock_dynlib::{Error, TrialError, escape};

const HELP: &str = "help: ";

/// Why a candidate was not chosen. It prints as one line.
///
/// A probe makes one with a constructor such as [`Reason::too_old`], or with `?` on an
/// error of `opdock-dynlib`.
#[derive(Clone)]
#[non_exhaustive]
pub enum Reason {
    /// Its library or driver is absent.
    #[non_exhaustive]
    NotInstalled {
        /// What was looked for.
        detail: String,
        /// The failed search, with every place that was tried.
        error: Option<Error>,
    },
    /// Its library is present, but does not load or lacks a symbol.
    CannotLoad(Error),
    /// Its library is a stub that is meant only for linking.
    #[non_exhaustive]
    Stub {
        /// The stub.
        path: PathBuf,
    },
    /// Its driver is too old.
    #[non_exhaustive]
    TooOld {
        /// The version that is installed.
        found: String,
        /// The oldest version that would do.
        needed: String,
    },
    /// It works, but has no devices.
    NoDevices,
    /// It has no devices, and an environment variable may be hiding them.
    #[non_exhaustive]
    Hidden {
        /// Such as `CUDA_VISIBLE_DEVICES`.
        variable: String,
        /// Its value.
        value: String,
    },
    /// It failed to initialise.
    #[non_exhaustive]
    InitFailed {
        /// Its own account of the failure. A line that starts with `help: ` is a remedy.
        message: String,
    },
    /// It crashed, exited or hung in a trial in a child process.
    Crashed(TrialError),
    /// Its trial could not be run, so nothing is known of it.
    NoTrial(TrialError),
    /// Its probe panicked.
    #[non_exhaustive]
    Panicked {
        /// The panic's message.
        message: String,
    },
    /// It works, but cannot do the job at hand.
    #[non_exhaustive]
    Unsuitable {
        /// What it lacks.
        message: String,
    },
    /// Its probe was not run.
    NotTried(Skipped),
}

/// Why a probe was not run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Skipped {
    /// An earlier candidate was chosen.
    EarlierChosen,
    /// [Strict mode](crate::Fallback::strict) allows only the first.
    Strict,
    /// [A GPU is required](crate::Fallback::require_gpu).
    NotAGpu,
    /// [The order](crate::Fallback::order) leaves it out.
    NotInOrder,
}

impl Reason {
    /// See [`Reason::NotInstalled`].
    pub fn not_installed(detail: impl fmt::Display) -> Self {
        Self::NotInstalled {
            detail: detail.to_string(),
            error: None,
        }
    }

    /// See [`Reason::Stub`].
    pub fn stub(path: impl Into<PathBuf>) -> Self {
        Self::Stub { path: path.into() }
    }

    /// See [`Reason::TooOld`].
    pub fn too_old(found: impl fmt::Display, needed: impl fmt::Display) -> Self {
        Self::TooOld {
            found: found.to_string(),
            needed: needed.to_string(),
        }
    }

    /// See [`Reason::NoDevices`].
    pub fn no_devices() -> Self {
        Self::NoDevices
    }

    /// See [`Reason::Hidden`].
    pub fn hidden(variable: impl Into<String>, value: impl Into<String>) -> Self {
        Self::Hidden {
            variable: variable.into(),
            value: value.into(),
        }
    }

    /// See [`Reason::InitFailed`].
    pub fn init_failed(message: impl fmt::Display) -> Self {
        Self::InitFailed {
            message: message.to_string(),
        }
    }

    /// See [`Reason::Unsuitable`].
    pub fn unsuitable(message: impl fmt::Display) -> Self {
        Self::Unsuitable {
            message: message.to_string(),
        }
    }

    /// A stable key for logs and JSON, such as `too_old`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotInstalled { .. } => "not_installed",
            Self::CannotLoad(_) => "cannot_load",
            Self::Stub { .. } => "stub",
            Self::TooOld { .. } => "too_old",
            Self::NoDevices => "no_devices",
            Self::Hidden { .. } => "hidden",
            Self::InitFailed { .. } => "init_failed",
            Self::Crashed(_) => "crashed",
            Self::NoTrial(_) => "no_trial",
            Self::Panicked { .. } => "panicked",
            Self::Unsuitable { .. } => "unsuitable",
            Self::NotTried(_) => "not_tried",
        }
    }

    /// What to do about it, on one line, if there is anything to say.
    pub fn help(&self) -> Option<String> {
        let help = match self {
            Self::NotInstalled {
                error: Some(error), ..
            }
            | Self::CannotLoad(error) => error.help(),
            Self::NotInstalled { .. } => {
                "install its driver, if this machine has such a device".into()
            }
            Self::Stub { .. } => {
                "install the real driver, and keep the toolkit's stubs folder off the library path"
                    .into()
            }
            Self::TooOld { needed, .. } => format!("update the driver to {needed} or later"),
            Self::NoDevices => {
                "if there is a device, check that this user or container has access to it".into()
            }
            Self::Hidden { variable, .. } => {
                format!("unset {variable}, or set it to a device that exists")
            }
            Self::Crashed(error) | Self::NoTrial(error) => error.help(),
            Self::InitFailed { message } => {
                let remedies = message.lines().filter_map(|line| line.strip_prefix(HELP));
                remedies
                    .map(str::to_owned)
                    .reduce(|all, next| all + "; " + &next)?
            }
            Self::Panicked { .. } | Self::Unsuitable { .. } | Self::NotTried(_) => return None,
        };
        Some(escape(&help).into_owned())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::NotInstalled { detail, .. } => format!("not installed: {detail}"),
            Self::CannotLoad(error) => error.summary(),
            Self::Stub { path } => format!("{} is a stub, not the driver", path.display()),
            Self::TooOld { found, needed } => {
                format!("too old: found {found}, but {needed} is needed")
            }
            Self::NoDevices => "no devices".into(),
            Self::Hidden { variable, value } => {
                format!("no devices are visible: any are hidden by {variable}=\"{value}\"")
            }
            Self::InitFailed { message } => {
                let cause = message.lines().filter(|line| !line.starts_with(HELP));
                format!("failed to initialise: {}", Vec::from_iter(cause).join("\n"))
            }
            Self::Crashed(error) | Self::NoTrial(error) => {
                match error.output().lines().rfind(|line| !line.trim().is_empty()) {
                    Some(line) => format!("{}; its last output: {}", error.summary(), line.trim()),
                    None => error.summary(),
                }
            }
            Self::Panicked { message } => format!("its probe panicked: {message}"),
            Self::Unsuitable { message } => format!("cannot do the job: {message}"),
            Self::NotTried(Skipped::EarlierChosen) => "not tried: an earlier one was chosen".into(),
            Self::NotTried(Skipped::Strict) => "not tried: strict mode allows no fallback".into(),
            Self::NotTried(Skipped::NotAGpu) => "not tried: a GPU is required".into(),
            Self::NotTried(Skipped::NotInOrder) => "not tried: it is not in the order".into(),
        };
        // Another error's lines read better joined than escaped.
        f.write_str(&escape(
            &text.lines().map(str::trim).collect::<Vec<_>>().join("; "),
        ))
    }
}

/// As `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Reason {}

impl From<Error> for Reason {
    fn from(error: Error) -> Self {
        match error.trial() {
            Some(trial) => trial.clone().into(),
            None if error.is_not_installed() => Self::NotInstalled {
                detail: format!("{} was not found", error.path().display()),
                error: Some(error),
            },
            None => Self::CannotLoad(error),
        }
    }
}

impl From<TrialError> for Reason {
    fn from(error: TrialError) -> Self {
        match error {
            TrialError::TaskFailed { message, .. } => Self::InitFailed { message },
            error if error.is_fatal() => Self::Crashed(error),
            error => Self::NoTrial(error),
        }
    }
}
