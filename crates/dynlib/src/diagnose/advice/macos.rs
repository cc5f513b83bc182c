//! The remedies that differ for a Mach-O library.

use super::{file_name, folder};
use crate::diagnose::{Cause, Error};

pub(super) fn help(error: &Error, culprit: &str) -> Option<String> {
    Some(match error.cause() {
        Cause::MissingDependency { name, search } => {
            let file = file_name(name.as_ref());
            match (search.out_of_reach.first(), search.passed_over.first()) {
                (_, Some((_, Cause::WrongPlatform { host, .. }))) => format!(
                    "use a build of {file} for {}; `lipo -create` joins builds into a universal binary",
                    host.architecture
                ),
                (Some(path), _) if name.starts_with("@rpath/") => format!(
                    "give {culprit} a run path to {}, with `install_name_tool -add_rpath @loader_path/...`",
                    folder(path)
                ),
                (Some(path), _) => format!(
                    "lead {culprit} to {}, with `install_name_tool -change {name} @loader_path/...`",
                    path.display()
                ),
                _ => format!("install {file} where {culprit} expects it, or load it first"),
            }
        }
        Cause::NotInstalled { search } if search.out_of_reach.is_empty() => {
            format!("install {culprit}, or put it beside the program")
        }
        Cause::Refused => {
            "read the loader's text; `codesign --verify` checks the signature, and `xattr` shows a quarantine".into()
        }
        _ => return None,
    })
}
