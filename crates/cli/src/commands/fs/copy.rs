//! `opdock fs cp`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::ErrorKind;

use anyhow::{Result, bail, ensure};
use opdock::fs::{FileSystems, Location};
use serde_json::{Value, json};

use super::progress::Bar;
use super::walk::{Contents, contents, is_link, names_folder};
use crate::problem::{Problem, with_help};

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "FROM")]
    sources: Vec<OsString>,
    /// A file; or a folder, if it ends in /, is a local one, or several files are copied
    #[arg(value_name = "TO")]
    target: OsString,
    /// Copy what is inside each source folder into TO
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
}

/// Stops at the first failure. The files before it stay copied.
pub fn run(args: &Args, files: &FileSystems, report: &mut Value) -> Result<()> {
    let mut copied = Vec::new();
    let outcome = copy_each(args, files, &mut copied);
    report["copied"] = copied.into();
    outcome
}

fn copy_each(args: &Args, files: &FileSystems, copied: &mut Vec<Value>) -> Result<()> {
    let (pairs, folders) = plan(args, files)?;
    folders
        .iter()
        .try_for_each(|(from, to)| keep_private(from, to))?;
    crate::interrupt::watch();
    for (from, to) in pairs {
        let bar = Bar::new(&from);
        let size = match files.copy_with_progress(&from, &to, |done, total| bar.show(done, total)) {
            Err(error) if error.kind() == ErrorKind::IsADirectory && *error.location() == from => {
                bail!(Problem::of(&error).with_help("copy what is inside it with --recursive"))
            }
            result => result?,
        };
        bar.finish();
        copied.push(json!({ "from": from.to_string(), "to": to.to_string(), "size": size }));
    }
    Ok(())
}

/// Makes the copy of a local folder that not everyone may enter, with that folder's permissions.
#[cfg(unix)]
fn keep_private(from: &Location, to: &Location) -> Result<()> {
    use std::fs::{self, DirBuilder};
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};

    let (Some(source), Some(copy)) = (from.as_path(), to.as_path()) else {
        return Ok(());
    };
    let source = source.metadata()?;
    if source.mode() & 0o005 == 0o005 {
        return Ok(());
    }
    if let Ok(existing) = copy.metadata() {
        if existing.mode() & !source.mode() & 0o011 != 0 {
            tracing::warn!("{to} exists, and is open to users who may not enter {from}");
        }
        return Ok(());
    }
    let make = || {
        copy.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new()
            .mode(source.mode() & 0o007 | 0o700)
            .create(copy)?;
        // The copy's group need not be the source's.
        let made = copy.metadata()?;
        if made.gid() == source.gid() {
            let mode = made.mode() | source.mode() & 0o050;
            let _ = fs::set_permissions(copy, PermissionsExt::from_mode(mode));
        }
        std::io::Result::Ok(())
    };
    anyhow::Context::with_context(make(), || format!("cannot create the folder {to}"))
}

#[cfg(not(unix))]
fn keep_private(_: &Location, _: &Location) -> Result<()> {
    Ok(())
}

type Pairs = Vec<(Location, Location)>;

/// The files to copy and the folders that hold them, each folder before those inside it. Every pair
/// is known before the first copy, so a folder can be copied into itself.
fn plan(args: &Args, files: &FileSystems) -> Result<(Pairs, Pairs)> {
    ensure!(!args.target.is_empty(), "the destination is empty");
    let target = Location::new(&args.target);
    let is_into = args.sources.len() > 1
        || names_folder(&target)
        || target.as_path().is_some_and(|path| path.is_dir());
    let (mut pairs, mut folders) = (Vec::new(), Vec::new());
    for source in args.sources.iter().map(Location::new) {
        if args.recursive
            && let Contents::Folder(found) = contents(files, &source, true)?
        {
            folders.push((source.clone(), target.clone()));
            for (path, metadata) in found {
                let from = source.join(&path);
                if !metadata.is_folder() {
                    pairs.push((from, target.join(path)));
                } else if is_link(&from) {
                    tracing::warn!("{from} is a link to a folder, and is not copied");
                } else {
                    folders.push((from, target.join(path)));
                }
            }
        } else if is_into {
            let name = source.file_name().ok_or_else(|| {
                with_help(
                    format!("{source} has no file name"),
                    "give the destination's whole name",
                )
            })?;
            pairs.push((source, target.join(name)));
        } else {
            pairs.push((source, target.clone()));
        }
    }
    let mut targets = HashSet::new();
    if let Some((_, twice)) = pairs.iter().find(|(_, to)| !targets.insert(to)) {
        bail!("two files would be copied to {twice}");
    }
    folders.sort_by_key(|(_, to)| to.as_path().map(|path| path.components().count()));
    Ok((pairs, folders))
}
