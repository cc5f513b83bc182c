//! Lists the programs and libraries under a folder.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::diagnose::{Action, Cause, Error};
use crate::format::{Binary, Content, Defect, Dynamic, Platform};
use crate::resolve::Loader;

/// The most files and folders in a bundle.
const ENTRY_LIMIT: usize = 200_000;

/// A sound program or library.
pub(super) struct Member {
    pub path: PathBuf,
    pub platforms: Vec<Platform>,
    pub loader: Loader,
    pub is_program: bool,
    pub dynamic: Dynamic,
}

#[derive(Default)]
pub(super) struct Scan {
    pub members: Vec<Member>,
    /// The files that are meant as programs or libraries, and are unsound.
    pub broken: Vec<(PathBuf, Defect)>,
    /// The names of both, and of the links to them, in lower case.
    pub names: HashSet<String>,
}

fn is_named_as_library(path: &Path) -> bool {
    // A library's companions have names such as `libx.so.1.sha256` and `libx.so.1-gdb.py`.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let ends = |name: &str, ends: &[&str]| ends.iter().any(|end| name.ends_with(end));
    ends(unversioned, &[".so"]) || ends(&name.to_lowercase(), &[".dll", ".pyd", ".dylib"])
}

fn read(path: &Path) -> Result<Option<Member>, Defect> {
    let binary = match Binary::open(path) {
        // A text that starts with "MZ" looks like a PE file that was cut short.
        Err(Defect::Truncated { size: ..64, .. } | Defect::NotALibrary(_))
            if !is_named_as_library(path) =>
        {
            return Ok(None);
        }
        // These are for the linker, or are an archive's leftovers, whatever their names.
        Err(Defect::NotALibrary(Content::LinkerScript { .. } | Content::Other { .. })) => {
            return Ok(None);
        }
        result => result?,
    };
    let is_program = match binary.validate() {
        _ if matches!(&binary, Binary::Foreign(file) if file.is_managed()) => return Ok(None),
        Err(Defect::NotALibrary(Content::Executable)) if !is_named_as_library(path) => true,
        Err(Defect::NotALibrary(Content::DebugInfo)) => return Ok(None),
        Err(Defect::NotALibrary(_)) if !is_named_as_library(path) => return Ok(None),
        result => result.map(|()| false)?,
    };
    binary.require_segments()?;
    Ok(Some(Member {
        path: path.to_owned(),
        platforms: binary.platforms(),
        loader: Loader::of(&binary),
        is_program,
        dynamic: binary.dynamic()?,
    }))
}

/// Links to folders are not followed, and a link to a file in the bundle is not listed.
pub(super) fn scan(asked: &Path, root: &Path) -> Result<Scan, Error> {
    let (mut scan, mut pending, mut count) = (Scan::default(), vec![root.to_owned()], 0);
    let real_root = fs::canonicalize(root).unwrap_or_else(|_| root.to_owned());
    while let Some(dir) = pending.pop() {
        let fail = |error| Error::of_file(Action::List, &dir, Defect::of_path(&dir, &error));
        let entries = match fs::read_dir(&dir) {
            Err(error) if dir != root => {
                scan.broken
                    .push((dir.clone(), Defect::of_path(&dir, &error)));
                continue;
            }
            entries => entries.map_err(fail)?,
        };
        for entry in entries {
            let entry = entry.map_err(fail)?;
            let (path, kind) = (entry.path(), entry.file_type().map_err(fail)?);
            count += 1;
            if count > ENTRY_LIMIT {
                let kind = std::io::ErrorKind::InvalidInput;
                let message = format!("it has more than {ENTRY_LIMIT} files and folders");
                return Err(Error::new(
                    Action::List,
                    asked,
                    Cause::Unreadable { kind, message },
                ));
            }
            let is_named = is_named_as_library(&path);
            if kind.is_dir() {
                pending.push(path);
                continue;
            }
            let is_alias = kind.is_symlink()
                && fs::canonicalize(&path)
                    .is_ok_and(|it| it.starts_with(&real_root) || it.is_dir());
            let found = match is_alias || !(kind.is_file() || is_named) {
                true => Ok(None),
                false => read(&path),
            };
            if is_named || matches!(found, Ok(Some(_))) {
                (scan.names).insert(entry.file_name().to_string_lossy().to_lowercase());
            }
            match found {
                Ok(member) => scan.members.extend(member),
                Err(Defect::PermissionDenied(_)) if !is_named => {}
                Err(defect) => scan.broken.push((path, defect)),
            }
        }
    }
    scan.members.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(scan)
}
