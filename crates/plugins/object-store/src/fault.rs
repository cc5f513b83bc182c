//! Failures, in words that hold no secret.

use std::error::Error as StdError;
use std::fmt::{self, Display};

use object_store::client::{HttpError, HttpErrorKind};
use opdock_plugin::{Error, Status};

/// Not a `std::error::Error`, as `?` would then lose its status.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    pub(crate) status: Status,
    message: String,
    help: Option<String>,
    /// The server's status code, if it answered.
    pub(crate) code: Option<u16>,
    /// Whether the same request might succeed.
    pub(crate) is_passing: bool,
    /// Where a redirect leads.
    pub(crate) location: Option<Box<str>>,
}

impl Fault {
    pub(crate) fn new(status: Status, message: impl Display) -> Self {
        Self {
            status,
            message: message.to_string(),
            help: None,
            code: None,
            is_passing: false,
            location: None,
        }
    }

    pub(crate) fn passing(status: Status, message: impl Display) -> Self {
        Self {
            is_passing: true,
            ..Self::new(status, message)
        }
    }

    pub(crate) fn changed() -> Self {
        Self::new(
            Status::CHANGED,
            "it changed on the server while it was being read",
        )
        .help("read it again")
    }

    pub(crate) fn help(mut self, help: impl Display) -> Self {
        self.help = Some(help.to_string());
        self
    }

    /// Says that the fault, whose own status and help would mislead, struck an earlier step.
    pub(crate) fn within(self, status: Status, step: &str) -> Self {
        Self::new(status, format_args!("{step}: {}", self.message))
    }

    /// Notes that every attempt is used up.
    pub(crate) fn after(mut self, attempts: u32) -> Self {
        if std::mem::take(&mut self.is_passing) && attempts > 1 {
            self.message += &format!(" (tried {attempts} times)");
        }
        self
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault.help {
            Some(help) => Self::new(
                fault.status,
                format_args!("{}\nhelp: {help}", fault.message),
            ),
            None => Self::new(fault.status, fault.message),
        }
    }
}

/// A fault on its way from our transport through `object_store`.
#[derive(Debug)]
struct Carried(Fault);

impl Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for Carried {}

impl From<Fault> for HttpError {
    fn from(fault: Fault) -> Self {
        // The kind decides whether `object_store` tries again.
        let kind = if fault.is_passing {
            HttpErrorKind::Request
        } else {
            HttpErrorKind::Unknown
        };
        Self::new(kind, Carried(fault))
    }
}

impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
        if let Some(Carried(fault)) = causes(&error).find_map(|cause| cause.downcast_ref()) {
            return fault.clone();
        }
        // Every refusal is carried, so this is about an answer that could not be understood.
        let text = error
            .source()
            .map_or_else(|| error.to_string(), ToString::to_string);
        Self::new(Status::FAILED, text.chars().take(500).collect::<String>())
    }
}

/// The error, and then its sources.
pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}
