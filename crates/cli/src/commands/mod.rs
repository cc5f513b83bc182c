//! One module for each command.

use std::process::ExitCode;

use anyhow::Result;

use crate::options::Shared;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, shared: &Shared) -> Result<ExitCode> {
        match self {}
    }
}
