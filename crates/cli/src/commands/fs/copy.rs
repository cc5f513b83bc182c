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
    for (from, to) in plan(args, files)? {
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

/// Every pair is known before the first copy, so a folder can be copied into itself.
fn plan(args: &Args, files: &FileSystems) -> Result<Vec<(Location, Location)>> {
    ensure!(!args.target.is_empty(), "the destination is empty");
    let target = Location::new(&args.target);
    let is_into = args.sources.len() > 1
        || names_folder(&target)
        || target.as_path().is_some_and(|path| path.is_dir());
    let mut pairs = Vec::new();
    for source in args.sources.iter().map(Location::new) {
        if args.recursive
            && let Contents::Folder(found) = contents(files, &source, true)?
        {
            for (path, metadata) in found {
                let from = source.join(&path);
                if !metadata.is_folder() {
                    pairs.push((from, target.join(path)));
                } else if is_link(&from) {
                    tracing::warn!("{from} is a link to a folder, and is not copied");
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
    Ok(pairs)
}
