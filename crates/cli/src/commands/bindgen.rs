//! `opdock bindgen`: typed Rust wrappers for a plugin's ops.

use std::path::PathBuf;

use anyhow::Result;
use opdock::{Problem, host};
use opdock_bindgen::{Bindings, Error};
use serde_json::{Value, json};

use crate::options::Shared;

#[derive(clap::Args)]
pub struct Args {
    /// A plugin for any machine, which is read and not run
    #[arg(value_parser = crate::location::library_path())]
    path: PathBuf,
    /// Write the module to this file, and not to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let bindings = Bindings::from_library(&args.path).map_err(problem)?;
    if let Some(file) = &args.out {
        let id = opdock::dynlib::FileId::of;
        if id(file).ok() == Some(id(&args.path)?) {
            anyhow::bail!("--out names the plugin itself, which would be overwritten");
        }
        bindings.write(file).map_err(problem)?;
    } else {
        shared.print(bindings.source())?;
    }
    *report = json!({
        "path": args.out.as_ref().map(|file| file.to_string_lossy()),
        "source": args.out.is_none().then(|| bindings.source()),
    });
    Ok(())
}

/// Gives the error the code that other commands have for the same fault.
fn problem(error: Error) -> Problem {
    let problem = Problem::of(&error);
    match error {
        Error::Library(error) => Problem::of(&error),
        Error::NotAPlugin { .. } => problem.with_code(host::Cause::NotAPlugin.code()),
        Error::Manifest { cause, .. } => problem.with_code(host::Cause::Manifest(cause).code()),
        Error::Write { cause, .. } => problem.with_code(Problem::of(&cause).code()),
        _ => problem,
    }
}
