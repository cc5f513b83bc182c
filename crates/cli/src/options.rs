//! The command line's grammar, and the options that all commands share.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;

use clap::{Args, CommandFactory, FromArgMatches, Parser};
use clap_lex::OsStrExt;
use opdock::tensor::DeviceId;

use crate::commands::Command;

const AFTER_HELP: &str = "\
Environment:
  OPDOCK_PLUGIN_PATH  Plugin files and folders, after those of --plugin
  OPDOCK_DEVICE       The device when there is no --device
  OPDOCK_LOG          What to log to stderr: off, error, warn (the default), info, debug or trace

Exit status: 0 on success, 1 on failure, 2 on wrong usage.";

/// Load, diagnose and run native ML plugins.
#[derive(Parser)]
#[command(name = "opdock", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// No doc comment: clap would make it every command's description.
#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// Add a plugin file, or every plugin in a folder; may be repeated
    #[arg(long = "plugin", value_name = "PATH", value_hint = clap::ValueHint::AnyPath, value_parser = crate::location::library_path())]
    pub plugins: Vec<PathBuf>,
    /// Let a plugin take names that are taken, so that the last --plugin wins
    #[arg(long = "override")]
    pub overriding: bool,
    /// Use exactly this device [default: the first of CUDA, HIP and the CPU that can do the job]
    #[arg(long, value_name = "KIND[:N]")]
    pub device: Option<DeviceId>,
    /// Print the result, or the error, as one JSON object
    #[arg(long)]
    pub json: bool,
    /// Load libraries without first trying them in a child process
    #[arg(long)]
    pub no_trial: bool,
    /// Leave out the plugins that are linked into this program
    #[arg(long)]
    pub no_built_ins: bool,
}

/// Reads the process's arguments. Shared options may come before or after a command's name.
pub fn parse() -> Result<(Command, Shared), clap::Error> {
    let matches = grammar().try_get_matches()?;
    let mut shared = Shared::default();
    let mut level = Some(&matches);
    while let Some(matches) = level {
        let here = Shared::from_arg_matches(matches)?;
        shared.plugins.extend(here.plugins);
        shared.device = here.device.or(shared.device);
        shared.overriding |= here.overriding;
        shared.json |= here.json;
        shared.no_trial |= here.no_trial;
        shared.no_built_ins |= here.no_built_ins;
        level = matches.subcommand().map(|(_, matches)| matches);
    }
    Ok((Cli::from_arg_matches(&matches)?.command, shared))
}

/// Whether `--json` is among the process's arguments, for when they do not parse.
pub fn mentions_json() -> bool {
    (std::env::args_os().skip(1))
        .take_while(|argument| argument != "--")
        .any(|argument| argument == "--json")
}

/// Every command and option.
pub fn grammar() -> clap::Command {
    with_shared_options(Cli::command())
}

// With clap's own `global`, a `--plugin` after the command would discard those before it.
fn with_shared_options(command: clap::Command) -> clap::Command {
    Shared::augment_args(command).mut_subcommands(with_shared_options)
}

/// A fault in the command line that clap cannot see. The process exits with 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// A `NAME=VALUE` argument. The value may be a path, which need not be UTF-8.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub name: String,
    pub value: OsString,
}

impl Assignment {
    pub fn parse(argument: OsString) -> Result<Self, &'static str> {
        let (name, value): (&OsStr, _) =
            argument.split_once("=").ok_or("write it as NAME=VALUE")?;
        match name.to_str() {
            Some("") => Err("the name before `=` is empty"),
            Some(name) => Ok(Self {
                name: name.to_owned(),
                value: value.to_owned(),
            }),
            None => Err("the name before `=` is not UTF-8"),
        }
    }

    pub fn check_unique<'a>(
        all: impl IntoIterator<Item = &'a Self>,
        what: &str,
    ) -> anyhow::Result<()> {
        let mut seen = HashSet::new();
        match all
            .into_iter()
            .find(|assignment| !seen.insert(&assignment.name))
        {
            Some(Self { name, .. }) => {
                Err(UsageError(format!("{what} `{name}` is given twice")).into())
            }
            None => Ok(()),
        }
    }
}
