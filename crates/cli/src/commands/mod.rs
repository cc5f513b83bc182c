//! One module for each command.

mod call;
mod ops;

use std::process::ExitCode;

use anyhow::Result;

use crate::options::Shared;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List signatures, and which devices have kernels
    Ops(ops::Args),
    /// Call one op
    Call(call::Args),
}

impl Command {
    pub fn run(self, shared: &Shared) -> Result<ExitCode> {
        match self {
            Self::Ops(args) => ops::run(&args, shared),
            Self::Call(args) => call::run(&args, shared),
        }
    }
}
