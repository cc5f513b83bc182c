//! Why a library gives no ops.

use std::fmt;
use std::path::{Path, PathBuf};

use opdock_dynlib::{TrialError, escape};

/// Why a library could not be read or loaded.
#[derive(Clone)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields repeat from variant to variant")]
pub enum Error {
    /// The file or one of its dependencies is unusable.
    Library(opdock_dynlib::Error),
    /// It imports nothing from PyTorch.
    #[non_exhaustive]
    NotForPyTorch { path: PathBuf },
    /// It imports `symbol`, which is of PyTorch's C++ ABI.
    #[non_exhaustive]
    UnstableAbi { path: PathBuf, symbol: String },
    /// There is no shim for this platform.
    #[non_exhaustive]
    Unsupported { path: PathBuf },
    /// A real PyTorch is loaded in this process.
    #[non_exhaustive]
    PyTorchIsLoaded { path: PathBuf },
    /// It did not pass its trial.
    #[non_exhaustive]
    Trial { path: PathBuf, cause: TrialError },
    /// The system refused the library or a stand-in, or what the library registered is unusable.
    #[non_exhaustive]
    Refused { path: PathBuf, reason: String },
    /// An attached signature is for no op of the library, or does not fit the op's schema.
    #[non_exhaustive]
    Signature {
        path: PathBuf,
        op: String,
        reason: String,
    },
}

impl Error {
    fn parts(&self) -> Result<(&Path, String, Option<&'static str>), &opdock_dynlib::Error> {
        let (path, reason, help) = match self {
            Self::Library(error) => return Err(error),
            Self::NotForPyTorch { path } => (path, "it imports nothing from PyTorch".into(), None),
            Self::UnstableAbi { path, symbol } => (
                path,
                format!(
                    "it is built on PyTorch's unstable C++ ABI, which only the PyTorch that it was built with provides\n\
                     it imports {symbol}"
                ),
                Some("use a build on the stable ABI (torch/csrc/stable), such as torchvision's from 0.29"),
            ),
            Self::Unsupported { path } => (
                path,
                "PyTorch ops run only on Linux with glibc, on x86-64 or AArch64".into(),
                None,
            ),
            Self::PyTorchIsLoaded { path } => (
                path,
                "a real PyTorch is loaded in this process, and the library's ops would be registered with it".into(),
                Some("call them through that PyTorch, or load the library in a process without it"),
            ),
            Self::Trial { path, cause } => {
                let lines: Vec<_> = cause.output().lines().collect();
                let last = &lines[lines.len().saturating_sub(12)..];
                let output = last.iter().map(|line| format!("\n| {line}"));
                (path, cause.summary() + &output.collect::<String>(), None)
            }
            Self::Refused { path, reason } => (path, reason.clone(), None),
            Self::Signature { path, op, reason } => {
                (path, format!("the signature for {op} does not fit: {reason}"), None)
            }
        };
        Ok((path, reason, help))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, reason, help) = match self.parts() {
            Ok(parts) => parts,
            Err(error) => return error.fmt(f),
        };
        write!(f, "cannot load {}", escape(&path.to_string_lossy()))?;
        (reason.lines()).try_for_each(|line| write!(f, "\n  {}", escape(line)))?;
        help.map_or(Ok(()), |help| write!(f, "\nhelp: {help}"))
    }
}

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<opdock_dynlib::Error> for Error {
    fn from(error: opdock_dynlib::Error) -> Self {
        Self::Library(error)
    }
}
