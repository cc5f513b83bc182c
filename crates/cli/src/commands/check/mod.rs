//! `opdock check`: does a library load, and if not, why.
#![allow(
    unsafe_code,
    reason = "passes on the user's decision to trust a library"
)]

mod folder;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use opdock::dynlib::{self, Library, Symbol, Task};
use opdock::host::{self, Build, Settings};
use opdock::torch::Abi;
use opdock::{LoadFlags, Manifest, Runtime, Trial};
use serde_json::{Value, json};

use crate::manifest_json::manifest_json;
use crate::options::{Shared, parse_seconds};
use crate::problem::Problem;
use crate::terminal::{self, escape};
use crate::{runtime, torch};

/// The trial task that starts a plugin. Its reply is empty, or a JSON array of the problem's
/// code, message and remedies.
const TASK: &str = "the check of its plugin's init";

#[derive(clap::Args)]
pub struct Args {
    /// A shared library, which need not be an opdock plugin, or a folder to check as a bundle
    #[arg(value_parser = crate::location::library_path())]
    path: PathBuf,
    /// How long the library's start-up code and destructors may take [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
}

#[derive(Default)]
struct Passed {
    plugin: Option<Manifest>,
    warnings: Vec<Problem>,
}

pub fn run(args: &Args, shared: &Shared, report: &mut Value) -> Result<()> {
    let trial = runtime::trial(shared).map(|trial| {
        trial
            .timeout(args.timeout.unwrap_or(Trial::DEFAULT_TIMEOUT))
            .destructors(true)
    });
    // An empty folder may be what a container made of a missing file, which the check below says.
    let bundle = args.path.is_dir().then(|| dynlib::check_bundle(&args.path));
    if let Some(bundle) = bundle.transpose()?.filter(|it| !it.files.is_empty()) {
        return folder::run(&args.path, &bundle, trial.as_ref(), shared, report);
    }
    if args.path.is_dir() {
        terminal::note("warning: the folder has no program and no library");
    }
    // A bare name would be looked for on the loader's path.
    let path = match args.path.parent() == Some(Path::new("")) {
        true => Path::new(".").join(&args.path),
        false => args.path.clone(),
    };
    let mut result = check(&path, trial.as_ref());
    let error = result.as_ref().err().and_then(|error| error.downcast_ref());
    let needs_no_pytorch = error.is_some_and(|error| misses_pytorch(&path, error));
    if needs_no_pytorch {
        result = check_without_pytorch(&path, shared);
    }

    *report = to_json(&args.path, &result);
    let passed = result?;
    for warning in &passed.warnings {
        terminal::note(format_args!("warning: {warning}"));
    }
    let what = match passed.plugin {
        Some(it) => format!("and its plugin {} {} initialises", it.name(), it.version()),
        None if needs_no_pytorch => "with opdock standing in for PyTorch".to_owned(),
        None => "but it is not an opdock plugin: it has no manifest".to_owned(),
    };
    let path = args.path.display();
    shared.print(escape(&format!("ok: {path} loads, {what}")))
}

/// Loads the library and starts any plugin in it. With a trial, none of the library's code runs in
/// this process.
fn check(path: &Path, trial: Option<&Trial>) -> Result<Passed> {
    let plugin = read_plugin(path)?;
    let warnings = match (trial, &plugin) {
        // SAFETY: the user named this library so that it would run.
        (Some(trial), None) => unsafe { trial.load(path, LoadFlags::empty()) }?,
        (Some(trial), Some(_)) => {
            // SAFETY: the user named this library so that it would run.
            let reply = unsafe { trial.load_and_run(path, LoadFlags::empty(), TASK, &[]) }?;
            ensure!(reply.is_empty(), read_reply(&reply));
            dynlib::check(path).unwrap_or_default()
        }
        (None, _) => {
            // SAFETY: the user named this library so that it would run.
            let library = unsafe { Library::open(path) }?;
            if plugin.is_some() {
                start_plugin(&library)?;
            }
            library.warnings().to_vec()
        }
    };
    let warnings = warnings.iter().map(Problem::from);
    let warnings = warnings
        .chain(plugin.iter().flat_map(ignored_keys))
        .collect();
    Ok(Passed { plugin, warnings })
}

/// Whether the dependency that a library misses may be PyTorch, for which opdock stands in.
fn misses_pytorch(path: &Path, error: &dynlib::Error) -> bool {
    matches!(error.cause(), dynlib::Cause::MissingDependency { .. })
        && dynlib::inspect(path).is_ok_and(|file| Abi::of(&file) == Some(Abi::Stable))
}

fn check_without_pytorch(path: &Path, shared: &Shared) -> Result<Passed> {
    torch::load_alone(path, &[], shared).map(|_| Passed::default())
}

/// A host ignores unknown keys, so a misspelt `cpu` would turn its check off without a word.
fn ignored_keys(manifest: &Manifest) -> impl Iterator<Item = Problem> {
    manifest.unknown_entries().map(|(key, _)| {
        let message = format!(
            "the manifest's `{key}` line is ignored: it is misspelt (keys are in lower case), or is for a later version"
        );
        Problem::new("unknown_manifest_key", message)
    })
}

/// The manifest of a plugin that suits this host and CPU, or `None` for any other library.
fn read_plugin(path: &Path) -> Result<Option<Manifest>> {
    // SAFETY: the user named this library so that it would run.
    let build = unsafe { Build::read(path, Settings::new()) };
    let error = match build.and_then(|build| build.check_cpu().map(|()| build)) {
        Ok(build) => return Ok(Some(build.manifest().clone())),
        Err(error) => error,
    };
    // A library whose sections cannot be read may load all the same, but not as a plugin.
    let is_entry = |symbol: &Symbol| symbol.name.starts_with("opdock_plugin_");
    let has_entry = || dynlib::inspect(path).is_ok_and(|file| file.exports.iter().any(is_entry));
    match error.cause() {
        host::Cause::NotAPlugin | host::Cause::Library(_) if !has_entry() => Ok(None),
        host::Cause::Library(error) => Err(error.clone().into()),
        _ => Err(error.into()),
    }
}

fn start_plugin(library: &Library) -> Result<()> {
    let builder = Runtime::builder().built_ins(false).environment(true);
    // SAFETY: the library is loaded already, at the user's request.
    unsafe { builder.build()?.load(library.path()) }?;
    Ok(())
}

/// The child's side of the trial.
pub fn answer_trial(task: &Task) -> Option<Result<Vec<u8>, String>> {
    let library = task.library().filter(|_| task.name() == TASK)?;
    let reply = start_plugin(library).err().map(|error| {
        let problem = Problem::of(&*error);
        json!([problem.code(), problem.message(), problem.help()]).to_string()
    });
    Some(Ok(reply.unwrap_or_default().into_bytes()))
}

fn read_reply(reply: &[u8]) -> Problem {
    match serde_json::from_slice::<(String, String, Vec<String>)>(reply) {
        Ok((code, message, help)) => {
            (help.iter()).fold(Problem::new(&code, message), Problem::with_help)
        }
        Err(_) => Problem::new(Problem::OTHER, "its trial gave a malformed reply"),
    }
}

fn to_json(path: &Path, result: &Result<Passed>) -> Value {
    let passed = result.as_ref().ok();
    let warnings = passed.iter().flat_map(|passed| &passed.warnings);
    json!({
        "path": path.to_string_lossy(),
        "ok": passed.is_some(),
        "plugin": passed.and_then(|passed| passed.plugin.as_ref()).map(manifest_json),
        "warnings": warnings.collect::<Vec<_>>(),
        "error": result.as_ref().err().map(|failure| failure_json(path, failure)),
    })
}

fn failure_json(path: &Path, failure: &anyhow::Error) -> Value {
    let (culprit, chain, loader_message) = match failure.downcast_ref::<dynlib::Error>() {
        Some(error) => (error.culprit(), error.chain(), error.loader_message()),
        // The library is sound, and the plugin in it is not.
        None => (path, &[][..], None),
    };
    let mut json = json!(Problem::of(&**failure));
    json["culprit"] = culprit.to_string_lossy().into();
    json["chain"] = chain.iter().map(|path| path.to_string_lossy()).collect();
    json["loader_message"] = loader_message.into();
    json
}
