//! The command line's grammar, and one module for each command.

mod bindgen;
mod cache;
mod call;
pub mod check;
mod completions;
mod doctor;
mod fs;
mod inspect;
mod new;
mod ops;
mod run;
mod selftest;

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches};

use crate::options::Shared;
use crate::report::Report;

const AFTER_HELP: &str = "\
Environment:
  OPDOCK_PLUGIN_PATH  Plugin files and folders, after those of --plugin
  OPDOCK_DEVICE       The device when there is no --device
  OPDOCK_CACHE        The folder when there is no --cache
  OPDOCK_LOG          What to log to stderr: off, error, warn (the default), info, debug or trace

Exit status: 0 on success, 1 on failure, 2 on wrong usage.";

/// Load, diagnose and run native ML plugins.
#[derive(clap::Parser)]
#[command(name = "opdock", version, after_help = AFTER_HELP)]
pub enum Command {
    /// List plugins, devices and backends; what was chosen, and why
    Doctor,
    /// Describe any shared library, without running it
    Inspect(inspect::Args),
    /// Say whether any shared library, or all of a folder, loads, and if not, why
    Check(check::Args),
    /// List signatures, and which devices have kernels
    Ops(ops::Args),
    /// Call one op
    Call(call::Args),
    /// Run a model
    Run(run::Args),
    /// List or clear the compiled models that --cache has kept
    Cache(cache::Args),
    /// Generate typed Rust wrappers or Python stubs for a plugin's ops
    Bindgen(bindgen::Args),
    /// Create a plugin project; with --device cuda, hip or opencl, one with a GPU kernel
    New(new::Args),
    /// Test a device's memory, and each of its kernels against the CPU's
    Selftest(selftest::Args),
    /// List, print and copy files, by path or URI
    Fs(fs::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    /// Runs the command, which puts into `whole` what `--json` prints.
    pub fn run(self, shared: &Shared, whole: &mut Report) -> Result<()> {
        let report = &mut whole.json;
        crate::runtime::add_library_dirs(shared)?;
        match self {
            Self::Doctor => doctor::run(shared, report),
            Self::Inspect(args) => inspect::run(&args, shared, report),
            Self::Check(args) => check::run(&args, shared, report),
            Self::Ops(args) => ops::run(&args, shared, report),
            Self::Call(args) => call::run(&args, shared, whole),
            Self::Run(args) => run::run(&args, shared, whole),
            Self::Cache(args) => cache::run(&args, shared, report),
            Self::Bindgen(args) => bindgen::run(&args, shared, report),
            Self::New(args) => new::run(&args, shared, report),
            Self::Fs(args) => fs::run(&args, shared, report),
            Self::Completions(args) => completions::run(&args, grammar(), shared),
            Self::Selftest(args) => selftest::run(&args, shared, report),
        }
    }
}

/// Reads the process's arguments.
pub fn parse() -> Result<(Command, Shared), clap::Error> {
    let matches = grammar().try_get_matches_from(crate::arguments())?;
    let shared = Shared::gather(&matches)?;
    Ok((Command::from_arg_matches(&matches)?, shared))
}

/// Every command and option.
fn grammar() -> clap::Command {
    with_shared_options(Command::command())
}

/// Gives every command its own copy of the shared options. With clap's `global` instead, a
/// `--plugin` after the command's name would discard those before it.
fn with_shared_options(command: clap::Command) -> clap::Command {
    Shared::augment_args(command).mut_subcommands(with_shared_options)
}
