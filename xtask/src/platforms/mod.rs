//! Runs tests on other platforms than this machine's, which must be Debian 12 on x86-64.
//!
//! Cargo itself runs here. Its linker and its runner are scripts that enter the platform's
//! [`Layer`].

mod counts;
mod layer;
mod linux;
mod windows;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use self::counts::Counts;
use self::layer::Layer;
use crate::interop::{Setup, tools};
use crate::process::cargo_at;
use crate::workspace::Workspace;
use crate::{cross_check, interop};

const PLATFORMS: &[Platform] = &[
    windows::WINDOWS,
    linux::MUSL,
    linux::AARCH64,
    linux::GLIBC_2_17,
    linux::GLIBC_2_41,
];

/// Cargo's arguments for the tests that every platform runs.
const LOADER_TESTS: &[&str] = &["--package", "opdock-dynlib", "--lib", "--tests"];

struct Platform {
    name: &'static str,
    /// Rust's name for it.
    target: &'static str,
    /// Fills the layer, and sets what cargo and the tests need besides the common variables.
    install: fn(&mut Setup, &mut Layer) -> Result<()>,
    /// Runs the tests.
    test: fn(&mut Run) -> Result<()>,
}

/// The arguments of `test-platforms`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The platforms to test; all by default.
    #[arg(value_parser = PossibleValuesParser::new(PLATFORMS.iter().map(|platform| platform.name)))]
    platforms: Vec<String>,
    /// Run only the tests whose names contain this.
    #[arg(long)]
    filter: Option<String>,
    /// Only install, and print as shell commands the variables with which cargo builds and runs for
    /// one platform.
    #[arg(long, requires = "platforms")]
    env: bool,
}

/// The tests of one platform, as they run.
struct Run<'a> {
    setup: Setup,
    cargo: &'a Path,
    filter: Option<&'a str>,
    counts: Counts,
}

impl Run<'_> {
    /// A cargo that builds for the platform.
    fn cargo(&self, subcommand: &str) -> Command {
        let mut command = cargo_at(self.cargo);
        command.args([subcommand, "--locked"]);
        command.envs(self.setup.variables());
        command
    }

    /// Runs `cargo test` with these arguments, and counts the results.
    fn test(&mut self, args: &[&str]) -> Result<()> {
        let mut command = self.cargo("test");
        command.arg("--no-fail-fast").args(args);
        if !args.contains(&"--") {
            command.arg("--");
        }
        self.counts.add_run(command.args(self.filter))
    }
}

pub(crate) fn test(options: &Options) -> Result<()> {
    ensure!(
        !options.env || options.platforms.len() == 1,
        "--env takes one platform"
    );
    let dir = Workspace::read()?.target_dir.join("platforms");
    // This is the toolchain of `cross-check`, so that only one is installed.
    let tools = tools::rust_for(&cross_check::TARGETS)?;
    let is_chosen = |platform: &&Platform| {
        options.platforms.is_empty() || options.platforms.iter().any(|name| name == platform.name)
    };
    let (mut lines, mut failed) = (Vec::new(), Vec::new());
    for platform in PLATFORMS.iter().filter(is_chosen) {
        let mut run = Run {
            setup: tools::setup()?,
            cargo: &tools.join("cargo"),
            filter: options.filter.as_deref(),
            counts: Counts::default(),
        };
        let installed = install(platform, &mut run.setup, &dir, &tools)
            .with_context(|| format!("cannot install what `{}` needs", platform.name));
        if options.env {
            installed?;
            interop::print_variables(&run.setup);
            println!("export PATH='{}':\"$PATH\"", tools.display());
            return Ok(());
        }
        let result = installed
            .and_then(|()| (platform.test)(&mut run))
            .and_then(|()| run.counts.check());
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        lines.push(format!("{}: {verdict}. {}", platform.name, run.counts));
        if let Err(error) = result {
            eprintln!("error: {}: {error:#}", platform.name);
            failed.push(platform.name);
        }
    }
    println!("{}", lines.join("\n"));
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

fn install(platform: &Platform, setup: &mut Setup, dir: &Path, tools: &Path) -> Result<()> {
    let mut layer = Layer::new(platform.name, dir)?;
    // The platforms share a folder, and so the build scripts and procedural macros.
    setup.set("CARGO_TARGET_DIR", dir.join("build"));
    setup.set("CARGO_BUILD_TARGET", platform.target);
    setup.set("RUSTC", tools.join("rustc"));
    setup.set("RUSTDOC", tools.join("rustdoc"));
    // A stable toolchain builds `std` only with this set. Where that is needless it is set too,
    // because some build scripts run again whenever it changes.
    setup.set("RUSTC_BOOTSTRAP", "1");
    (platform.install)(setup, &mut layer)?;
    let target = platform.target.to_uppercase().replace('-', "_");
    setup.set(&format!("CARGO_TARGET_{target}_RUNNER"), layer.finish()?);
    Ok(())
}

/// Has cargo compile for the platform with these flags. Build scripts do not get them.
fn set_rustflags(setup: &mut Setup, linker: &Path, flags: &[&str]) {
    let linker = format!("-Clinker={}", linker.display());
    let flags = [&[&*linker], flags].concat();
    setup.set("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
}
