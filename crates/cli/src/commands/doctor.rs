//! `opdock doctor`: plugins, devices and backends; what was chosen, and why.

use anyhow::Result;
use opdock::Runtime;
use tracing::subscriber::{self, NoSubscriber};

use crate::options::Shared;
use crate::problem::Problem;
use crate::runtime;

/// Fails only if no device can be chosen, or a path that the user named cannot be used.
pub fn run(shared: &Shared, json: &mut serde_json::Value) -> Result<()> {
    runtime::exact_device(shared)?;
    // The report lists each broken file, so a warning would say it twice.
    let (runtime, refused) = subscriber::with_default(NoSubscriber::new(), || {
        runtime::open_despite_errors(Runtime::builder(), runtime::plugins(shared), shared)
    })?;
    let report = runtime.report();
    shared.print(&report)?;
    *json = serde_json::to_value(&report)?;

    let is_named = |path| shared.plugins.iter().any(|named| named == path);
    let failed = report.failed.iter().map(|failed| &failed.error);
    let mut unusable =
        (refused.iter()).chain(failed.filter(|error| error.path().is_some_and(is_named)));
    match (&report.selection, unusable.next()) {
        (Err(error), _) => Err(error.clone().into()),
        (_, Some(error)) => {
            let text = "a path given with --plugin cannot be used; the report says why";
            Err(Problem::new(Problem::of(error).code(), text).into())
        }
        _ => Ok(()),
    }
}
