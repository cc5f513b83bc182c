//! Tools that tasks other than the tests need.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::Setup;
use crate::process::{cargo, run};
use crate::workspace::Workspace;

/// The first release at or above `rust-version` for which conda-forge has every target.
const RUST: &str = "1.96.0";
const SEMVER_CHECKS: &str = "cargo-semver-checks@0.51.0";

fn setup() -> Result<Setup> {
    Ok(Setup {
        root: Workspace::read()?.target_dir.join("interop"),
        variables: Vec::new(),
    })
}

/// The `bin` folder of a Rust toolchain for x86-64 Linux that has these targets too.
pub(crate) fn rust_for(targets: &[&str]) -> Result<PathBuf> {
    let targets = targets.iter().chain(&["x86_64-unknown-linux-gnu"]);
    let specs: Vec<_> = targets
        .map(|target| format!("rust-std-{target}={RUST}"))
        .chain([format!("rust={RUST}")])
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

/// The cargo-semver-checks on the `PATH`, or else one that is built once, in several minutes.
pub(crate) fn semver_checks() -> Result<PathBuf> {
    let name = format!("cargo-semver-checks{}", env::consts::EXE_SUFFIX);
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&folders).map(|folder| folder.join(&name));
    if let Some(installed) = candidates.find(|path| path.is_file()) {
        return Ok(installed);
    }
    let dir = setup()?.cached("semver-checks", &[SEMVER_CHECKS], |dir| {
        run(cargo()
            .args(["install", "--debug", "--locked", SEMVER_CHECKS, "--root"])
            .arg(dir)
            .env("CARGO_PROFILE_DEV_DEBUG", "0"))
    })?;
    Ok(dir.join("bin").join(name))
}
