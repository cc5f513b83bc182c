//! Compares the public Rust API with that of an earlier commit.
//!
//! Each side's API becomes a set of promises, such as "`Step::found` is a field of type
//! `Vec<PathBuf>`". The API may only grow, so every promise of the earlier commit must still be made.
//! Types are compared as they are written: making a parameter generic counts as a change.

mod api;
mod types;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::api::Api;
use crate::pins::UNSTABLE;
use crate::process::{cargo, output, run};
use crate::workspace::{self, Workspace};

/// The arguments of `semver`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The commit or tag of the last release.
    #[arg(default_value = "3062a8a")]
    rev: String,
}

pub fn check(options: &Options) -> Result<()> {
    let target = Workspace::read()?.target_dir.join("semver");
    let source = tempfile::tempdir()?;
    let archive = source.path().join("source.tar");
    run(Command::new("git")
        .current_dir(workspace::root())
        .args(["archive", &options.rev, "--output"])
        .arg(&archive))?;
    run(Command::new("tar")
        .current_dir(&source)
        .arg("-xf")
        .arg(&archive))?;

    let old = read_api(source.path(), &target, None)?;
    let new = read_api(workspace::root(), &target, Some(&old))?;
    let broken = old.broken_by(&new);
    ensure!(
        broken.is_empty(),
        "the API of {} is broken:\n{}",
        options.rev,
        broken.join("\n")
    );
    println!("all {} promises of {} hold", old.len(), options.rev);
    Ok(())
}

/// The API of the shipped libraries of the workspace at `root`, with all their features.
fn read_api(root: &Path, target: &Path, earlier: Option<&Api>) -> Result<Api> {
    let workspace = Workspace::read_at(root)?;
    let libraries: Vec<_> = (workspace.shipped())
        .filter(|package| package.is_library && !UNSTABLE.contains(&package.name.as_str()))
        .collect();
    let cargo_in_root = |subcommand| {
        let mut command = cargo();
        command.current_dir(root).arg(subcommand);
        command.arg("--target-dir").arg(target);
        command
    };
    // The two commits share a target folder, so that their dependencies are checked once. Cargo
    // cannot tell their own crates apart there, so those are removed first.
    let shipped = workspace.shipped();
    output(cargo_in_root("clean").args(shipped.flat_map(|package| ["--package", &package.name])))?;
    output(cargo_in_root("clean").arg("--doc"))?;
    run(cargo_in_root("doc")
        .args(["--lib", "--no-deps", "--all-features", "--locked"])
        .args(libraries.iter().flat_map(|library| ["-p", &library.name]))
        // A stable rustdoc writes JSON only with this variable set.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json"))?;

    let (mut crates, mut features) = (Vec::new(), BTreeSet::new());
    for library in libraries {
        let name = library.name.replace('-', "_");
        let path = target.join(format!("doc/{name}.json"));
        let json = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        crates.push(serde_json::from_slice(&json)?);
        features.extend(library.features.iter().map(|one| format!("{name}/{one}")));
    }
    Api::new(&crates, features, earlier)
}
