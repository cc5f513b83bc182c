use std::fmt::{self, Write};

use opdock_schema::{ParseError, Signature};
use opdock_tensor::{BoxError, DeviceId, DeviceKind};

/// Why a registration, a lookup or a call failed. Printing it includes the cause.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error(transparent)]
    Signature(#[from] ParseError),

    #[error(
        "{newcomer} provides {op} for {device}, but {owner} already does\n\
         help: remove one of them, or ask for the new one to override"
    )]
    #[non_exhaustive]
    Conflict {
        op: String,
        device: DeviceKind,
        owner: String,
        newcomer: String,
    },

    #[error(
        "{newcomer} and {owner} disagree about {}\n  {owner}: {existing}\n  {newcomer}: {offered}\n\
         help: kernels of one op have the same arguments, shapes and defaults; a later version may add optional ones at the end",
        existing.name()
    )]
    #[non_exhaustive]
    SignatureConflict {
        owner: String,
        existing: Box<Signature>,
        newcomer: String,
        offered: Box<Signature>,
    },

    #[error("unknown op {name}{}", unknown_op_hints(near, skipped))]
    #[non_exhaustive]
    UnknownOp {
        name: String,
        near: Vec<String>,
        skipped: Vec<Skipped>,
    },

    #[error(
        "{op} has no kernel for {device}; it has kernels for {}",
        join(available)
    )]
    #[non_exhaustive]
    NoKernel {
        op: String,
        device: DeviceKind,
        available: Vec<DeviceKind>,
    },

    /// The call does not fit the signature. `argument` is empty when no single one is at fault.
    #[error("cannot call {op}: {message}")]
    #[non_exhaustive]
    Argument {
        op: String,
        argument: String,
        mismatch: Mismatch,
        message: String,
    },

    #[error("cannot run {op} on {device}: {cause}")]
    #[non_exhaustive]
    Device {
        op: String,
        device: DeviceId,
        cause: BoxError,
    },

    #[error("cannot allocate {output}, an output of {op}: {cause}")]
    #[non_exhaustive]
    Allocation {
        op: String,
        output: String,
        cause: BoxError,
    },

    /// The kernel returned an error, or could not be loaded.
    #[error("{op} failed: {cause}")]
    #[non_exhaustive]
    Kernel {
        op: String,
        owner: String,
        cause: BoxError,
    },

    #[error("{op}, from {owner}, panicked: {message}")]
    #[non_exhaustive]
    Panicked {
        op: String,
        owner: String,
        message: String,
    },
}

/// As `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The way in which a call does not fit its signature.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mismatch {
    /// There are too many arguments, or one is given twice.
    Count,
    /// A required input or attribute is absent.
    Missing,
    /// The op has no attribute of this name.
    UnknownAttr,
    /// An element type or an attribute's type is wrong.
    Type,
    /// A rank or a size is wrong.
    Shape,
    /// A tensor or the stream is on another device than the call.
    Device,
    /// A tensor is not in row-major order without gaps.
    NotContiguous,
    /// A tensor's data is not aligned for its element type.
    Misaligned,
    /// The op writes an argument that was not given as writable.
    ReadOnly,
    /// An argument that the op writes shares memory with another.
    Overlap,
    /// A constraint after `where` does not hold, or the kernel's own check refuses the call.
    Constraint,
}

/// A source of ops that could not be registered, and may be why an op is unknown.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// What was skipped, such as a file.
    pub source: String,
    /// Why.
    pub reason: String,
}

fn unknown_op_hints(near: &[String], skipped: &[Skipped]) -> String {
    const SHOWN: usize = 8;
    let mut text = String::new();
    for Skipped { source, reason } in skipped.iter().take(SHOWN) {
        let _ = write!(
            text,
            "\n  it may be in {source}, which was skipped: {}",
            reason.replace('\n', "\n  ")
        );
    }
    if skipped.len() > SHOWN {
        let _ = write!(text, "\n  {} more were skipped", skipped.len() - SHOWN);
    }
    if !near.is_empty() {
        let _ = write!(text, "\nhelp: did you mean {}?", near.join(" or "));
    }
    text
}

pub(crate) fn join<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

/// An [`Error::Argument`] that does not know its op yet.
pub(crate) struct Refusal(Box<(String, Mismatch, String)>);

impl Refusal {
    #[cold]
    pub(crate) fn new(mismatch: Mismatch, argument: &str, message: String) -> Self {
        Self(Box::new((argument.to_owned(), mismatch, message)))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn boxed(self, signature: &Signature) -> Box<Error> {
        Box::new(self.of(signature))
    }

    #[cold]
    pub(crate) fn of(self, signature: &Signature) -> Error {
        let (argument, mismatch, message) = *self.0;
        Error::Argument {
            op: signature.name().to_owned(),
            argument,
            mismatch,
            message,
        }
    }
}

/// Returns a [`Refusal`] with a formatted message.
macro_rules! refuse {
    ($mismatch:ident, $argument:expr, $($message:tt)+) => {
        return Err($crate::error::Refusal::new($crate::Mismatch::$mismatch, $argument, format!($($message)+)))
    };
}
pub(crate) use refuse;
