//! Any error, reason or warning as data: a code, a message and remedies.

use std::error::Error;
use std::{fmt, io};

use opdock_dynlib::Warning;
use opdock_fallback::{Reason, SelectError};
use {opdock_graph as graph, opdock_registry as registry};

use crate::{AddError, ModelError};

/// What went wrong, in the form that reports and JSON use.
///
/// It prints as its message, and then a line for each remedy that starts with `help: `. With the
/// `serde` feature it serialises as `code`, `message` and `help`, which is one string or null.
#[derive(Clone, PartialEq, Eq)]
pub struct Problem {
    code: String,
    message: String,
    help: Vec<String>,
}

impl Problem {
    /// The code of a problem that has none of its own.
    pub const OTHER: &str = "other";

    /// A problem with no remedy yet.
    pub fn new(code: &str, message: impl fmt::Display) -> Self {
        Self {
            code: code.to_owned(),
            message: message.to_string(),
            help: Vec::new(),
        }
    }

    /// Replaces the code.
    #[must_use]
    pub fn with_code(mut self, code: &str) -> Self {
        code.clone_into(&mut self.code);
        self
    }

    /// Adds a remedy, which is one line.
    #[must_use]
    pub fn with_help(mut self, help: impl fmt::Display) -> Self {
        self.help.push(help.to_string());
        self
    }

    /// Describes any error and its sources. The code is that of the outermost one that has a code.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        if let Some(problem) = error.downcast_ref::<Self>() {
            return problem.clone();
        } else if let Some(reason) = error.downcast_ref::<Reason>() {
            return Self::new(reason.code(), reason).with_any_help(reason.help());
        } else if let Some(error) = error.downcast_ref::<AddError>() {
            return error.problem();
        } else if let Some(error) = error.downcast_ref::<ModelError>() {
            return error.problem();
        }
        let source = error.source().map(Self::of);
        let code = code(error).or(source.as_ref().map(Self::code));
        let mut problem = Self::from_text(code.unwrap_or(Self::OTHER), &error.to_string());
        let prints_its_source = error.is::<opdock_fs::Error>()
            || error.is::<io::Error>()
            || error.is::<crate::devices::CpuFallbackError>();
        if let Some(source) = source.filter(|_| !prints_its_source) {
            problem.message.extend([": ", &source.message]);
            problem.help.extend(source.help);
        }
        problem
    }

    /// A stable key to branch on, such as `not_found`. Later versions may add codes.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// What happened and why, for people. It may have several lines, and its wording may change.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it, for people.
    pub fn help(&self) -> &[String] {
        &self.help
    }

    pub(crate) fn with_any_help(self, help: Option<impl fmt::Display>) -> Self {
        help.into_iter().fold(self, Self::with_help)
    }

    /// Makes the message the explanation of `heading`, such as "cannot load m.onnx".
    pub(crate) fn under(mut self, heading: impl fmt::Display) -> Self {
        self.message = format!("{heading}\n{}", Indented(2, &self.message));
        self
    }

    /// Takes in an error that gives its remedies only as lines of its text. A plugin's error is
    /// one, because the plugin ABI carries a status and a single string.
    fn from_text(code: &str, text: &str) -> Self {
        let (mut message, mut help) = (Vec::new(), Vec::new());
        for line in text.lines() {
            match line.strip_prefix("help: ") {
                Some(remedy) => help.push(remedy.to_owned()),
                None => message.push(line),
            }
        }
        Self {
            help,
            ..Self::new(code, message.join("\n"))
        }
    }
}

impl From<&Warning> for Problem {
    fn from(warning: &Warning) -> Self {
        Self::from_text(warning.code(), &warning.to_string())
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        (self.help.iter()).try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for Problem {}

#[cfg(feature = "serde")]
impl serde::Serialize for Problem {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let help = (!self.help.is_empty()).then(|| self.help.join("\n"));
        let mut fields = serializer.serialize_struct("Problem", 3)?;
        fields.serialize_field("code", &self.code)?;
        fields.serialize_field("message", &self.message)?;
        fields.serialize_field("help", &help)?;
        fields.end()
    }
}

/// Prints a value with a margin of this many spaces.
pub(crate) struct Indented<T>(pub(crate) usize, pub(crate) T);

impl<T: fmt::Display> fmt::Display for Indented<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, line) in self.1.to_string().lines().enumerate() {
            let newline = if index == 0 { "" } else { "\n" };
            write!(f, "{newline}{:1$}{line}", "", self.0)?;
        }
        Ok(())
    }
}

/// The code of an error from a lower layer. `docs/command-line.md` lists those that are made here.
fn code(error: &(dyn Error + 'static)) -> Option<&'static str> {
    if error.is::<SelectError>() {
        Some("no_usable_device")
    } else if let Some(error) = error.downcast_ref::<opdock_dynlib::Error>() {
        Some(error.cause().code())
    } else if let Some(error) = error.downcast_ref::<opdock_host::Error>() {
        Some(error.cause().code())
    } else if let Some(failure) = error.downcast_ref::<graph::Failure>() {
        Some(failure.kind().code())
    } else if let Some(error) = error.downcast_ref::<opdock_fs::Error>() {
        io_code(error.kind())
    } else if let Some(error) = error.downcast_ref::<io::Error>() {
        io_code(error.kind())
    } else if let Some(error) = error.downcast_ref::<registry::Error>() {
        use registry::Error::{Conflict, Kernel, Panicked, SignatureConflict, UnknownOp};
        match error {
            UnknownOp { .. } => Some("unknown_op"),
            Conflict { .. } | SignatureConflict { .. } => Some("conflict"),
            Panicked { .. } => Some("kernel_failed"),
            // A plugin that loads on first use fails here, and keeps the code of that failure.
            Kernel { cause, .. } => {
                let mut causes =
                    std::iter::successors(Some(&**cause as &dyn Error), |&cause| cause.source());
                causes.find_map(code).or(Some("kernel_failed"))
            }
            _ => None,
        }
    } else {
        use graph::Error::{Refused, Run, UnknownBackend, UnknownFormat};
        match error.downcast_ref()? {
            Refused(_) | UnknownBackend { .. } | UnknownFormat { .. } => Some("no_usable_backend"),
            Run { failure, .. } => code(failure),
            _ => None,
        }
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
