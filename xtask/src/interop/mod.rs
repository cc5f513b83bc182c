//! Tests against third-party binaries and models.
//!
//! Each group is a module that installs what its tests need, and names it to them in environment
//! variables. The tests are `#[ignore]`d, in test targets whose names start with `interop`.

pub(crate) mod bench_peers;
mod bundles;
mod devices;
mod dlpack_header;
pub(crate) mod ecosystem;
mod install;
mod object_store;
mod onnxruntime;
mod pjrt;
mod providers;
pub(crate) mod ptx;
pub(crate) mod python_package;
pub(crate) mod python_peers;
pub(crate) mod tools;
mod torch;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

pub use install::{HubFile, Python};

use crate::process::{cargo, quoted, run};
use crate::workspace::Workspace;

#[rustfmt::skip]
const GROUPS: &[Group] = &[
    dlpack_header::DLPACK_HEADER,
    python_peers::NUMPY,
    python_peers::MINILM,
    object_store::S3,
    onnxruntime::ONNXRUNTIME,
    bundles::BUNDLES,
    providers::PROVIDERS,
    pjrt::PJRT,
    devices::DEVICES,
    ecosystem::TVM,
    torch::TORCH,
    ecosystem::DLPACK,
    ecosystem::CANDLE,
    python_package::PYTHON,
];

/// Test targets that need the same things installed.
struct Group {
    name: &'static str,
    /// The names of the test targets, which are unique in the workspace.
    tests: &'static [&'static str],
    install: fn(&mut Setup) -> Result<()>,
}

/// Installs things for a group under `target/interop`, and collects its tests' variables.
#[derive(Debug)]
pub struct Setup {
    root: PathBuf,
    variables: Vec<(String, OsString)>,
}

impl Setup {
    /// Gives the group's tests an environment variable.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables
            .push((name.to_owned(), value.as_ref().to_owned()));
    }

    /// The variables that have been set.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&String, &OsString)> {
        self.variables.iter().map(|(name, value)| (name, value))
    }
}

/// The arguments of `test-interop`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The groups to run; all by default.
    #[arg(value_parser = PossibleValuesParser::new(GROUPS.iter().map(|group| group.name)))]
    groups: Vec<String>,
    /// Only install, and print the tests' variables as shell commands.
    #[arg(long)]
    env: bool,
}

pub(crate) fn test(options: &Options) -> Result<()> {
    let root = Workspace::read()?.target_dir.join("interop");
    let is_chosen = |group: &&Group| {
        options.groups.is_empty() || options.groups.iter().any(|name| name == group.name)
    };
    let mut failed = Vec::new();
    for group in GROUPS.iter().filter(is_chosen) {
        let setup = Setup {
            root: root.clone(),
            variables: Vec::new(),
        };
        if let Err(error) = test_group(group, setup, options) {
            eprintln!("error: {error:#}");
            failed.push(group.name);
        }
    }
    ensure!(
        failed.is_empty(),
        "these groups failed: {}",
        failed.join(", ")
    );
    Ok(())
}

fn test_group(group: &Group, mut setup: Setup, options: &Options) -> Result<()> {
    (group.install)(&mut setup)
        .with_context(|| format!("cannot install what `{}` needs", group.name))?;
    if options.env {
        print_variables(&setup);
        return Ok(());
    }
    // With `--workspace`, features unify as they do for `test-fixtures`, so its build is reused.
    run(cargo()
        .args(["test", "--workspace", "--no-fail-fast"])
        .args(group.tests.iter().flat_map(|test| ["--test", test]))
        .args(["--", "--include-ignored", "--show-output"])
        .envs(setup.variables))
}

/// Prints the tests' variables as shell commands.
pub(crate) fn print_variables(setup: &Setup) {
    for (name, value) in setup.variables() {
        println!("export {name}={}", quoted(value));
    }
}

/// Checks that each `interop*` test target is in one group, as nothing else would run it.
pub(crate) fn check_groups() -> Result<()> {
    let packages = Workspace::read()?.packages;
    let mut targets: Vec<_> = packages
        .iter()
        .flat_map(|package| package.tests.iter().map(String::as_str))
        .filter(|name| name.starts_with("interop"))
        .collect();
    let mut claimed: Vec<_> = GROUPS
        .iter()
        .flat_map(|group| group.tests)
        .copied()
        .collect();
    targets.sort_unstable();
    claimed.sort_unstable();
    ensure!(
        targets == claimed,
        "the workspace has the test targets {targets:?}, but the groups in xtask/src/interop \
         name {claimed:?}"
    );
    Ok(())
}
