//! The options that all commands share, and the form of argument that several have.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgMatches, Args, FromArgMatches};
use clap_lex::OsStrExt;
use opdock::fs::Location;
use opdock::tensor::DeviceId;

use crate::problem::usage;

// This has no doc comment, because clap would make one every command's description.
#[derive(Debug, Args)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// Add a library of any kind that opdock takes, or every plugin in a folder; may be repeated
    #[arg(long = "plugin", value_name = "PATH", value_hint = clap::ValueHint::AnyPath, value_parser = crate::location::library_path())]
    pub plugins: Vec<PathBuf>,
    /// Also look in this folder for dependencies, drivers and engines; may be repeated
    #[arg(long = "library-dir", value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub library_dirs: Vec<PathBuf>,
    /// Let a plugin take names that are taken, so that the last --plugin wins
    #[arg(long = "override")]
    pub overriding: bool,
    /// Use exactly this device [default: the first of CUDA, HIP and the CPU that can do the job]
    #[arg(long, value_name = "KIND[:N]")]
    pub device: Option<DeviceId>,
    /// Fail instead of falling back to the CPU
    #[arg(long)]
    pub require_gpu: bool,
    /// Keep compiled models in this folder, for later runs
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub cache: Option<PathBuf>,
    /// The most that the cache keeps, such as 500MB [default: 10GiB]
    #[arg(long, value_name = "SIZE")]
    pub cache_limit: Option<bytesize::ByteSize>,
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

impl Shared {
    /// Gathers the options from before and after the command's name.
    pub fn gather(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut shared = Self::from_arg_matches(matches)?;
        if let Some((_, matches)) = matches.subcommand() {
            let later = Self::gather(matches)?;
            shared.plugins.extend(later.plugins);
            shared.library_dirs.extend(later.library_dirs);
            shared.device = later.device.or(shared.device);
            shared.cache = later.cache.or(shared.cache);
            shared.cache_limit = later.cache_limit.or(shared.cache_limit);
            shared.overriding |= later.overriding;
            shared.require_gpu |= later.require_gpu;
            shared.json |= later.json;
            shared.no_trial |= later.no_trial;
            shared.no_built_ins |= later.no_built_ins;
        }
        Ok(shared)
    }

    /// Prints a result as text, unless `--json` keeps stdout for the report.
    pub fn print(&self, text: impl std::fmt::Display) -> anyhow::Result<()> {
        if self.json {
            return Ok(());
        }
        crate::terminal::print(text)
    }
}

/// Whether `--json` is among the process's arguments, for when they do not parse.
pub fn mentions_json() -> bool {
    (crate::arguments().iter().skip(1))
        .take_while(|argument| *argument != "--")
        .any(|argument| argument == "--json")
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .filter(|seconds| !seconds.is_zero())
        .ok_or("give a number of seconds above zero")
}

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
            // A URL's query has `=` too. As a name, its secrets would reach later messages.
            Some(name) if Location::new(name).uri().is_some() => Err("write it as NAME=VALUE"),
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
            Some(Self { name, .. }) => Err(usage(format!("{what} `{name}` is given twice")).into()),
            None => Ok(()),
        }
    }
}
