//! `opdock completions`: a script that lets a shell complete commands and options.

use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

use crate::{options, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // The generator panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut options::grammar(), "opdock", &mut script);
    terminal::write_stdout(&script)?;
    Ok(ExitCode::SUCCESS)
}
