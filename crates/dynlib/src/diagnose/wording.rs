//! The words for each cause: a statement and its details.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use super::sanitizer::Sanitizer;
use super::{Cause, Difference, Error, FailedSearch, NearSymbol};
use crate::escape::escape;
use crate::format::Platform;
use crate::resolve::Via;

/// How many items of a list are printed.
const SHOWN: usize = 16;

/// The cause as a sentence about the library or its dependency.
pub(super) fn statement(error: &Error) -> String {
    let cause = error.cause();
    match (cause, error.chain()) {
        (Cause::MissingDependency { name, .. }, chain) => {
            format!("it needs {name}{}, which was not found", through(chain))
        }
        (_, []) => format!("it {}", predicate(cause)),
        (_, [chain @ .., culprit]) => format!(
            "its dependency {}{} {}",
            culprit.display(),
            through(chain),
            predicate(cause)
        ),
    }
}

fn through(chain: &[PathBuf]) -> String {
    if chain.is_empty() {
        return String::new();
    }
    let names: Vec<_> = chain.iter().map(|path| file_name(path)).collect();
    format!(" (through {})", names.join(", then "))
}

pub(super) fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .to_string_lossy()
        .into_owned()
}

fn list(items: impl ExactSizeIterator<Item = impl Display>, shown: usize) -> String {
    let more = items.len().saturating_sub(shown);
    let text = items
        .take(shown)
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    if more == 0 {
        text
    } else {
        format!("{text}, and {more} more")
    }
}

/// The cause without its subject.
pub(super) fn predicate(cause: &Cause) -> String {
    match cause {
        Cause::NotFound => "was not found: no such file or directory".into(),
        Cause::NotInstalled { .. } => "was not found".into(),
        Cause::BrokenLink { link, target } => format!(
            "leads nowhere: {} is a symbolic link to {}, which does not exist",
            file_name(link),
            target.display()
        ),
        Cause::LinkLoop => "leads nowhere: its symbolic links form a loop".into(),
        Cause::TokenInPath { token } => {
            format!("has {token} in its path, which the system loader would replace")
        }
        Cause::PermissionDenied { at } => format!(
            "cannot be read by this user: permission denied on {}",
            at.display()
        ),
        Cause::Unreadable { message, .. } => format!("cannot be read: {message}"),
        Cause::NotALibrary(content) => format!("is {content}, not a shared library"),
        Cause::Truncated { size, needed } => {
            format!("is truncated: it has {size} bytes, but needs at least {needed}")
        }
        Cause::Malformed { detail } => format!("is corrupt: {detail}"),
        Cause::TooLarge { what, size, limit } => {
            format!("has {size} bytes in {what}, above the limit of {limit}")
        }
        Cause::WrongPlatform { found, host } => {
            let user = if *host == Platform::host() { "this process is" } else { "what loads it is for" };
            format!("is built for {found}, but {user} {host}")
        }
        Cause::WrongLibc { found, needs } => {
            let is_musl = *found == "glibc" || cfg!(target_env = "musl");
            let libc = if is_musl { "musl" } else { "glibc" };
            format!("is built for {found} (it needs {needs}), but this process uses {libc}")
        }
        Cause::CpuTooOld { host } => {
            format!("is built for a newer CPU than this one, which is {host}")
        }
        Cause::NotOpenable => "is marked as not loadable at run time (-z nodlopen)".into(),
        Cause::MissingDependency { name, .. } => format!("needs {name}, which was not found"),
        Cause::MissingVersion {
            needed,
            provider,
            newest,
        } => {
            let has = newest
                .as_ref()
                .map_or("which does not define it".into(), |newest| {
                    format!("whose newest is {newest}")
                });
            format!(
                "needs symbol version {needed} from {}, {has}",
                provider.display()
            )
        }
        Cause::UndefinedSymbol { symbol, provider: Some(provider), .. } => format!(
            "uses the undefined symbol {symbol}, which {} does not export",
            provider.display()
        ),
        Cause::UndefinedSymbol { symbol, .. } => format!("uses the undefined symbol {symbol}"),
        Cause::CxxAbiMismatch {
            provider,
            needs_cxx11,
            ..
        } => format!(
            "is built for another C++ string ABI (_GLIBCXX_USE_CXX11_ABI={}) than {} (_GLIBCXX_USE_CXX11_ABI={})",
            u8::from(*needs_cxx11),
            provider.display(),
            u8::from(!needs_cxx11)
        ),
        Cause::NeedsPython { symbol, .. } => {
            format!("expects to be inside a Python process: it uses {symbol}")
        }
        Cause::NeedsOnnxRuntime => {
            "is a provider that only ONNX Runtime can load, though its dependencies are there"
                .into()
        }
        Cause::StaticTls { size } => {
            format!(
                "needs {size} bytes of static TLS (initial-exec thread-local storage), more than the loader has left"
            )
        }
        Cause::ExecutableStack => "asks for an executable stack, which this system refuses".into(),
        Cause::NoExecMount => "is on a filesystem that is mounted noexec".into(),
        Cause::CannotMap { size } => {
            format!("could not be mapped into memory, where it needs {size} bytes")
        }
        Cause::RemovedDependency { name } => {
            format!("needs symbol versions from {name}, which is not among its dependencies")
        }
        Cause::NeedsSanitizer { sanitizer, .. } => format!(
            "is built with {}, which the process must start with",
            Sanitizer::name_of(sanitizer)
        ),
        Cause::Trial(error) => error.predicate(),
        Cause::Refused => "was refused by the system loader".into(),
        Cause::MissingSymbol { symbol, others, .. } if others.is_empty() => {
            format!("does not export the symbol {symbol}")
        }
        Cause::MissingSymbol { symbol, others, .. } => {
            format!("does not export the symbols {symbol}, {}", others.join(", "))
        }
        Cause::OtherSoname { soname } => format!(
            "cannot be taken from there, as its soname is {}",
            soname.as_deref().unwrap_or("missing")
        ),
        Cause::StaticProgram => {
            "cannot be loaded by this program, which is linked statically and so has no dynamic loader".into()
        }
        Cause::DllMainFailed => {
            "failed in its start-up code: its DllMain, or that of a dependency, returned FALSE, threw or crashed".into()
        }
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it {}", escape(&predicate(self)))
    }
}

/// The lines between the statement and the remedy.
pub(super) fn details(error: &Error) -> Vec<String> {
    let mut lines = Vec::new();
    match error.cause() {
        Cause::MissingDependency { name, search }
            if name.contains('/') && !name.starts_with('@') =>
        {
            lines.push(if name.starts_with(['/', '$']) {
                "that name is a path, so no folder is searched".into()
            } else {
                "that name is a path from the working directory, so no folder is searched".into()
            });
            search_details(search, &mut lines)
        }
        Cause::NotInstalled { search } | Cause::MissingDependency { search, .. } => {
            search_details(search, &mut lines)
        }
        Cause::UndefinedSymbol { others, near, .. } => {
            if !others.is_empty() {
                lines.push(format!("also undefined: {}", list(others.iter(), 4)));
            }
            lines.extend(near.as_ref().map(near_detail));
        }
        Cause::MissingSymbol { near, .. } => lines.extend(near.as_ref().map(near_detail)),
        Cause::CxxAbiMismatch { symbol, .. } => lines.push(format!("undefined symbol: {symbol}")),
        Cause::NeedsPython { others, .. } if !others.is_empty() => lines.push(format!(
            "also undefined, and not Python's: {}",
            list(others.iter(), 4)
        )),
        Cause::Trial(error) => lines.extend(error.details()),
        _ => {}
    }
    lines.extend(error.hidden().map(|hidden| {
        let why = match hidden.via {
            None => "this process has loaded it already".into(),
            Some(Via::Variable) => format!("{} leads to it", error.loader().variable()),
            Some(Via::Own) => "its folder is searched first".into(),
            Some(Via::System) => "it is in the system's folders".into(),
        };
        let (used, ignored) = (hidden.used.display(), hidden.ignored.display());
        format!("{ignored} would serve, but {used} hides it, as {why}")
    }));
    lines.extend(
        error
            .loader_message()
            .map(|message| format!("the system loader said: {message}")),
    );
    lines
}

fn search_details(search: &FailedSearch, lines: &mut Vec<String>) {
    let paths = |paths: &[PathBuf]| list(paths.iter().map(|path| path.display()), SHOWN);
    if !search.searched.is_empty() {
        lines.push(format!(
            "searched: {}",
            list(search.searched.iter(), 2 * SHOWN)
        ));
    }
    for (path, cause) in search.passed_over.iter().take(SHOWN) {
        lines.push(format!(
            "passed over: {}, which {}",
            path.display(),
            predicate(cause)
        ));
    }
    if !search.other_versions.is_empty() {
        lines.push(format!("found instead: {}", paths(&search.other_versions)));
    }
    if !search.out_of_reach.is_empty() {
        lines.push(format!(
            "present, but not searched: {}",
            paths(&search.out_of_reach)
        ));
    }
}

fn near_detail(near: &NearSymbol) -> String {
    let how = match near.difference {
        Difference::Linkage => "with the other linkage (C against C++)",
        Difference::Parameters => "with other parameters",
        Difference::Version => "under another symbol version",
        Difference::NotLinked => "but is not among its dependencies",
    };
    format!("{} defines {}, {how}", near.library.display(), near.symbol)
}
