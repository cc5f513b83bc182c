//! The remedies that differ for a DLL.

use super::{file_name, folder};
use crate::diagnose::{Cause, Error, FailedSearch};
use crate::format::Content;
use crate::resolve::windows::{self, VisualCxx};

pub(super) fn help(error: &Error, culprit: &str) -> Option<String> {
    Some(match error.cause() {
        Cause::NotInstalled { search } if search.out_of_reach.is_empty() => missing(culprit, search, "the program")?,
        Cause::MissingDependency { search, .. } if error.needs_own_path() && !search.out_of_reach.is_empty() => {
            format!("copy {} beside {}", search.out_of_reach[0].display(), file_name(error.path()))
        }
        Cause::MissingDependency { name, search } => missing(name, search, &file_name(error.path()))?,
        Cause::BrokenLink { target, .. } => {
            format!("restore {}, or put the DLL itself in the link's place", target.display())
        }
        Cause::PermissionDenied { at } => {
            format!("give this user the right to read and execute {}, as with `icacls`", at.display())
        }
        Cause::NotALibrary(Content::StaticLibrary) => {
            "a .lib or .a file is for the linker; load the DLL that goes with it".into()
        }
        Cause::NotALibrary(Content::Object | Content::Executable) => {
            "build it as a DLL: `cl /LD`, or `crate-type = [\"cdylib\"]` in Cargo.toml".into()
        }
        Cause::UndefinedSymbol { provider: Some(provider), .. } => {
            let name = provider.file_name()?;
            if windows::is_system(name) {
                format!("{culprit} is built for a newer Windows; update Windows, or use an older build")
            } else {
                VisualCxx::of(name)?;
                format!(
                    "{} is older than the compiler of {culprit}; replace it with that of the latest Visual C++ Redistributable",
                    provider.display()
                )
            }
        }
        Cause::Refused => {
            "look up the error's number; Process Monitor shows which files the loader tries, and an antivirus or an application control policy may block a DLL".into()
        }
        Cause::MissingSymbol { near: None, .. } => {
            "check the DLL's version, and that it exports the symbol with __declspec(dllexport) or a .def file".into()
        }
        _ => return None,
    })
}

fn missing(name: &str, search: &FailedSearch, user: &str) -> Option<String> {
    Some(
        match (VisualCxx::of(name.as_ref()), search.out_of_reach.first()) {
            (Some(VisualCxx::Debug), _) => {
                format!(
                    "{name} is the debug Visual C++ runtime, which only Visual Studio installs; use a release build"
                )
            }
            (_, Some(path)) => format!(
                "copy {} beside {user}, or have the program name the folder {}",
                path.display(),
                folder(path)
            ),
            (Some(VisualCxx::Release(version)), _) => {
                let years = match version {
                    140.. => "2015 or later".into(),
                    120 => "2013".into(),
                    110 => "2012".into(),
                    100 => "2010".into(),
                    _ => format!("of version {}", version / 10),
                };
                format!(
                    "install the Microsoft Visual C++ Redistributable ({years}) for this processor, or ship {name} beside {user}"
                )
            }
            _ if windows::is_system(name.as_ref()) => {
                format!(
                    "{name} is a part of Windows that this edition or version lacks; update Windows, or use a build for an older one"
                )
            }
            _ if name.eq_ignore_ascii_case("nvcuda.dll") => "install the NVIDIA driver".into(),
            _ if name.to_lowercase().starts_with("python3") => {
                format!("it is a Python extension; import it from the Python that has {name}")
            }
            _ if search.other_versions.is_empty() && search.passed_over.is_empty() => {
                format!(
                    "put {name} beside {user}, or install what provides it and add its folder to PATH"
                )
            }
            _ => return None,
        },
    )
}
