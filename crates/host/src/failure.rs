//! Statuses and messages, across the boundary in both directions.
#![allow(unsafe_code, reason = "lends sinks to plugins, and writes to theirs")]

use std::fmt;

use opdock_abi::{OpdockSink, OpdockStatus, OpdockStr};
use opdock_dynlib::escape;

/// An error that a plugin's function returned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    status: OpdockStatus,
    message: String,
}

impl Failure {
    #[cold]
    pub(crate) fn new(status: OpdockStatus, message: impl fmt::Display) -> Self {
        Self {
            status,
            message: message.to_string(),
        }
    }

    /// The plugin's status code.
    pub fn status(&self) -> OpdockStatus {
        self.status
    }

    /// The plugin's message, as it wrote it. It may be empty.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.status == OpdockStatus::PANICKED {
            f.write_str("the plugin panicked: ")?;
        }
        if self.message.trim().is_empty() {
            return write!(f, "status {}, with no message", self.status.0);
        }
        let lines: Vec<_> = self.message.lines().map(escape).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Failure {}

/// Calls a plugin's fallible function, with a sink for its message. Success allocates nothing.
#[inline(always)]
pub(crate) fn ask(call: impl FnOnce(OpdockSink) -> OpdockStatus) -> Result<(), Failure> {
    let mut bytes = Vec::new();
    match call(sink(&mut bytes)) {
        OpdockStatus::OK => Ok(()),
        status => Err(Failure::new(status, String::from_utf8_lossy(&bytes))),
    }
}

/// A sink that appends to `bytes`, which must not move or be used until the plugin returns.
#[inline(always)]
pub(crate) fn sink(bytes: &mut Vec<u8>) -> OpdockSink {
    OpdockSink::appending_to(bytes)
}

/// Runs a function that a plugin has called, and turns its error or panic into a status.
///
/// # Safety
///
/// `error` must be the sink that the plugin passed to the current call.
#[inline(always)]
pub(crate) unsafe fn answer(
    error: OpdockSink,
    body: impl FnOnce() -> Result<(), Failure>,
) -> OpdockStatus {
    let failure = match opdock_once::catch_panic(body) {
        Ok(Ok(())) => return OpdockStatus::OK,
        Ok(Err(failure)) => failure,
        Err(message) => Failure::new(
            OpdockStatus::FAILED,
            format_args!("the host panicked: {message}"),
        ),
    };
    // SAFETY: the caller guarantees that `error` is the current call's sink.
    unsafe { error.append(&failure.message) };
    failure.status
}

/// A plugin's mistake in calling the host.
pub(crate) fn invalid(message: impl fmt::Display) -> Failure {
    Failure::new(OpdockStatus::INVALID_ARGUMENT, message)
}

/// # Safety
///
/// `text` must stay valid and unchanged for `'a`.
pub(crate) unsafe fn utf8<'a>(text: OpdockStr) -> Result<&'a str, Failure> {
    // SAFETY: the caller guarantees that the text is valid for `'a`.
    str::from_utf8(unsafe { text.as_bytes() })
        .map_err(|_| invalid("the plugin passed text that is not UTF-8"))
}
