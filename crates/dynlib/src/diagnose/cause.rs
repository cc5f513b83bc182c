//! The causes of failure.

use std::io;
use std::path::PathBuf;

use super::TrialError;
use crate::format::{Content, Defect, Platform};
use crate::resolve::Place;

/// Why a library cannot be used.
///
/// A cause is about [one file](crate::Error::culprit): the library that was asked for,
/// or one of its dependencies.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// Nothing is at the path.
    NotFound,
    /// A search by name found no such library.
    #[non_exhaustive]
    NotInstalled {
        /// Where it was looked for.
        search: Box<FailedSearch>,
    },
    /// The path is, or passes through, a symbolic link that leads nowhere.
    #[non_exhaustive]
    BrokenLink {
        /// The last link that exists.
        link: PathBuf,
        /// What that link points to.
        target: PathBuf,
    },
    /// The path's symbolic links form a loop.
    LinkLoop,
    /// The path has a word that the system loader would replace.
    #[non_exhaustive]
    TokenInPath {
        /// `$ORIGIN`, `$LIB` or `$PLATFORM`.
        token: &'static str,
    },
    /// This user may not read the file, or may not enter a folder above it.
    #[non_exhaustive]
    PermissionDenied {
        /// The file or folder that is closed.
        at: PathBuf,
    },
    /// Reading failed for another reason.
    #[non_exhaustive]
    Unreadable {
        /// The kind of the system's error.
        kind: io::ErrorKind,
        /// Its text.
        message: String,
    },
    /// The file is something else.
    NotALibrary(Content),
    /// The file ends early.
    #[non_exhaustive]
    Truncated {
        /// Its size in bytes.
        size: u64,
        /// The least size that its headers imply.
        needed: u64,
    },
    /// The file's headers or tables make no sense.
    #[non_exhaustive]
    Malformed {
        /// What is wrong with them.
        detail: String,
    },
    /// A part of the file is larger than may be read.
    #[non_exhaustive]
    TooLarge {
        /// The part.
        what: String,
        /// Its size in bytes.
        size: u64,
        /// The limit in bytes.
        limit: u64,
    },
    /// It is for another processor, word size or operating system.
    #[non_exhaustive]
    WrongPlatform {
        /// What it is built for.
        found: Platform,
        /// What this process is, or in a [`Bundle`](crate::Bundle) what would load it.
        host: Platform,
    },
    /// It is linked against another C library, such as musl.
    #[non_exhaustive]
    WrongLibc {
        /// The C library that it is built for.
        found: &'static str,
        /// The dependency that shows it.
        needs: String,
    },
    /// It is marked as needing a newer processor.
    #[non_exhaustive]
    CpuTooOld {
        /// The best level that this processor has.
        host: &'static str,
    },
    /// It was linked with `-z nodlopen`.
    NotOpenable,
    /// A dependency was not found.
    #[non_exhaustive]
    MissingDependency {
        /// The name that is needed.
        name: String,
        /// Where it was looked for.
        search: Box<FailedSearch>,
    },
    /// It needs symbol versions from a library that is not among its dependencies.
    #[non_exhaustive]
    RemovedDependency {
        /// That library's name.
        name: String,
    },
    /// A dependency lacks a symbol version, such as `GLIBC_2.38`.
    #[non_exhaustive]
    MissingVersion {
        /// The version that is needed.
        needed: String,
        /// The dependency that should define it.
        provider: PathBuf,
        /// The newest of that family that it does define.
        newest: Option<String>,
    },
    /// It uses a symbol that nothing in reach defines.
    #[non_exhaustive]
    UndefinedSymbol {
        /// The symbol, demangled.
        symbol: String,
        /// Further symbols that are undefined too, demangled.
        others: Vec<String>,
        /// The likeliest thing that was meant.
        near: Option<NearSymbol>,
        /// The dependency that should define it, if the file says which.
        provider: Option<PathBuf>,
    },
    /// It and a dependency were built with different `_GLIBCXX_USE_CXX11_ABI` settings.
    #[non_exhaustive]
    CxxAbiMismatch {
        /// The symbol that is needed, demangled.
        symbol: String,
        /// The dependency that defines it for the other ABI.
        provider: PathBuf,
        /// Whether the culprit has the C++11 ABI, and the provider the old one.
        needs_cxx11: bool,
    },
    /// It expects the symbols of a Python interpreter.
    #[non_exhaustive]
    NeedsPython {
        /// One of those symbols.
        symbol: String,
        /// The undefined symbols that are not Python's, demangled.
        others: Vec<String>,
    },
    /// It was built with a sanitizer, and this process was not.
    #[non_exhaustive]
    NeedsSanitizer {
        /// Which, as `-fsanitize` names it: `address`, `thread`, `leak` and so on.
        sanitizer: &'static str,
        /// The sanitizer's library, if it is a dependency.
        runtime: Option<PathBuf>,
    },
    /// It needs more static thread-local storage than the loader has left.
    #[non_exhaustive]
    StaticTls {
        /// How many bytes it needs.
        size: u64,
    },
    /// It asks for an executable stack, which the system refuses.
    ExecutableStack,
    /// Its filesystem is mounted `noexec`.
    NoExecMount,
    /// Its segments could not be mapped, for lack of memory or by a security policy.
    #[non_exhaustive]
    CannotMap {
        /// The address space that it needs, in bytes.
        size: u64,
    },
    /// It did not pass its trial in a child process.
    Trial(TrialError),
    /// The system loader refused it for a reason that only
    /// [its own text](crate::Error::loader_message) gives.
    Refused,
    /// A loaded library does not export the symbol that was asked for.
    #[non_exhaustive]
    MissingSymbol {
        /// The symbol.
        symbol: String,
        /// The likeliest thing that was meant.
        near: Option<NearSymbol>,
        /// The further symbols of a [table](crate::symbols) that it does not export.
        others: Vec<String>,
    },
    /// It is one of ONNX Runtime's own providers, which only that engine can load.
    NeedsOnnxRuntime,
    /// This program is linked statically against musl, and so has no loader.
    StaticProgram,
    /// Windows ran its `DllMain`, or that of a dependency, which reported a failure.
    DllMainFailed,
    /// It was [passed over](FailedSearch::passed_over) in a folder that only opdock searches,
    /// because the loader would not know it by the name that is needed.
    #[non_exhaustive]
    OtherSoname {
        /// Its soname, if it has one.
        soname: Option<String>,
    },
}

impl Cause {
    pub(crate) fn of(defect: Defect) -> Self {
        match defect {
            Defect::NotFound => Self::NotFound,
            Defect::BrokenLink { link, target } => Self::BrokenLink { link, target },
            Defect::LinkLoop => Self::LinkLoop,
            Defect::PermissionDenied(at) => Self::PermissionDenied { at },
            Defect::Unreadable(kind, message) => Self::Unreadable { kind, message },
            Defect::NotALibrary(content) => Self::NotALibrary(content),
            Defect::Truncated { size, needed } => Self::Truncated { size, needed },
            Defect::Malformed(detail) => Self::Malformed { detail },
            Defect::TooLarge { what, size, limit } => Self::TooLarge { what, size, limit },
            Defect::WrongPlatform { found, host } => Self::WrongPlatform { found, host },
            Defect::OtherSoname(soname) => Self::OtherSoname { soname },
            Defect::NotOpenable => Self::NotOpenable,
        }
    }
}

/// Where a library was looked for in vain, and what was there.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedSearch {
    /// The places, in order.
    pub searched: Vec<Place>,
    /// Files of the right name that are unusable, such as those for another processor.
    pub passed_over: Vec<(PathBuf, Cause)>,
    /// Other versions of the library.
    pub other_versions: Vec<PathBuf>,
    /// The very library, in a folder that is not searched.
    pub out_of_reach: Vec<PathBuf>,
    /// An entry of the run path that was probably meant to start with `$ORIGIN`.
    pub damaged_origin: Option<String>,
}

/// A symbol that resembles one that is missing.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NearSymbol {
    /// The symbol, demangled.
    pub symbol: String,
    /// The library that defines it.
    pub library: PathBuf,
    /// Why it does not serve.
    pub difference: Difference,
}

/// Why a [`NearSymbol`] does not serve.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// One side has C linkage and the other C++.
    Linkage,
    /// The C++ function has other parameters.
    Parameters,
    /// The symbol is there, but under another symbol version.
    Version,
    /// The symbol is the same, but its library is neither a dependency nor loaded globally.
    NotLinked,
}
