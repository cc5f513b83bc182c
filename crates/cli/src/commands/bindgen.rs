//! `opdock bindgen`: typed Rust wrappers, or Python stubs, for a plugin's ops.

use std::path::{Path, PathBuf};

use anyhow::Result;
use opdock::fs::{FileSystems, Location};
use opdock::{Module, Problem, Signature, host};
use opdock_bindgen::{Bindings, Error};
use serde_json::{Value, json};

use crate::options::Shared;
use crate::torch;

#[derive(clap::Args)]
pub struct Args {
    /// A plugin for any machine, which is read and not run, or a library of PyTorch ops, which is loaded
    #[arg(value_parser = crate::location::library_path())]
    path: PathBuf,
    /// Write the module to this file, and not to stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Give a PyTorch op a stricter signature than its schema; may be repeated
    #[arg(long = "signature", value_name = "SIGNATURE")]
    signatures: Vec<Signature>,
    /// What to write: a Rust module, or Python type stubs [default: python for a .pyi file, else rust]
    #[arg(long, value_enum)]
    lang: Option<Language>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    Python,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let is_stub = (args.out.as_ref()).is_some_and(|file| file.extension() == Some("pyi".as_ref()));
    let is_python = matches!(
        (args.lang, is_stub),
        (Some(Language::Python), _) | (None, true)
    );
    // Only loading tells the ops of a library for PyTorch.
    let loaded = (torch::is_for_pytorch(&args.path) || !args.signatures.is_empty())
        .then(|| torch::load_alone(&args.path, &args.signatures, shared))
        .transpose()?;
    for (name, reason) in loaded.iter().flat_map(Module::unavailable_ops) {
        tracing::warn!("{name} gets no wrapper: {reason}");
    }
    let bindings = match (&loaded, is_python) {
        (Some(module), true) => Bindings::python_stubs_from_manifest(module.manifest()),
        (Some(module), false) => Bindings::from_manifest(module.manifest()),
        (None, true) => Bindings::python_stubs(&args.path),
        (None, false) => Bindings::from_library(&args.path),
    };
    let bindings = bindings.map_err(problem)?;
    if let Some(file) = &args.out {
        let id = opdock::dynlib::FileId::of;
        if id(file).ok() == Some(id(&args.path)?) {
            anyhow::bail!("--out names the plugin itself, which would be overwritten");
        }
        // A device has nothing to lose.
        match file.is_file() || !file.exists() {
            true => write_whole(file, bindings.source())?,
            false => bindings.write(file).map_err(problem)?,
        }
    } else {
        shared.print(bindings.source())?;
    }
    *report = json!({
        "path": args.out.as_ref().map(|file| file.to_string_lossy()),
        "source": args.out.is_none().then(|| bindings.source()),
    });
    Ok(())
}

/// Writes a file whole or not at all. One that already holds the text is left alone.
fn write_whole(file: &Path, text: &str) -> Result<()> {
    let has_size = file
        .metadata()
        .is_ok_and(|old| old.len() == text.len() as u64);
    if !(has_size && std::fs::read(file).is_ok_and(|old| old == text.as_bytes())) {
        crate::interrupt::watch();
        FileSystems::new().write(Location::path(file), text)?;
    }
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
