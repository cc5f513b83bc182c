use std::fmt;
use std::path::{Path, PathBuf};

use opdock_dynlib::escape;
use opdock_schema::{ParseError, nearest};

/// Why a library could not be read or loaded, or an op declared. Printing it includes the cause.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    /// The library, or one that it needs, cannot be read or loaded.
    #[error(transparent)]
    Library(#[from] opdock_dynlib::Error),

    #[error("cannot parse the signature: {0}")]
    Signature(ParseError),

    #[error(
        "{} exports no TVM FFI function\n\
         help: each is a symbol named __tvm_ffi_NAME, as TVM_FFI_DLL_EXPORT_TYPED_FUNC makes",
        shown(path)
    )]
    #[non_exhaustive]
    NoFunctions { path: PathBuf },

    #[error(
        "{} has no TVM FFI function {}\nhelp: {}",
        shown(path),
        escape(function),
        suggest(function, available)
    )]
    #[non_exhaustive]
    UnknownFunction {
        path: PathBuf,
        function: String,
        available: Vec<String>,
    },

    /// The function's arguments, as the declaration maps them, do not fit the signature.
    #[error("cannot declare {op}: {problem}")]
    #[non_exhaustive]
    Declaration { op: String, problem: String },

    #[error(
        "TVM FFI's runtime library is not installed\n  {}\n\
         help: install apache-tvm-ffi in the active Python environment, or set \
         OPDOCK_TVM_FFI_LIBRARY to the library's path{}",
        searched(cause),
        if *environment { "" } else { "; this program must also opt in to reading the environment" }
    )]
    #[non_exhaustive]
    NoRuntime {
        cause: opdock_dynlib::Error,
        environment: bool,
    },

    #[error(
        "{} is TVM FFI {major}.{minor}, whose ABI may differ from that of 0.1\n\
         help: use a version 0.1 of apache-tvm-ffi, or a newer opdock",
        shown(path)
    )]
    #[non_exhaustive]
    RuntimeVersion {
        path: PathBuf,
        major: u32,
        minor: u32,
    },

    #[error(
        "cannot use {} as TVM FFI's runtime library: this process already uses {}, and can have only one",
        shown(asked),
        shown(loaded)
    )]
    #[non_exhaustive]
    SecondRuntime { asked: PathBuf, loaded: PathBuf },

    #[error(
        "{} needs {symbol} from TVM's own runtime library, which is not installed\n  {}\n\
         help: install apache-tvm beside apache-tvm-ffi, or put its runtime library in the same folder",
        shown(path),
        searched(cause)
    )]
    #[non_exhaustive]
    NoTvmRuntime {
        path: PathBuf,
        symbol: String,
        cause: opdock_dynlib::Error,
    },

    #[error(
        "{} needs {symbol}, which the installed TVM runtime does not provide\n\
         help: use the version of TVM that compiled the library",
        shown(path)
    )]
    #[non_exhaustive]
    Unprovided { path: PathBuf, symbol: String },

    /// The runtime raised an error while it set the library up.
    #[error("cannot initialise {}: {cause}", shown(path))]
    #[non_exhaustive]
    Init { path: PathBuf, cause: Raised },

    /// Loading the runtime library needs itself, panicked, or was cut off by a fork.
    #[error("cannot load TVM FFI's runtime library: {0}")]
    Interrupted(String),
}

/// The same as `Display`, because a `main` that returns an error prints this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn shown(path: &Path) -> String {
    escape(&path.to_string_lossy()).into_owned()
}

/// The lines of a failed search that say where it looked.
fn searched(cause: &opdock_dynlib::Error) -> String {
    let text = cause.to_string();
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !line.starts_with("help: "))
        .collect();
    lines.join("\n  ")
}

fn suggest(function: &str, available: &[String]) -> String {
    const SHOWN: usize = 20;
    if let Some(near) = nearest(function, available.iter().map(String::as_str)).first() {
        return format!("did you mean {}?", escape(near));
    }
    let names: Vec<_> = available
        .iter()
        .take(SHOWN)
        .map(|name| escape(name))
        .collect();
    match available.len().saturating_sub(SHOWN) {
        0 => format!("it has {}", names.join(", ")),
        more => format!("it has {} and {more} more", names.join(", ")),
    }
}

/// An error that a TVM FFI function raised. It is the cause of a failed call, and prints as
/// `ValueError: x must be positive`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Raised {
    pub(crate) kind: String,
    pub(crate) message: String,
    pub(crate) backtrace: String,
}

impl Raised {
    /// Its class, such as `ValueError`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Its text, unescaped.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The frames that the runtime recorded, if any.
    pub fn backtrace(&self) -> &str {
        &self.backtrace
    }
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.message.lines().map(escape).collect();
        write!(f, "{}: {}", escape(&self.kind), lines.join("\n"))
    }
}

impl std::error::Error for Raised {}
