use std::fmt::{self, Display};
use std::path::Path;

use crate::{Error, Status};

/// Why a driver or a device cannot be used. The host shows it, and tries its next candidate.
///
/// `?` makes "failed to initialise" from any error or string.
#[derive(Debug, Clone)]
pub struct Unavailable {
    pub(super) error: Error,
    /// What the status calls for: a path, found and needed, or a variable and its value.
    pub(super) facts: [String; 2],
}

impl Unavailable {
    /// The driver's library is not on this machine. `detail` says what was looked for.
    pub fn not_installed(detail: impl Display) -> Self {
        Error::new(Status::NOT_INSTALLED, detail).into()
    }

    /// The library is a stub that exists only to be linked against.
    pub fn stub(path: &Path) -> Self {
        let path = path.display().to_string();
        Self {
            error: Error::new(Status::STUB, format_args!("{path} is a stub")),
            facts: [path, String::new()],
        }
    }

    /// The driver or the device is older than `needed`.
    pub fn too_old(found: impl Display, needed: impl Display) -> Self {
        let message = format!("found {found}, but {needed} or newer is needed");
        Self {
            error: Error::new(Status::TOO_OLD, message),
            facts: [found.to_string(), needed.to_string()],
        }
    }

    /// The driver works, and has no devices.
    pub fn no_devices() -> Self {
        Error::new(Status::NO_DEVICES, "the driver has no devices").into()
    }

    /// The driver has no devices, and this environment variable tells it to hide some.
    pub fn hidden(variable: impl Display, value: impl Display) -> Self {
        let message = format!("the devices are hidden by {variable}={value}");
        Self {
            error: Error::new(Status::HIDDEN, message),
            facts: [variable.to_string(), value.to_string()],
        }
    }

    pub(super) fn forked() -> Self {
        let message = "the driver was started before this process was forked";
        Error::new(Status::FORKED, message).into()
    }
}

impl<E: Into<Error>> From<E> for Unavailable {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            facts: Default::default(),
        }
    }
}

impl Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}
