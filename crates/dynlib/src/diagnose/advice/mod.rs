//! The remedy for each cause.

mod macos;
mod windows;

use std::path::{Component, Path, PathBuf};

use super::hidden::Hidden;
use super::wording::file_name;
use super::{Cause, Difference, Error, FailedSearch, NearSymbol};
use crate::format::Content;
use crate::resolve::{Loader, Via, token};

fn folder(file: &Path) -> std::path::Display<'_> {
    file.parent().unwrap_or(file).display()
}

pub(super) fn help(error: &Error) -> String {
    let culprit = file_name(error.culprit());
    let special = match (error.hidden(), error.loader()) {
        (Some(hidden), loader) => Some(unhide(hidden, loader, &file_name(error.path()))),
        (None, Loader::Windows) => windows::help(error, &culprit),
        (None, Loader::Dyld) => macos::help(error, &culprit),
        (None, _) => None,
    };
    special.unwrap_or_else(|| usual(error, &culprit))
}

fn unhide(hidden: &Hidden, loader: Loader, library: &str) -> String {
    let (used, ignored) = (hidden.used.display(), hidden.ignored.display());
    let (variable, right) = (loader.variable(), folder(&hidden.ignored));
    match hidden.via {
        None => format!("load {ignored} before anything brings in {used}"),
        Some(Via::Variable) => format!(
            "remove {} from {variable}, or put {right} before it",
            folder(&hidden.used)
        ),
        Some(Via::Own) => format!("remove {used}, or replace it with {ignored}"),
        Some(Via::System) if loader == Loader::Windows => {
            format!("copy {ignored} beside {library} or the program, which Windows searches first")
        }
        Some(Via::System) => format!("add {right} to {variable}, or to the run path of {library}"),
    }
}

/// The remedy on Linux, and wherever a platform has none of its own.
fn usual(error: &Error, culprit: &str) -> String {
    match error.cause() {
        Cause::NotFound => match token::first_in(error.culprit()) {
            Some(token) => format!("write the path out in full, as {token} is not replaced"),
            None => "check the path".into(),
        },
        Cause::TokenInPath { token } => {
            format!("rename it, or load it through a symbolic link whose path has no {token}")
        }
        Cause::Unreadable { .. } => "check the path".into(),
        Cause::NotInstalled { search } => match search.out_of_reach.first() {
            Some(path) => format!("load it by its path, {}", path.display()),
            None => search_help(culprit, search),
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
        Cause::WrongLibc { .. } if error.loader() == Loader::Musl => {
            format!("use a build of {culprit} marked musl or musllinux, or run on a system with glibc")
        }
        Cause::OtherSoname { .. } => format!("run `patchelf --set-soname {culprit}` on it"),
        Cause::StaticProgram => {
            "link the program dynamically, as with RUSTFLAGS='-C target-feature=-crt-static', or link the plugin into it".into()
        }
        Cause::DllMainFailed => {
            format!("check the versions of the dependencies of {culprit}, the Visual C++ runtime among them, and what its start-up code needs")
        }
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
        Cause::MissingDependency { search, .. } if search.damaged_origin.is_some() => {
            let entry = search.damaged_origin.as_deref().unwrap_or_default();
            format!(
                "its run path has {entry}, which looks like a damaged $ORIGIN; link {culprit} with -Wl,-rpath,'$ORIGIN/...' in single quotes, and in a Makefile write '$$ORIGIN/...'"
            )
        }
        Cause::MissingDependency { name, search } => {
            match search.out_of_reach.first().and_then(|path| path.parent()) {
                Some(dir) if error.needs_own_path() => {
                    let home = error.culprit().parent().unwrap_or(dir);
                    let shared = home.components().zip(dir.components()).take_while(|(a, b)| a == b).count();
                    let up = home.components().skip(shared).map(|_| Component::ParentDir);
                    let way: PathBuf = up.chain(dir.components().skip(shared)).collect();
                    let entry = format!("$ORIGIN/{}", way.display());
                    format!("link {culprit} with -Wl,-rpath,'{}'", entry.trim_end_matches('/'))
                }
                Some(dir) if Some(dir) == error.culprit().parent() => {
                    format!(
                        "link {culprit} with -Wl,-rpath,'$ORIGIN', or add {} to LD_LIBRARY_PATH",
                        dir.display()
                    )
                }
                Some(dir) => format!(
                    "add {} to LD_LIBRARY_PATH, to the run path of {culprit}, or to the folders that the program names",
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
        Cause::UndefinedSymbol { near, provider, .. } => match near {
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
            None => match provider {
                Some(provider) => format!(
                    "use the version of {} that {culprit} was built against, or build {culprit} against this one",
                    file_name(provider)
                ),
                None => format!(
                    "link {culprit} against the library that defines it, in the version that is installed; -Wl,--no-undefined finds this when building"
                ),
            },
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
        Cause::StaticTls { .. } if error.loader() == Loader::Musl => {
            format!("build {culprit} with -ftls-model=global-dynamic, or put it in LD_PRELOAD")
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
        Cause::Refused if error.loader() != Loader::Glibc => "read the loader's text".into(),
        Cause::Refused => "on Linux, run with LD_DEBUG=libs to watch the loader".into(),
        Cause::MissingSymbol { near: Some(near), .. } if near.difference != Difference::Version => {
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
        format!("install a whole, readable build of {name} for the same platform")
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
