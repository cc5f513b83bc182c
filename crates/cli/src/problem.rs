//! The one shape that every error, reason and warning has in JSON, and the codes in it.

use std::error::Error;
use std::{fmt, io};

use opdock::dynlib::{self, Warning};
use opdock::fallback::{Reason, SelectError};
use opdock::models::ModelCause;
use opdock::{AddError, ModelError, fs, graph, host, registry, tvm_ffi};
use serde_json::{Value, json};

/// A fault in the command line that clap cannot see. The process exits with 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// The code of whatever has none of its own.
const OTHER: &str = "other";

/// A stable code, and text for people. Lines of the text that start with `help: ` are its remedy.
#[derive(Debug, Clone)]
pub struct Problem {
    code: String,
    text: String,
}

impl Problem {
    pub fn new(code: &str, text: impl fmt::Display) -> Self {
        Self {
            code: code.to_owned(),
            text: text.to_string(),
        }
    }

    /// An error and its causes. The code is that of the outermost one that has a code.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let mut text = String::new();
        for cause in chain(error).map(ToString::to_string) {
            // opdock's errors already print their source.
            if !text.contains(cause.lines().next().unwrap_or_default()) {
                text.extend([if text.is_empty() { "" } else { ": " }, &cause]);
            }
        }
        Self::new(first_code(error).unwrap_or(OTHER), text)
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn to_json(&self) -> Value {
        let (mut message, mut help) = (Vec::new(), Vec::new());
        for line in self.text.lines() {
            match line.strip_prefix("help: ") {
                Some(remedy) => help.push(remedy),
                None => message.push(line),
            }
        }
        json!({
            "code": self.code,
            "message": message.join("\n"),
            "help": (!help.is_empty()).then(|| help.join("\n")),
        })
    }
}

impl From<&Reason> for Problem {
    fn from(reason: &Reason) -> Self {
        match reason.help() {
            Some(help) => Self::new(reason.code(), format_args!("{reason}\nhelp: {help}")),
            None => Self::new(reason.code(), reason),
        }
    }
}

impl From<&Warning> for Problem {
    fn from(warning: &Warning) -> Self {
        Self::new(warning.code(), warning)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Error for Problem {}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn first_code<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a str> {
    chain(error).find_map(code)
}

/// `docs/command-line.md` lists the codes that are made here.
fn code<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a str> {
    if let Some(problem) = error.downcast_ref::<Problem>() {
        Some(&problem.code)
    } else if error.is::<UsageError>() {
        Some("usage")
    } else if error.is::<SelectError>() {
        Some("no_usable_device")
    } else if let Some(error) = error.downcast_ref::<dynlib::Error>() {
        Some(error.cause().code())
    } else if let Some(error) = error.downcast_ref::<host::Error>() {
        Some(error.cause().code())
    } else if let Some(failure) = error.downcast_ref::<graph::Failure>() {
        Some(failure.kind().code())
    } else if let Some(error) = error.downcast_ref::<fs::Error>() {
        io_code(error.kind())
    } else if let Some(error) = error.downcast_ref::<io::Error>() {
        io_code(error.kind())
    } else if let Some(error) = error.downcast_ref::<AddError>() {
        match error {
            AddError::Plugin(error) => code(error),
            AddError::Folder(error) => code(error),
            AddError::Conflict(_) => Some("conflict"),
            _ => None,
        }
    } else if let Some(error) = error.downcast_ref::<registry::Error>() {
        use registry::Error::{Conflict, Kernel, Panicked, SignatureConflict, UnknownOp};
        match error {
            UnknownOp { .. } => Some("unknown_op"),
            Conflict { .. } | SignatureConflict { .. } => Some("conflict"),
            Panicked { .. } => Some("kernel_failed"),
            // A plugin that loads on first use fails here, with its own code.
            Kernel { cause, .. } => first_code(&**cause).or(Some("kernel_failed")),
            _ => None,
        }
    } else if let Some(error) = error.downcast_ref::<ModelError>() {
        match error.cause() {
            ModelCause::Read { error, .. } => code(&**error),
            ModelCause::Device(error) => code(error),
            ModelCause::Graph(error) => code(error),
            _ => None,
        }
    } else if let Some(error) = error.downcast_ref::<graph::Error>() {
        use graph::Error::{Refused, Run, UnknownBackend, UnknownFormat};
        match error {
            Refused(_) | UnknownBackend { .. } | UnknownFormat { .. } => Some("no_usable_backend"),
            Run { failure, .. } => code(failure),
            _ => None,
        }
    } else if let Some(error) = error.downcast_ref::<opdock_bindgen::Error>() {
        use opdock_bindgen::Error::{Library, Manifest, NotAPlugin, Write};
        match error {
            Library(error) => code(error),
            NotAPlugin { .. } => Some(host::Cause::NotAPlugin.code()),
            Manifest { cause, .. } => Some(host::Cause::Manifest(cause.clone()).code()),
            Write { cause, .. } => code(cause),
            _ => None,
        }
    } else if let Some(tvm_ffi::Error::Library(error)) = error.downcast_ref() {
        code(error)
    } else {
        None
    }
}

fn io_code(kind: io::ErrorKind) -> Option<&'static str> {
    match kind {
        io::ErrorKind::NotFound => Some("not_found"),
        io::ErrorKind::PermissionDenied => Some("permission_denied"),
        io::ErrorKind::TimedOut => Some("timed_out"),
        io::ErrorKind::Unsupported => Some("unsupported"),
        _ => None,
    }
}
