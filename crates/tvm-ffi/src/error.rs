use std::fmt;
use std::path::{Path, PathBuf};

use opdock_dynlib::{Cause, escape};
use opdock_schema::{ParseError, nearest};

/// The variable that names the runtime library, for hosts that read the environment.
pub(crate) const VARIABLE: &str = "OPDOCK_TVM_FFI_LIBRARY";

/// Why a library could not be read or loaded, or an op declared. It prints its
/// [message](Self::message) and then its [help](Self::help).
#[derive(Clone)]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "each variant's documentation covers its fields"
)]
pub enum Error {
    /// The library, or one that it needs, cannot be read or loaded.
    Library(opdock_dynlib::Error),
    /// A declaration's signature does not parse.
    Signature(ParseError),
    /// The library exports no TVM FFI function.
    #[non_exhaustive]
    NoFunctions { path: PathBuf },
    /// A declaration names a function that the library lacks.
    #[non_exhaustive]
    UnknownFunction {
        path: PathBuf,
        function: String,
        available: Vec<String>,
    },
    /// The function's arguments, as the declaration maps them, do not fit the signature.
    #[non_exhaustive]
    Declaration { op: String, problem: String },
    /// TVM FFI's runtime library was not found. `environment` says whether the search used variables.
    #[non_exhaustive]
    NoRuntime {
        cause: opdock_dynlib::Error,
        environment: bool,
    },
    /// The runtime library's version is not 0.1.
    #[non_exhaustive]
    RuntimeVersion {
        path: PathBuf,
        major: u32,
        minor: u32,
    },
    /// The process has already loaded another file as the runtime library.
    #[non_exhaustive]
    SecondRuntime { asked: PathBuf, loaded: PathBuf },
    /// The library needs `symbol` from TVM's own runtime library, which was not found.
    #[non_exhaustive]
    NoTvmRuntime {
        path: PathBuf,
        symbol: String,
        cause: opdock_dynlib::Error,
    },
    /// The library needs `symbol`, which the installed TVM runtime lacks.
    #[non_exhaustive]
    Unprovided { path: PathBuf, symbol: String },
    /// The runtime raised an error while it set the library up.
    #[non_exhaustive]
    Init { path: PathBuf, cause: Raised },
    /// Loading the runtime library needs itself, panicked, or was cut off by a fork.
    Interrupted(String),
}

impl Error {
    /// What failed and why, without the remedy.
    pub fn message(&self) -> String {
        match self {
            Self::Library(error) => error.summary(),
            Self::Signature(error) => format!("cannot parse the signature: {error}"),
            Self::NoFunctions { path } => format!("{} exports no TVM FFI function", shown(path)),
            Self::UnknownFunction { path, function, .. } => {
                format!(
                    "{} has no TVM FFI function {}",
                    shown(path),
                    escape(function)
                )
            }
            Self::Declaration { op, problem } => format!("cannot declare {op}: {problem}"),
            Self::NoRuntime { cause, .. } => {
                format!(
                    "TVM FFI's runtime library is not installed{}",
                    searched(cause)
                )
            }
            Self::RuntimeVersion { path, major, minor } => format!(
                "{} is TVM FFI {major}.{minor}, whose ABI may differ from that of 0.1",
                shown(path)
            ),
            Self::SecondRuntime { asked, loaded } => format!(
                "cannot use {} as TVM FFI's runtime library: this process already uses {}, and can have only one",
                shown(asked),
                shown(loaded)
            ),
            Self::NoTvmRuntime {
                path,
                symbol,
                cause,
            } => format!(
                "{} needs {symbol} from TVM's own runtime library, which is not installed{}",
                shown(path),
                searched(cause)
            ),
            Self::Unprovided { path, symbol } => format!(
                "{} needs {symbol}, which the installed TVM runtime does not provide",
                shown(path)
            ),
            Self::Init { path, cause } => format!("cannot initialise {}: {cause}", shown(path)),
            Self::Interrupted(reason) => format!("cannot load TVM FFI's runtime library: {reason}"),
        }
    }

    /// What to do about it, on one line, if there is anything to say.
    pub fn help(&self) -> Option<String> {
        Some(match self {
            Self::Library(error) => error.help(),
            Self::NoFunctions { .. } => "each is a symbol named __tvm_ffi_NAME, as TVM_FFI_DLL_EXPORT_TYPED_FUNC makes".into(),
            Self::UnknownFunction { function, available, .. } => suggest(function, available),
            Self::NoRuntime { environment, .. } if *environment => format!(
                "install apache-tvm-ffi in the active Python environment, or set {VARIABLE} to the library's path"
            ),
            Self::NoRuntime { .. } => "put the library from apache-tvm-ffi on the system's library path, or name it with `AddOptions::library` or `Options::runtime`".into(),
            Self::RuntimeVersion { .. } => "use a version 0.1 of apache-tvm-ffi, or a newer opdock".into(),
            Self::NoTvmRuntime { .. } => "install apache-tvm beside apache-tvm-ffi, or put its runtime library in the same folder".into(),
            Self::Unprovided { .. } => "use the version of TVM that compiled the library".into(),
            _ => return None,
        })
    }
}

impl From<opdock_dynlib::Error> for Error {
    fn from(error: opdock_dynlib::Error) -> Self {
        Self::Library(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.help()) {
            // The loader's error prints more than its summary.
            (Self::Library(error), _) => error.fmt(f),
            (_, Some(help)) => write!(f, "{}\nhelp: {help}", self.message()),
            (_, None) => f.write_str(&self.message()),
        }
    }
}

impl std::error::Error for Error {}

/// The same as `Display`, because a `main` that returns an error prints this.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn shown(path: &Path) -> String {
    escape(&path.to_string_lossy()).into_owned()
}

/// Where a search looked and what it saw there, as lines that follow a message.
fn searched(error: &opdock_dynlib::Error) -> String {
    let lines = match error.cause() {
        Cause::NotInstalled { .. } => error.details(),
        _ => vec![error.summary()],
    };
    lines.iter().map(|line| format!("\n  {line}")).collect()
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
