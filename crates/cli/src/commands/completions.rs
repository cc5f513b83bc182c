//! `opdock completions`: a script that lets a shell complete commands and options.

use anyhow::{Result, ensure};
use clap_complete::Shell;

use crate::options::Shared;
use crate::problem::usage;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(args: &Args, mut grammar: clap::Command, shared: &Shared) -> Result<()> {
    ensure!(
        !shared.json,
        usage("`completions` prints a script, so --json does not apply")
    );
    // The generator panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut grammar, "opdock", &mut script);
    terminal::write_stdout(&script).map(drop)
}
