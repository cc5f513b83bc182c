//! The error type.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use super::hidden::Hidden;
use super::{Cause, TrialError, advice, wording};
use crate::escape::escape;
use crate::format::Defect;
use crate::resolve::{Loader, Scene};

/// A failure to find, read or load a library.
///
/// Printing it gives what failed, the cause and a remedy, on several lines and with
/// control characters escaped. `Debug` prints the same, so `unwrap` and a `main` that
/// returns it read well too. [`cause`](Self::cause) has it as data.
#[derive(Clone)]
pub struct Error(Arc<Failure>);

#[derive(Clone)]
struct Failure {
    action: Action,
    path: PathBuf,
    chain: Vec<PathBuf>,
    cause: Cause,
    loader_message: Option<String>,
    /// The loader that the advice must suit.
    loader: Loader,
    /// Whether it is about a bundle, whose files must find each other with no help.
    needs_own_path: bool,
    hidden: Option<Hidden>,
}

/// What was being done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Load,
    Read,
    List,
    Use,
}

impl Error {
    pub(crate) fn new(action: Action, path: &Path, cause: Cause) -> Self {
        Self(Arc::new(Failure {
            action,
            path: path.to_owned(),
            chain: Vec::new(),
            cause,
            loader_message: None,
            loader: Loader::HOST,
            needs_own_path: false,
            hidden: None,
        }))
    }

    pub(crate) fn of_file(action: Action, path: &Path, defect: Defect) -> Self {
        Self::new(action, path, Cause::of(defect))
    }

    pub(super) fn in_dependency(mut self, chain: Vec<PathBuf>, scene: &Scene) -> Self {
        let failure = Arc::make_mut(&mut self.0);
        (failure.chain, failure.loader) = (chain, scene.loader);
        failure.needs_own_path = scene.is_bundle();
        self
    }

    pub(super) fn with_hidden(mut self, hidden: Option<Hidden>) -> Self {
        Arc::make_mut(&mut self.0).hidden = hidden;
        self
    }

    pub(super) fn hidden(&self) -> Option<&Hidden> {
        self.0.hidden.as_ref()
    }

    pub(super) fn needs_own_path(&self) -> bool {
        self.0.needs_own_path
    }

    pub(super) fn loader(&self) -> Loader {
        self.0.loader
    }

    pub(crate) fn with_loader_message(mut self, message: &str) -> Self {
        Arc::make_mut(&mut self.0).loader_message = Some(message.to_owned());
        self
    }

    /// The path or name that was asked for.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The cause.
    pub fn cause(&self) -> &Cause {
        &self.0.cause
    }

    /// The file that the cause is about: the last of the [chain](Self::chain), or else
    /// the [path](Self::path).
    pub fn culprit(&self) -> &Path {
        self.0.chain.last().unwrap_or(&self.0.path)
    }

    /// The dependencies that lead to the culprit, which is the last of them. Empty if
    /// the fault is in the library itself.
    pub fn chain(&self) -> &[PathBuf] {
        &self.0.chain
    }

    /// A copy of a dependency that would serve, if the loader took another one in its place.
    pub fn hidden_copy(&self) -> Option<&Path> {
        Some(&self.hidden()?.ignored)
    }

    /// The system loader's own text, if it was asked and refused.
    pub fn loader_message(&self) -> Option<&str> {
        self.0.loader_message.as_deref()
    }

    /// The kind of I/O error, if the path itself could not be read.
    ///
    /// A missing dependency gives `None`, so `NotFound` always means the path.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self.cause() {
            _ if !self.0.chain.is_empty() => None,
            Cause::NotFound | Cause::NotInstalled { .. } | Cause::BrokenLink { .. } => {
                Some(io::ErrorKind::NotFound)
            }
            Cause::PermissionDenied { .. } => Some(io::ErrorKind::PermissionDenied),
            Cause::Unreadable { kind, .. } => Some(*kind),
            _ => None,
        }
    }

    /// Whether the library is simply absent, as opposed to present and broken.
    pub fn is_not_installed(&self) -> bool {
        self.0.chain.is_empty()
            && matches!(self.cause(), Cause::NotFound | Cause::NotInstalled { .. })
    }

    /// What went wrong in the trial, if that is the cause.
    pub fn trial(&self) -> Option<&TrialError> {
        match self.cause() {
            Cause::Trial(error) => Some(error),
            _ => None,
        }
    }

    /// What failed and why, on one line.
    pub fn summary(&self) -> String {
        format!("{}: {}", self.headline(), self.reason())
    }

    /// Why it failed, on one line, such as "it needs libx.so.1, which was not found".
    pub fn reason(&self) -> String {
        escape(&wording::statement(self)).into_owned()
    }

    /// Further lines about the cause, such as where a dependency was looked for.
    pub fn details(&self) -> Vec<String> {
        let lines = wording::details(self).into_iter();
        lines.map(|line| escape(&line).into_owned()).collect()
    }

    /// What to do about it, on one line.
    pub fn help(&self) -> String {
        escape(&advice::help(self)).into_owned()
    }

    fn headline(&self) -> String {
        let verb = match self.0.action {
            Action::Load => "load",
            Action::Read => "read",
            Action::List => "list",
            Action::Use => "use",
        };
        format!("cannot {verb} {}", escape(&self.0.path.to_string_lossy()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n  {}", self.headline(), self.reason())?;
        for line in self.details() {
            writeln!(f, "  {line}")?;
        }
        write!(f, "help: {}", self.help())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.io_kind().unwrap_or(io::ErrorKind::Other), error)
    }
}
