//! Tools that tasks other than the tests need.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::Setup;
use crate::process::run;
use crate::workspace::Workspace;

/// The first release at or above `rust-version` for which conda-forge has every target.
const RUST: &str = "1.96.0";

/// Installs under `target/interop`.
pub(crate) fn setup() -> Result<Setup> {
    Ok(Setup {
        root: Workspace::read()?.target_dir.join("interop"),
        variables: Vec::new(),
    })
}

/// The `bin` folder of a Rust toolchain for x86-64 Linux that has these targets too, and the source of `std`.
pub(crate) fn rust_for(targets: &[&str]) -> Result<PathBuf> {
    rust_of_version(RUST, targets)
}

/// As [`rust_for`], but of any release.
pub(crate) fn rust_of_version(version: &str, targets: &[&str]) -> Result<PathBuf> {
    let targets = targets.iter().chain(&["x86_64-unknown-linux-gnu"]);
    let specs: Vec<_> = targets
        .map(|target| format!("rust-std-{target}={version}"))
        .chain([format!("rust={version}"), format!("rust-src={version}")])
        .collect();
    let dir = setup()?.cached("rust", &specs, |dir| {
        run(Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--no-deps"])
            .args(["--override-channels", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(dir.join("env"))
            .args(&specs)
            // The package for Windows is marked as only for use there.
            .env("CONDA_OVERRIDE_WIN", "10"))
    })?;
    Ok(dir.join("env/bin"))
}
