//! One module for each command.

mod call;
pub mod check;
mod doctor;
mod inspect;
mod ops;
mod run;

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
        }
    }
}
