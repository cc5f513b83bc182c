//! Errors, and their way across the boundary in both directions.
#![allow(unsafe_code, reason = "writes to the caller's sink, and lends our own")]

use std::fmt;

use opdock_abi::OpdockSink;
pub use opdock_abi::OpdockStatus as Status;
use opdock_tensor::BoxError;

/// The result of a plugin's function.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A message for the host, and a [`Status`] that classifies it.
///
/// `?` makes one from any error or string, with the status `FAILED`.
#[derive(Debug, Clone)]
pub struct Error(Box<(Status, String)>);

impl Error {
    /// An error with a status of your choice. `OK` becomes `FAILED`.
    #[cold]
    pub fn new(status: Status, message: impl fmt::Display) -> Self {
        let status = if status == Status::OK {
            Status::FAILED
        } else {
            status
        };
        Self(Box::new((status, message.to_string())))
    }

    /// The status.
    pub fn status(&self) -> Status {
        self.0.0
    }

    /// The message.
    pub fn message(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl<E: Into<BoxError>> From<E> for Error {
    #[cold]
    fn from(error: E) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        // Only text crosses the boundary, so the causes must be in it.
        for cause in std::iter::successors(error.source(), |cause| cause.source()).take(16) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(Status::FAILED, message)
    }
}

/// What a plugin author's function may return.
#[diagnostic::on_unimplemented(
    message = "this function must return nothing or a `Result<(), E>`, not `{Self}`",
    note = "an op writes its outputs to parameters such as `y: &mut [f32]`"
)]
pub trait Outcome {
    /// As the SDK's result.
    fn finish(self) -> Result<()>;
}

impl Outcome for () {
    #[inline(always)]
    fn finish(self) -> Result<()> {
        Ok(())
    }
}

impl<E: Into<Error>> Outcome for Result<(), E> {
    #[inline(always)]
    fn finish(self) -> Result<()> {
        self.map_err(Into::into)
    }
}

/// The body of every function that the host calls: nothing unwinds out of it.
///
/// # Safety
///
/// `sink` is the one that the host passed to the current function, or discards.
#[inline(always)]
pub(crate) unsafe fn guard(sink: OpdockSink, body: impl FnOnce() -> Result<()>) -> Status {
    let error = match opdock_once::catch_panic(body) {
        Ok(Ok(())) => return Status::OK,
        Ok(Err(error)) => error,
        Err(message) => Error::new(Status::PANICKED, message),
    };
    // SAFETY: the caller's promise.
    unsafe { report(sink, error) }
}

#[cold]
unsafe fn report(sink: OpdockSink, error: Error) -> Status {
    // SAFETY: `guard`'s caller vouches for the sink.
    unsafe { sink.append(error.message()) };
    error.status()
}

/// Calls a fallible function of the host, with a sink for its message.
#[inline]
pub(crate) fn ask_host(call: impl FnOnce(OpdockSink) -> Status) -> Result<()> {
    let mut bytes = Vec::new();
    match call(OpdockSink::appending_to(&mut bytes)) {
        Status::OK => Ok(()),
        status => Err(Error::new(status, String::from_utf8_lossy(&bytes))),
    }
}

/// Lends `call` a sink, and returns what was written to it.
pub(crate) fn collect<R>(call: impl FnOnce(OpdockSink) -> R) -> (R, String) {
    let mut bytes = Vec::new();
    let result = call(OpdockSink::appending_to(&mut bytes));
    (result, String::from_utf8_lossy(&bytes).into_owned())
}

/// One of the host's functions, which a host of another make may lack.
pub(crate) fn offered<F>(function: Option<F>, name: &str) -> Result<F> {
    function.ok_or_else(|| {
        Error::new(
            Status::UNSUPPORTED,
            format_args!("the host has no `{name}`"),
        )
    })
}
