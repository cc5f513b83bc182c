use std::sync::Arc;
use std::{fmt, io};

use opdock_abi::{OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR};
use opdock_dynlib::escape;
use opdock_schema::ManifestError;

use crate::{Failure, Origin};

/// Why a plugin could not be read or loaded. Printing it gives the cause and a remedy.
#[derive(Clone)]
pub struct Error(Arc<(Origin, Cause)>);

/// What is wrong with a plugin.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Cause {
    /// The file is missing, or is no library that this process can load.
    #[error(transparent)]
    Library(opdock_dynlib::Error),

    #[error(
        "it is a shared library, but not an opdock plugin: it has no manifest section\n\
         help: declare one with `plugin!` in Rust or OPDOCK_MANIFEST in C, or keep other libraries \
         out of the plugin folder"
    )]
    NotAPlugin,

    #[error("{}", escape(&.0.to_string()))]
    Manifest(ManifestError),

    #[error(
        "it needs plugin ABI {major}.{minor}, but this host has ABI {OPDOCK_ABI_MAJOR}.{OPDOCK_ABI_MINOR}\n\
         help: {}use a build of the plugin made for this host",
        if (*major, *minor) > (OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR) { "upgrade the host, or " } else { "" }
    )]
    #[non_exhaustive]
    Abi { major: u32, minor: u32 },

    #[error(
        "it is built for a CPU with {}, which this one lacks\nhelp: use a build for {}",
        missing.join(" and "), opdock_dynlib::cpu::level()
    )]
    #[non_exhaustive]
    Cpu { missing: Vec<String> },

    #[error(
        "its manifest asks for the CPU feature {name}, which this host does not know\n\
         help: correct the manifest's `cpu` line (names are such as avx2, neon or x86-64-v3), or upgrade the host"
    )]
    #[non_exhaustive]
    UnknownCpuFeature { name: String },

    /// The cause is the old version's.
    #[error(
        "the file has changed, but this process keeps the version that it loaded first, which fails: {}\n\
         help: restart this program",
        .0.to_string().lines().next().unwrap_or_default()
    )]
    Stale(Box<Cause>),

    #[error(
        "it has a manifest, but does not export {symbol}\n\
         help: the name in OPDOCK_ENTRY must be the manifest's, with _ for each -"
    )]
    #[non_exhaustive]
    NoEntry { symbol: String },

    #[error(
        "the loaded library's manifest is not the one that was read from the file\n\
         help: if the file was replaced, restart this program or add it again with overriding; if not, point the descriptor's \
         `manifest` at the text in OPDOCK_MANIFEST"
    )]
    ManifestChanged,

    #[error(
        "its tables are invalid: {}\nhelp: this is a bug in the plugin",
        escape(problem)
    )]
    #[non_exhaustive]
    Tables { problem: String },

    #[error(
        "its option `library` names code to run, which only an `unsafe` call can trust\n\
         help: set it with `Builder::library` or `AddOptions::library`"
    )]
    UntrustedLibrary,

    #[error("its init failed: {0}")]
    Init(Failure),

    /// Every build failed. The error's origin is the first that was tried.
    #[error("no build of this plugin works here{}", list(.0))]
    Builds(Vec<Error>),

    /// Its load needs itself, panicked in the host, or was cut off by a fork.
    #[error("{0}")]
    Interrupted(String),
}

impl Cause {
    /// A stable key for logs and JSON, such as `init_failed`. A fault in the library itself has
    /// [that cause's](opdock_dynlib::Cause::code).
    pub fn code(&self) -> &'static str {
        match self {
            Self::Library(error) => error.cause().code(),
            Self::NotAPlugin => "not_a_plugin",
            Self::Manifest(_) => "invalid_manifest",
            Self::Abi { .. } => "wrong_abi",
            Self::Cpu { .. } => "missing_cpu_feature",
            Self::UnknownCpuFeature { .. } => "unknown_cpu_feature",
            Self::Stale(_) => "stale",
            Self::NoEntry { .. } => "no_entry",
            Self::ManifestChanged => "manifest_changed",
            Self::Tables { .. } => "invalid_tables",
            Self::UntrustedLibrary => "untrusted_library",
            Self::Init(_) => "init_failed",
            Self::Builds(_) => "no_usable_build",
            Self::Interrupted(_) => "interrupted",
        }
    }
}

fn list(errors: &[Error]) -> String {
    errors
        .iter()
        .map(|error| format!("\n{}", error.to_string().replace('\n', "\n  ")))
        .collect()
}

impl Error {
    pub(crate) fn new(origin: &Origin, cause: Cause) -> Self {
        Self(Arc::new((origin.clone(), cause)))
    }

    /// The plugin.
    pub fn origin(&self) -> &Origin {
        &self.0.0
    }

    /// What is wrong with it.
    pub fn cause(&self) -> &Cause {
        &self.0.1
    }

    /// The kind of I/O error behind this one, such as `NotFound` for a missing file.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self.cause() {
            Cause::Library(error) => error.io_kind(),
            _ => None,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Cause::Library(error) = self.cause() {
            return error.fmt(f);
        }
        write!(f, "cannot load {}", self.origin())?;
        self.cause().to_string().lines().try_for_each(|line| {
            write!(
                f,
                "\n{}{line}",
                if line.starts_with("help: ") { "" } else { "  " }
            )
        })
    }
}

/// As `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
