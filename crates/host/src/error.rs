//! Why a plugin cannot be used, and what to do about it.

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

    #[error("it is a shared library, but not an opdock plugin: it has no manifest section")]
    NotAPlugin,

    #[error("{}", escape(&.0.to_string()))]
    Manifest(ManifestError),

    #[error(
        "it needs plugin ABI {major}.{minor}, but this host has ABI {OPDOCK_ABI_MAJOR}.{OPDOCK_ABI_MINOR}"
    )]
    #[non_exhaustive]
    Abi { major: u32, minor: u32 },

    #[error("it is built for a CPU with {}, which this one lacks", missing.join(" and "))]
    #[non_exhaustive]
    Cpu { missing: Vec<String> },

    #[error("its manifest asks for the CPU feature {name}, which this host does not know")]
    #[non_exhaustive]
    UnknownCpuFeature { name: String },

    /// The inner cause says why the old version will not do.
    #[error("the file has changed, but this process keeps the version that it loaded first: {0}")]
    Stale(Box<Cause>),

    /// It occurs only inside [`Stale`](Self::Stale), when a changed file is read again.
    #[error("the new code would not run")]
    Rebuilt,

    #[error("it has a manifest, but does not export {symbol}")]
    #[non_exhaustive]
    NoEntry { symbol: String },

    #[error("the loaded library's manifest is not the one that was read from the file")]
    ManifestChanged,

    #[error("its tables are invalid: {}", escape(problem))]
    #[non_exhaustive]
    Tables { problem: String },

    #[error("its option `library` names code to run, which only an `unsafe` call can trust")]
    UntrustedLibrary,

    #[error("its init failed: {0}")]
    Init(Failure),

    /// Every build failed. The error's origin is the first that was tried.
    #[error("no build of this plugin works here")]
    Builds(Vec<Error>),

    /// Its load needs itself, panicked in the host, or was cut off by a fork.
    #[error("{0}")]
    Interrupted(String),

    /// Another build was loaded for that reason. With no other, a plugin loads whatever the GPU.
    #[error("it is built for {}, but the GPU is {gpu}", built.join(", "))]
    #[non_exhaustive]
    Gpu { built: Vec<String>, gpu: String },

    #[error(
        "it is a plugin, but its section headers were stripped, so its manifest cannot be found"
    )]
    SectionsStripped,
}

impl Cause {
    /// A stable key for logs and JSON, such as `init_failed`. A fault in the library itself has
    /// [that cause's](opdock_dynlib::Cause::code).
    pub fn code(&self) -> &'static str {
        match self {
            Self::Library(error) => error.cause().code(),
            Self::NotAPlugin => "not_a_plugin",
            Self::SectionsStripped => "sections_stripped",
            Self::Manifest(_) => "invalid_manifest",
            Self::Abi { .. } => "wrong_abi",
            Self::Cpu { .. } => "missing_cpu_feature",
            Self::UnknownCpuFeature { .. } => "unknown_cpu_feature",
            Self::Gpu { .. } => "wrong_gpu",
            Self::Stale(_) | Self::Rebuilt => "stale",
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

    /// What failed and why. It is one line, unless a plugin's own message has more.
    pub fn summary(&self) -> String {
        format!("cannot load {}: {}", self.origin(), self.reason())
    }

    /// Why it failed, without the plugin's name and without the remedy.
    pub fn reason(&self) -> String {
        match self.cause() {
            Cause::Library(error) => error.reason(),
            cause => cause.to_string(),
        }
    }

    /// Further lines about the cause, such as why each build failed.
    pub fn details(&self) -> Vec<String> {
        let of_build = |build: &Self| {
            let details = build.details().into_iter().map(|line| format!("  {line}"));
            std::iter::once(build.summary()).chain(details)
        };
        match self.cause() {
            Cause::Library(error) => error.details(),
            Cause::Builds(builds) => builds.iter().flat_map(of_build).collect(),
            _ => Vec::new(),
        }
    }

    /// What to do about it, on one line, if the host knows.
    pub fn help(&self) -> Option<String> {
        let help = match self.cause() {
            Cause::Library(error) => &error.help(),
            Cause::SectionsStripped => {
                "use a build that `strip` made smaller, and not `sstrip` or `strip --strip-section-headers`"
            }
            Cause::NotAPlugin => {
                "declare one with `plugin!` in Rust or OPDOCK_MANIFEST in C, or keep other libraries out of the plugin folder"
            }
            Cause::Abi { major, minor }
                if (*major, *minor) > (OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR) =>
            {
                "upgrade the host, or use a build of the plugin made for this host"
            }
            Cause::Abi { .. } => "use a build of the plugin made for this host",
            Cause::Cpu { .. } => &format!("use a build for {}", opdock_dynlib::cpu::level()),
            Cause::UnknownCpuFeature { .. } => {
                "correct the manifest's `cpu` line (names are such as avx2, neon or x86-64-v3), or upgrade the host"
            }
            Cause::Stale(_) | Cause::Rebuilt => {
                "restart this program, or add the new build from another path, with overriding"
            }
            Cause::NoEntry { .. } => {
                "the name in OPDOCK_ENTRY must be the manifest's, with _ for each -"
            }
            Cause::ManifestChanged => {
                "if the file was replaced, restart this program or add it again with overriding; if not, point the descriptor's `manifest` at the text in OPDOCK_MANIFEST"
            }
            Cause::Tables { .. } => "this is a bug in the plugin",
            Cause::UntrustedLibrary => "set it with `Builder::library` or `AddOptions::library`",
            Cause::Builds(builds) => {
                let help =
                    |build: &Self| Some(format!("for {}, {}", build.origin(), build.help()?));
                let each = builds.iter().filter_map(help);
                return each.reduce(|all, next| format!("{all}; {next}"));
            }
            Cause::Manifest(_) | Cause::Init(_) | Cause::Gpu { .. } | Cause::Interrupted(_) => {
                return None;
            }
        };
        Some(help.to_owned())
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
        write!(f, "cannot load {}\n  {}", self.origin(), self.reason())?;
        for line in self.details() {
            write!(f, "\n  {line}")?;
        }
        (self.help()).map_or(Ok(()), |help| write!(f, "\nhelp: {help}"))
    }
}

/// As `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
