//! `opdock check FOLDER`: does all of a bundle load, and what does it take from outside.

use std::path::Path;

use anyhow::{Result, ensure};
use opdock::Trial;
use opdock::dynlib::{self, Bundle, BundleFile, Cause, Outside, Platform};
use serde_json::{Value, json};

use super::{Passed, check, check_without_pytorch, misses_pytorch, to_json};
use crate::options::Shared;
use crate::problem::Problem;
use crate::terminal::{self, escape};

struct Outcome<'a> {
    file: &'a BundleFile,
    /// Whether it was loaded, and not only read.
    was_loaded: bool,
    result: Result<Passed>,
}

pub fn run(
    asked: &Path,
    bundle: &Bundle,
    trial: Option<&Trial>,
    shared: &Shared,
    report: &mut Value,
) -> Result<()> {
    for dir in &bundle.search_dirs {
        // SAFETY: the user named this bundle so that its libraries would run.
        unsafe { dynlib::add_search_dir(dir) };
    }
    let mut outcomes: Vec<_> = (bundle.files.iter())
        .map(|file| judge(file, bundle, trial, shared))
        .collect();
    // The dependencies of a program or of a Python module have not run yet.
    let loaded: Vec<_> = (outcomes.iter().filter(|it| it.was_loaded))
        .map(|it| &it.file.path)
        .collect();
    for outcome in &mut outcomes {
        let BundleFile {
            path,
            needed_by,
            runs_here,
            ..
        } = outcome.file;
        if trial.is_some()
            && *runs_here
            && needed_by.as_ref().is_some_and(|it| !loaded.contains(&it))
        {
            // Alone it may lack what its user gives it, so only a fault in its own code counts.
            let is_own = |error: &anyhow::Error| {
                error
                    .downcast_ref()
                    .and_then(dynlib::Error::trial)
                    .is_some()
            };
            if let Some(error) = check(path, trial).err().filter(is_own) {
                outcome.result = Err(error);
            }
        }
    }
    let root = std::path::absolute(asked)?;
    let short = |path: &Path| {
        path.strip_prefix(&root)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    let failed = outcomes.iter().filter(|it| it.result.is_err()).count();

    let file_json = |outcome: &Outcome| {
        let mut json = to_json(&outcome.file.path, &outcome.result);
        json["platforms"] = outcome
            .file
            .platforms
            .iter()
            .map(ToString::to_string)
            .collect();
        json["loaded"] = outcome.was_loaded.into();
        json
    };
    let outside_json = |it: &Outside| {
        let found = it.found.as_deref().map(Path::to_string_lossy);
        json!({ "name": it.name, "needed_by": it.needed_by.to_string_lossy(), "path": found, "provider": it.provider })
    };
    let versions = bundle.needed_versions.iter();
    *report = json!({
        "path": asked.to_string_lossy(),
        "ok": failed == 0,
        "files": outcomes.iter().map(file_json).collect::<Vec<_>>(),
        "outside": bundle.outside.iter().map(outside_json).collect::<Vec<_>>(),
        "needed_versions": versions.map(|(name, _)| name).collect::<Vec<_>>(),
        "oldest_glibc": bundle.oldest_glibc(),
    });

    for Outcome {
        file,
        was_loaded,
        result,
    } in &outcomes
    {
        let name = short(&file.path);
        let passed = match result {
            Ok(passed) => passed,
            Err(error) => {
                shared.print(escape(&format!("failed: {name}")))?;
                terminal::note(format_args!("error: {}", Problem::of(&**error)));
                continue;
            }
        };
        let how = match (&file.needed_by, was_loaded) {
            (Some(user), _) => format!("needed by {}", short(user)),
            (None, true) => "loads".to_owned(),
            (None, false) => {
                let platforms: Vec<_> = file
                    .platforms
                    .iter()
                    .map(|it| format!("{} on {}", it.os, it.architecture))
                    .collect();
                format!("for {}; read but not run", platforms.join(" and "))
            }
        };
        shared.print(escape(&format!("ok: {name} ({how})")))?;
        for warning in &passed.warnings {
            terminal::note(format_args!("warning: {warning}"));
        }
    }
    for line in summary(bundle, short) {
        shared.print(escape(&line))?;
    }
    let (path, total) = (
        escape(&asked.to_string_lossy()).into_owned(),
        outcomes.len(),
    );
    let message =
        format!("{failed} of the {total} programs and libraries in {path} would not load");
    ensure!(failed == 0, Problem::new("checks_failed", message));
    Ok(())
}

/// Loads a library that the files leave no doubt of, unless loading another loads it too.
fn judge<'a>(
    file: &'a BundleFile,
    bundle: &Bundle,
    trial: Option<&Trial>,
    shared: &Shared,
) -> Outcome<'a> {
    let may_run = trial.is_some() && !file.is_program && file.platforms.contains(&Platform::host());
    if may_run && (file.result.as_ref()).is_err_and(|error| misses_pytorch(&file.path, error)) {
        return Outcome {
            file,
            was_loaded: true,
            result: check_without_pytorch(&file.path, shared),
        };
    }
    let as_read = || {
        let warnings = file.result.clone()?.iter().map(Problem::from).collect();
        Ok(Passed {
            plugin: None,
            warnings,
        })
    };
    let can_load = file.runs_here && !file.is_program && file.needed_by.is_none();
    let loaded = (trial.filter(|_| can_load && file.result.is_ok()))
        .map(|trial| check(&file.path, Some(trial)))
        .filter(|result| {
            !result
                .as_ref()
                .is_err_and(|error| needs_its_host(error, bundle))
        });
    Outcome {
        file,
        was_loaded: loaded.is_some(),
        result: match loaded {
            None => as_read(),
            Some(result) => result.and_then(|mut passed| {
                let mut warnings = as_read()?.warnings;
                passed
                    .warnings
                    .retain(|it| !warnings.iter().any(|read| read.code() == it.code()));
                warnings.append(&mut passed.warnings);
                Ok(Passed { warnings, ..passed })
            }),
        },
    }
}

/// Whether a library failed only because what it is meant to be loaded into is not there.
fn needs_its_host(error: &anyhow::Error, bundle: &Bundle) -> bool {
    match error
        .downcast_ref::<dynlib::Error>()
        .map(dynlib::Error::cause)
    {
        Some(Cause::NeedsPython { .. } | Cause::NeedsOnnxRuntime) => true,
        Some(Cause::UndefinedSymbol { symbol, others, .. }) => {
            let defined = bundle.global_symbols();
            others
                .iter()
                .chain([symbol])
                .all(|name| defined.contains(name))
        }
        _ => false,
    }
}

fn summary(bundle: &Bundle, short: impl Fn(&Path) -> String) -> Vec<String> {
    let (system, rest): (Vec<_>, Vec<_>) =
        (bundle.outside.iter()).partition(|it| it.provider == Some("the system"));
    let mut lines = vec![format!("taken from outside: {}", bundle.outside.len())];
    if !system.is_empty() {
        let names: Vec<_> = system.iter().map(|it| &*it.name).collect();
        lines.push(format!("  from the system: {}", names.join(", ")));
    }
    lines.extend(rest.iter().map(|it| {
        let found = it
            .found
            .as_ref()
            .map(|path| format!(" => {}", path.display()));
        let from = it.provider.map(|provider| format!(", from {provider}"));
        let (found, from) = (found.unwrap_or_default(), from.unwrap_or_default());
        format!("  {}{found}{from} (for {})", it.name, short(&it.needed_by))
    }));
    lines.extend(bundle.needed_versions.iter().map(|(version, file)| {
        let what = match version.split_once('_') {
            Some(("GLIBC", number)) => format!("oldest glibc: {number}"),
            Some(("macOS", number)) => format!("oldest macOS: {number}"),
            _ => format!("needs version: {version}"),
        };
        format!("{what} (for {})", short(file))
    }));
    lines
}
