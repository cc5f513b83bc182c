//! The words for each cause: a statement, details and a remedy.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use super::sanitizer::Sanitizer;
use super::{Cause, Difference, Error, FailedSearch, NearSymbol};
use crate::escape::escape;
use crate::format::Content;
use crate::resolve::token;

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

fn file_name(path: &Path) -> String {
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
fn predicate(cause: &Cause) -> String {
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
            format!("is built for {found}, but this process is {host}")
        }
        Cause::WrongLibc { found, needs } => {
            format!("is built for {found} (it needs {needs}), but this process uses glibc")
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
        Cause::NeedsPython { symbol } => {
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
        Cause::MissingSymbol { symbol, .. } => format!("does not export the symbol {symbol}"),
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
        Cause::MissingDependency { name, search } if name.contains('/') => {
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
        Cause::Trial(error) => lines.extend(error.details()),
        _ => {}
    }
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

/// The remedy.
pub(super) fn help(error: &Error) -> String {
    let culprit = file_name(error.culprit());
    match error.cause() {
        Cause::NotFound if let Some(token) = token::first_in(error.culprit()) => {
            format!("write the path out in full, as {token} is not replaced")
        }
        Cause::TokenInPath { token } => {
            format!("rename it, or load it through a symbolic link whose path has no {token}")
        }
        Cause::NotFound | Cause::Unreadable { .. } => "check the path".into(),
        Cause::NotInstalled { search } => match search.out_of_reach.first() {
            Some(path) => format!("load it by its path, {}", path.display()),
            None => search_help(&culprit, search),
        },
        Cause::BrokenLink { target, .. } => format!(
            "restore {}, or point the link at the library; `cp -L` copies what a link points to",
            target.display()
        ),
        Cause::LinkLoop => "point the link at the library itself".into(),
        Cause::PermissionDenied { at } => format!(
            "give this user access, as with `chmod a+rX {}`",
            at.display()
        ),
        Cause::NotALibrary(content) => content_help(content),
        Cause::Truncated { .. } => {
            format!("download, copy or build {culprit} again, and check that the disk is not full")
        }
        Cause::Malformed { .. } => {
            format!("download or build {culprit} again, and copy it as binary data")
        }
        Cause::TooLarge { .. } => {
            format!("check that {culprit} is the right file, and build it again")
        }
        Cause::WrongPlatform { host, .. } => format!(
            "use a build of {culprit} for {} on {}",
            host.os, host.architecture
        ),
        Cause::WrongLibc { .. } => {
            format!("use a build of {culprit} for glibc, such as one marked gnu or manylinux")
        }
        Cause::CpuTooOld { host } => {
            format!("use a build of {culprit} made with -march={host} or lower")
        }
        Cause::NotOpenable => {
            format!("link {culprit} without -z nodlopen, or link the program against it")
        }
        Cause::MissingDependency { name, .. } if name.contains('/') => {
            let bare = file_name(name.as_ref());
            format!(
                "link {bare} with -Wl,-soname,{bare} and then {culprit} again, or run `patchelf --replace-needed {name} {bare}` on {culprit}; a run path can then lead to it"
            )
        }
        Cause::MissingDependency { search, .. } if let Some(entry) = &search.damaged_origin => {
            format!(
                "its run path has {entry}, which looks like a damaged $ORIGIN; link {culprit} with -Wl,-rpath,'$ORIGIN/...' in single quotes, and in a Makefile write '$$ORIGIN/...'"
            )
        }
        Cause::MissingDependency { name, search } => {
            match search.out_of_reach.first().and_then(|path| path.parent()) {
                Some(dir) if Some(dir) == error.culprit().parent() => {
                    format!(
                        "link {culprit} with -Wl,-rpath,'$ORIGIN', or add {} to LD_LIBRARY_PATH",
                        dir.display()
                    )
                }
                Some(dir) => format!(
                    "add {} to LD_LIBRARY_PATH, or to the run path of {culprit}",
                    dir.display()
                ),
                None => search_help(name, search),
            }
        }
        Cause::MissingVersion { needed, .. } if needed.starts_with("GLIBC_") => {
            format!("build {culprit} on a system as old as this one, or run on a newer system")
        }
        Cause::MissingVersion {
            needed, provider, ..
        } => {
            format!(
                "install a {} that has {needed}, or build {culprit} against the installed one",
                file_name(provider)
            )
        }
        Cause::UndefinedSymbol { near, .. } => match near {
            Some(NearSymbol {
                difference: Difference::Linkage,
                ..
            }) => "declare it extern \"C\" on both sides".into(),
            Some(NearSymbol {
                difference: Difference::NotLinked,
                library,
                ..
            }) => {
                format!(
                    "link {culprit} against {}, or load that first with global visibility",
                    file_name(library)
                )
            }
            Some(near) => format!(
                "build {culprit} against the installed version of {}",
                file_name(&near.library)
            ),
            None => format!(
                "link {culprit} against the library that defines it, in the version that is installed; -Wl,--no-undefined finds this when building"
            ),
        },
        Cause::CxxAbiMismatch { needs_cxx11, .. } => format!(
            "build {culprit} with -D_GLIBCXX_USE_CXX11_ABI={}",
            u8::from(!needs_cxx11)
        ),
        Cause::NeedsOnnxRuntime => {
            "leave it beside its engine; `opdock doctor` shows whether the engine loads it".into()
        }
        Cause::NeedsPython { .. } => {
            format!("import {culprit} from Python, or use a build without the Python bindings")
        }
        Cause::StaticTls { .. } => format!(
            "build {culprit} with -ftls-model=global-dynamic, put it in LD_PRELOAD, or raise glibc.rtld.optional_static_tls in GLIBC_TUNABLES"
        ),
        Cause::ExecutableStack => format!(
            "link {culprit} with -Wl,-z,noexecstack, or run `patchelf --clear-execstack` on it"
        ),
        Cause::NoExecMount => {
            format!("move {culprit} to another filesystem, or mount this one with exec")
        }
        Cause::CannotMap { .. } => {
            "check the memory limit (`ulimit -v`), and the SELinux or AppArmor log".into()
        }
        Cause::RemovedDependency { name } => format!(
            "link {culprit} again, or put the dependency back with `patchelf --add-needed {name}`"
        ),
        Cause::NeedsSanitizer { sanitizer, runtime } => format!(
            "build {culprit} without -fsanitize={sanitizer}, or {}",
            match runtime {
                Some(runtime) => format!("run with LD_PRELOAD={}", runtime.display()),
                None => "build the program with it too".into(),
            }
        ),
        Cause::Trial(error) => error.help(),
        Cause::Refused => "on Linux, run with LD_DEBUG=libs to watch the loader".into(),
        Cause::MissingSymbol { near: Some(_), .. } => {
            "declare it extern \"C\", and in Rust also #[unsafe(no_mangle)]".into()
        }
        Cause::MissingSymbol { .. } => {
            "check the library's version, and that it gives the symbol default visibility".into()
        }
    }
}

fn search_help(name: &str, search: &FailedSearch) -> String {
    if name.starts_with("libcuda.so") {
        "install the NVIDIA driver; in a container, also give it access to the GPU".into()
    } else if name.starts_with("libpython") {
        format!(
            "it expects to be inside a Python process; import it from Python, or install {name}"
        )
    } else if let Some(other) = search.other_versions.first() {
        format!(
            "install {name}, or use a build made for {}",
            file_name(other)
        )
    } else if search.passed_over.is_empty() {
        format!("install {name}, or add its folder to the loader's path (LD_LIBRARY_PATH on Linux)")
    } else {
        format!("install a whole, readable build of {name} for this machine")
    }
}

fn content_help(content: &Content) -> String {
    match content {
        Content::Empty | Content::Zeros => "download or build it again, and check that the disk is not full",
        Content::Directory => "name the library file inside it; a container mount of a missing file also leaves a directory",
        Content::GitLfsPointer => "install Git LFS and run `git lfs pull` in the repository",
        Content::GitAnnexPointer => "run `git annex get` on it",
        Content::LinkAsText { target } => {
            return format!("load {target}, or check out or unpack again with symbolic links enabled");
        }
        Content::WebPage | Content::ServerReply { .. } => {
            "a download probably saved the server's reply; check the address and any login, and fetch it again with `curl --fail --location`"
        }
        Content::LinkerScript { libraries } if !libraries.is_empty() => {
            return format!("only the linker reads it; load the library that it names: {}", libraries.join(", "));
        }
        Content::LinkerScript { .. } => "only the linker reads it; load the versioned library beside it",
        Content::LinkerInput { .. } => "only the linker reads it; load the shared library that is built from it",
        Content::StaticLibrary | Content::Object | Content::Executable => {
            "build it as a shared library: `cc -shared -fPIC`, or `crate-type = [\"cdylib\"]` in Cargo.toml"
        }
        Content::DebugInfo => "load the library that it was split from",
        Content::Packed { .. } => "unpack it, and load the library inside",
        Content::GpuCode { .. } => "GPU code is loaded by the GPU's driver; load the host library that uses it",
        Content::Pipe | Content::Socket | Content::Device => "put the library in a regular file, and load that",
        Content::Script { .. } | Content::Text { .. } | Content::CoreDump | Content::Other { .. } | Content::Unknown { .. } => {
            "check the path, and download or build the library again"
        }
    }
    .to_owned()
}
