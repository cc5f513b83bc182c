//! `opdock doctor`: plugins, devices and backends; what was chosen, and why.

mod backends;
mod devices;
mod plugins;

use std::process::ExitCode;

use anyhow::Result;
use opdock_abi::{OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR};
use serde_json::{Value, json};
use tracing::subscriber::{self, NoSubscriber};

use crate::options::Shared;
use crate::problem::Problem;
use crate::{ending, runtime, terminal};

/// One part of the report, in both of its forms.
struct Section {
    title: &'static str,
    /// One for each thing listed; it may have several lines.
    entries: Vec<String>,
    json: Value,
}

/// Fails only when something that the user asked for by name cannot be had.
pub fn run(shared: &Shared) -> Result<ExitCode> {
    // The report lists each broken file, so a warning would say it twice.
    let (runtime, refused) = subscriber::with_default(NoSubscriber::new(), || {
        runtime::open_despite_errors(opdock::Runtime::builder(), runtime::plugins(shared), shared)
    })?;
    let selector = runtime::selector(&runtime, shared)?.quiet(true);

    let plugins = plugins::load_each(&runtime);
    let drivers = devices::survey(&selector);
    let selection = selector.select();
    let sections = [
        ("plugins", plugins),
        ("failed", plugins::failed(&runtime)),
        ("shadowed", plugins::shadowed(&runtime)),
        ("drivers", drivers),
        ("selection", devices::selection(&selection)),
        ("backends", backends::probe_each(&runtime)),
    ];
    let (text, report) = assemble(sections);
    if !shared.json {
        terminal::print(text)?;
    }

    let is_named = |path| shared.plugins.iter().any(|named| named == path);
    let failed = runtime.failed();
    let failed = failed.iter().map(|failed| &failed.error);
    let mut unusable =
        (refused.iter()).chain(failed.filter(|error| error.path().is_some_and(is_named)));
    let outcome = match (selection, unusable.next()) {
        (Err(error), _) => Err(error.into()),
        (_, Some(error)) => {
            let text = "a path given with --plugin cannot be used; the report says why";
            Err(Problem::new(Problem::of(error).code(), text).into())
        }
        _ => Ok(()),
    };
    ending::conclude(report, outcome, shared)
}

/// The report as text, and as JSON.
fn assemble(sections: impl IntoIterator<Item = (&'static str, Section)>) -> (String, Value) {
    let (version, abi) = (
        env!("CARGO_PKG_VERSION"),
        format!("{OPDOCK_ABI_MAJOR}.{OPDOCK_ABI_MINOR}"),
    );
    let mut text = format!("opdock {version}, plugin ABI {abi}\n");
    let mut report = json!({ "version": version, "abi": abi });
    for (
        key,
        Section {
            title,
            entries,
            json,
        },
    ) in sections
    {
        report[key] = json;
        if !entries.is_empty() {
            text.extend(["\n", title, "\n"]);
        }
        for entry in entries {
            text.extend(["  ", &entry.replace('\n', "\n    "), "\n"]);
        }
    }
    (text, report)
}
