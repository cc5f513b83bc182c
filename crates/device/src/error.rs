use std::fmt;
use std::path::PathBuf;

use opdock_tensor::{DeviceId, DeviceKind};

use crate::MemoryUsage;

/// Why an operation on a device failed.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No driver is registered for the kind.
    #[error("no driver is registered for {kind} devices{}", Known(*kind, known))]
    #[non_exhaustive]
    UnknownKind {
        /// The kind that was asked for.
        kind: DeviceKind,
        /// The kinds that have drivers.
        known: Vec<DeviceKind>,
    },
    /// The driver, or one of its devices, could not be initialised.
    #[error("cannot use {kind}{}: {reason}", ordinal.map(|n| format!(":{n}")).unwrap_or_default())]
    #[non_exhaustive]
    Unavailable {
        /// The driver's kind.
        kind: DeviceKind,
        /// The device that failed, unless the whole driver did.
        ordinal: Option<u32>,
        /// The cause.
        reason: Unavailable,
    },
    /// The driver has fewer devices.
    #[error("there is no {device}: {}", Ordinals(device.kind(), *count))]
    #[non_exhaustive]
    NoSuchDevice {
        /// The device that was asked for.
        device: DeviceId,
        /// How many devices of its kind there are, if the driver was asked.
        count: Option<usize>,
    },
    /// An allocation failed for lack of memory.
    #[error(
        "{device} is out of memory: cannot allocate {}{}; free some tensors, or use smaller ones",
        Bytes(*requested as u64),
        usage.map(|u| format!(", with {} of {} free", Bytes(u.free), Bytes(u.total))).unwrap_or_default()
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The device.
        device: DeviceId,
        /// The size asked for, in bytes.
        requested: usize,
        /// What was free just afterwards, if the driver knows.
        usage: Option<MemoryUsage>,
    },
    /// The device's driver gives it no [`Context`](crate::Context).
    #[error("{device} has no memory or streams: its driver only lists and initialises it")]
    #[non_exhaustive]
    NoContext {
        /// The device.
        device: DeviceId,
    },
    /// A buffer or a tensor was given to another device's stream.
    #[error("a stream of {expected} cannot use memory of {found}; copy it to {expected} first")]
    #[non_exhaustive]
    WrongDevice {
        /// The stream's device.
        expected: DeviceId,
        /// Where the memory is.
        found: DeviceId,
    },
    /// A copy would leave its buffer.
    #[error("cannot copy {size} bytes at offset {offset} of a buffer of {available} bytes")]
    #[non_exhaustive]
    OutOfBounds {
        /// Where the copy starts.
        offset: usize,
        /// Its length.
        size: usize,
        /// The buffer's length.
        available: usize,
    },
    /// Two tensors differ in element type or in shape.
    #[error("cannot copy {from} into {to}")]
    #[non_exhaustive]
    Mismatch {
        /// A description of the target.
        to: String,
        /// A description of the source.
        from: String,
    },
    /// A tensor on a device has gaps, or is not in row-major order.
    #[error("cannot copy a tensor on {device} that is not contiguous; copy the whole of its base")]
    #[non_exhaustive]
    Strided {
        /// Where the tensor is.
        device: DeviceId,
    },
    /// A tensor cannot be copied or made as asked.
    #[error(transparent)]
    Tensor(#[from] opdock_tensor::Error),
    /// The driver reported a failure.
    #[error("cannot {action} on {device}: {cause}")]
    #[non_exhaustive]
    Driver {
        /// The device.
        device: DeviceId,
        /// What was being done.
        action: &'static str,
        /// What the driver said.
        cause: DriverError,
    },
    /// Two owners provide one kind.
    #[error(
        "{newcomer} cannot provide {kind} devices, as {owner} already does; \
         remove one of them, or register the second as overriding"
    )]
    #[non_exhaustive]
    Conflict {
        /// The kind.
        kind: DeviceKind,
        /// Who has it.
        owner: String,
        /// Who was refused.
        newcomer: String,
    },
    /// A driver cannot be overridden once one of its devices is initialised, or is being.
    #[error(
        "{newcomer} cannot replace {owner} as the driver of {kind} devices, which are in use; \
         override a driver before its first use"
    )]
    #[non_exhaustive]
    InUse {
        /// The kind.
        kind: DeviceKind,
        /// Who has it.
        owner: String,
        /// Who was refused.
        newcomer: String,
    },
    /// An allocation would pass the [limit](crate::Device::set_pool_limit) of the device's pool.
    #[error(
        "{device} is at its pool's limit of {}: cannot allocate {}, with {} in use; \
         free some tensors, or raise the limit",
        Bytes(*limit), Bytes(*requested as u64), Bytes(*in_use)
    )]
    #[non_exhaustive]
    OverLimit {
        /// The device.
        device: DeviceId,
        /// The size asked for, in bytes.
        requested: usize,
        /// What live tensors and buffers take, in bytes.
        in_use: u64,
        /// The limit, in bytes.
        limit: u64,
    },
    /// The stream is being captured into a graph, which could not replay this.
    #[error(
        "cannot {action} on a stream of {device} that is being captured into a graph; \
         make every output, scratch and copy before the capture"
    )]
    #[non_exhaustive]
    Capturing {
        /// The device.
        device: DeviceId,
        /// What was refused.
        action: &'static str,
    },
}

/// As `Display`, which is what a `main` that returns this error should print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// Why the device is unavailable, if that is what this error says.
    pub fn unavailable(&self) -> Option<&Unavailable> {
        match self {
            Self::Unavailable { reason, .. } => Some(reason),
            _ => None,
        }
    }
}

/// Why a driver or a device cannot be used. It prints as the end of "cannot use cuda: ...".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// The driver's library is not on this machine.
    #[error("its driver is not installed: {detail}")]
    #[non_exhaustive]
    NotInstalled {
        /// What was looked for, and where.
        detail: String,
    },
    /// The library is a stub that exists only to be linked against.
    #[error(
        "{} is a stub for linking, not a driver; install the driver, \
         and keep the stub's folder off the library path",
        path.display()
    )]
    #[non_exhaustive]
    Stub {
        /// The stub's file.
        path: PathBuf,
    },
    /// The driver or the device is older than the oldest that works.
    #[error("it is too old: found {found}, but {needed} or newer is needed")]
    #[non_exhaustive]
    TooOld {
        /// What is there, with its version.
        found: String,
        /// The oldest version that works.
        needed: String,
    },
    /// The driver works, and reports no devices.
    #[error("its driver is installed, but has no devices")]
    NoDevices,
    /// The driver reports no devices, and the environment tells it to hide some.
    #[error("its devices are hidden by {variable}={value:?}; unset that, or list a device in it")]
    #[non_exhaustive]
    Hidden {
        /// The environment variable.
        variable: String,
        /// Its value.
        value: String,
    },
    /// Initialisation returned an error or panicked.
    #[error("it failed to initialise: {message}")]
    #[non_exhaustive]
    Failed {
        /// The cause.
        message: String,
    },
    /// Initialisation killed or hung the child process that tried it.
    #[error("it crashed in a trial: {detail}")]
    #[non_exhaustive]
    Crashed {
        /// How the child ended.
        detail: String,
    },
    /// The driver was started by the parent of this forked process.
    #[error(
        "it was initialised before this process was forked, and does not survive a fork; \
         fork before its first use, or spawn a new process"
    )]
    Forked,
    /// The driver's initialisation uses the device that it is initialising.
    #[error("it is needed by its own initialisation")]
    Reentered,
    /// The driver was overridden, or is about to be, before any of its devices was initialised.
    #[error("its driver was overridden before its first use; look the device up again")]
    Overridden,
}

impl Unavailable {
    /// [`Unavailable::NotInstalled`].
    pub fn not_installed(detail: impl fmt::Display) -> Self {
        let detail = detail.to_string();
        Self::NotInstalled { detail }
    }

    /// [`Unavailable::Stub`].
    pub fn stub(path: impl Into<PathBuf>) -> Self {
        Self::Stub { path: path.into() }
    }

    /// [`Unavailable::TooOld`].
    pub fn too_old(found: impl fmt::Display, needed: impl fmt::Display) -> Self {
        let (found, needed) = (found.to_string(), needed.to_string());
        Self::TooOld { found, needed }
    }

    /// [`Unavailable::Hidden`].
    pub fn hidden(variable: impl Into<String>, value: impl Into<String>) -> Self {
        let (variable, value) = (variable.into(), value.into());
        Self::Hidden { variable, value }
    }

    /// [`Unavailable::Crashed`].
    pub fn crashed(detail: impl fmt::Display) -> Self {
        let detail = detail.to_string();
        Self::Crashed { detail }
    }

    /// [`Unavailable::Failed`] with the text of `cause`.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed {
            message: cause.to_string(),
        }
    }
}

/// What a [`Context`](crate::Context) reports.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DriverError {
    /// The device has too little free memory.
    #[error("the device is out of memory")]
    OutOfMemory,
    /// Any other failure, in the driver's words.
    #[error("{0}")]
    Failed(String),
}

/// A size for people to read.
pub(crate) struct Bytes(pub(crate) u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0.checked_ilog(1024) {
            None | Some(0) => write!(f, "{} bytes", self.0),
            Some(power) => {
                let scaled = self.0 as f64 / 1024f64.powi(power as i32);
                write!(f, "{scaled:.1} {}", UNITS[power as usize - 1])
            }
        }
    }
}

struct Known<'a>(DeviceKind, &'a [DeviceKind]);

impl fmt::Display for Known<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, kind) in self.1.iter().enumerate() {
            let before = if index == 0 { " (only for " } else { ", " };
            write!(f, "{before}{kind}")?;
        }
        let close = if self.1.is_empty() { "" } else { ")" };
        let name = self.0.name();
        let (stem, ordinal) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let meant = match stem.trim_end_matches('_') {
            "rocm" | "amd" => "hip",
            "nvidia" => "cuda",
            other => other,
        };
        let colon = if ordinal.is_empty() { "" } else { ":" };
        if meant == "auto" {
            write!(f, "{close}; name no device to get the best one")
        } else if meant == "gpu" {
            write!(
                f,
                "{close}; name the GPU's kind, such as cuda or hip, or name none and require a GPU"
            )
        } else if self.1.iter().any(|kind| kind.name() == meant) {
            write!(f, "{close}; did you mean {meant}{colon}{ordinal}?")
        } else {
            write!(f, "{close}; add the plugin that provides them")
        }
    }
}

struct Ordinals(DeviceKind, Option<usize>);

impl fmt::Display for Ordinals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.0;
        match self.1 {
            None => write!(f, "a kind has at most {} devices", crate::MAX_DEVICES),
            Some(0 | 1) => write!(f, "the only {kind} device is {kind}:0"),
            Some(count) => write!(f, "the {kind} devices are {kind}:0 to {kind}:{}", count - 1),
        }
    }
}
