//! One module for each command.

mod bindgen;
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

use std::process::ExitCode;

use anyhow::Result;

use crate::options::Shared;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List plugins, devices and backends; what was chosen, and why
    Doctor,
    /// Describe any shared library, without running it
    Inspect(inspect::Args),
    /// Say whether any shared library loads, and if not, why
    Check(check::Args),
    /// List signatures, and which devices have kernels
    Ops(ops::Args),
    /// Call one op
    Call(call::Args),
    /// Run a model
    Run(run::Args),
    /// Generate typed Rust wrappers for a plugin's ops
    Bindgen(bindgen::Args),
    /// Create a plugin project
    New(new::Args),
    /// Test a device's memory, and each of its kernels against the CPU's
    Selftest,
    /// List, print and copy files, by path or URI
    Fs(fs::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Command {
    pub fn run(self, shared: &Shared) -> Result<ExitCode> {
        match self {
            Self::Doctor => doctor::run(shared),
            Self::Inspect(args) => inspect::run(&args, shared),
            Self::Check(args) => check::run(&args, shared),
            Self::Ops(args) => ops::run(&args, shared),
            Self::Call(args) => call::run(&args, shared),
            Self::Run(args) => run::run(&args, shared),
            Self::Bindgen(args) => bindgen::run(&args, shared),
            Self::New(args) => new::run(&args, shared),
            Self::Fs(args) => fs::run(&args, shared),
            Self::Completions(args) => completions::run(&args, shared),
            Self::Selftest => selftest::run(shared),
        }
    }
}
