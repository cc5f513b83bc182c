//! The graph backends, in the order in which a model tries them.

use opdock::Runtime;
use serde_json::json;

use super::Section;
use crate::problem::Problem;
use crate::terminal::escape;

pub(super) fn probe_each(runtime: &Runtime) -> Section {
    let (mut entries, mut backends) = (Vec::new(), Vec::new());
    for backend in runtime.backends_in_order() {
        let probe = backend.probe();
        let state = match &probe {
            Ok(info) => format!("ready, version {}", escape(&info.version)),
            Err(failure) => failure.to_string(),
        };
        entries.push(format!(
            "{} ({}): {state}",
            backend.name(),
            backend.formats().join(", ")
        ));
        backends.push(json!({
            "name": backend.name(),
            "owner": backend.owner(),
            "formats": backend.formats(),
            "version": probe.as_ref().ok().map(|info| &info.version),
            "error": probe.as_ref().err().map(|failure| Problem::of(failure)),
        }));
    }
    Section {
        title: "Backends",
        entries,
        json: backends.into(),
    }
}
