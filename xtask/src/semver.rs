//! Compares the public Rust API with that of an earlier commit.

use std::process::Command;

use anyhow::Result;

use crate::interop::tools;
use crate::process::run;
use crate::workspace::{self, Workspace};

/// The arguments of `semver`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The commit or tag of the last release.
    rev: String,
    /// Check only this crate; may be repeated. By default, every shipped library.
    #[arg(short, long = "package", value_name = "NAME")]
    packages: Vec<String>,
}

pub fn check(options: &Options) -> Result<()> {
    let mut packages = options.packages.clone();
    if packages.is_empty() {
        let workspace = Workspace::read()?;
        let libraries = workspace.shipped().filter(|package| package.is_library);
        packages.extend(libraries.map(|package| package.name.clone()));
    }
    run(Command::new(tools::semver_checks()?)
        .current_dir(workspace::root())
        .args(["semver-checks", "--baseline-rev", &options.rev])
        // Whatever the version numbers say, the API may only grow.
        .args(["--release-type", "minor"])
        .args(packages.iter().flat_map(|name| ["--package", name])))
}
