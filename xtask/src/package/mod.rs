//! Checks that the crates can be packaged, installed and depended on.

mod contents;
mod examples;
mod install;
mod python;
mod scratch;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;

use self::scratch::Scratch;
use crate::process::run;

/// The arguments of `package`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// By default, all of them. `quick` reads the working tree, and the others a clone of a commit.
    parts: Vec<Part>,
    /// The commit to check.
    #[arg(long, default_value = "HEAD")]
    rev: String,
    /// Work in this folder outside the checkout and keep it, so that later runs reuse its builds.
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    /// Metadata, each package's files, and the facade's default dependencies. Compiles nothing.
    Quick,
    /// `cargo package --workspace`.
    Verify,
    /// Each feature of each crate builds alone.
    Features,
    /// The command line works when it is installed from git.
    Git,
    /// The command line works when it is installed from the packages.
    Crates,
    /// A project with one dependency, by git URL, runs that crate's README.
    Examples,
    /// The Python package works when pip installs it from its folder, from a wheel and from git.
    Python,
}

pub fn check(options: &Options) -> Result<()> {
    let parts = match options.parts.as_slice() {
        [] => Part::value_variants(),
        parts => parts,
    };
    let mut scratch = None;
    for part in parts {
        let start = Instant::now();
        let mut in_scratch = |check: fn(&Scratch) -> Result<()>| {
            let scratch = match &mut scratch {
                Some(scratch) => scratch,
                none => none.insert(Scratch::new(options.scratch.as_deref(), &options.rev)?),
            };
            scratch.forget_own_builds()?;
            check(scratch)
        };
        let name = format!("{part:?}").to_lowercase();
        match part {
            Part::Quick => contents::check(),
            Part::Verify => in_scratch(|scratch| run(&mut scratch.package())),
            Part::Features => in_scratch(features),
            Part::Git => in_scratch(install::from_git),
            Part::Crates => in_scratch(install::from_packages),
            Part::Examples => in_scratch(examples::check),
            Part::Python => in_scratch(python::check),
        }
        .with_context(|| format!("the part `{name}` failed"))?;
        println!("== {name} passed in {} s", start.elapsed().as_secs());
    }
    Ok(())
}

fn features(scratch: &Scratch) -> Result<()> {
    let shipped = scratch.workspace.shipped();
    for package in shipped.filter(|package| !package.features.is_empty()) {
        for feature in std::iter::once("").chain(package.features.iter().map(String::as_str)) {
            run(scratch
                .cargo(&scratch.source, "build")
                .args(["--locked", "--package", &package.name])
                .args(["--no-default-features", "--features", feature]))?;
        }
    }
    Ok(())
}
