//! The plugins that work, those that do not, and the duplicates.

use opdock::{Module, Origin, Runtime, State};
use serde_json::{Value, json};

use super::Section;

/// Loads every plugin, as only that shows whether it works, and lists those that do.
pub(super) fn load_each(runtime: &Runtime) -> Section {
    let mut modules = runtime.modules();
    modules.retain(|module| module.load().is_ok());
    Section {
        title: "Plugins",
        entries: modules.iter().map(to_text).collect(),
        json: modules.iter().map(to_json).collect(),
    }
}

pub(super) fn failed(runtime: &Runtime) -> Section {
    let failed = runtime.failed();
    Section {
        title: "Plugins that failed",
        entries: failed
            .iter()
            .map(|failed| failed.error.to_string().replace("\n  ", "\n"))
            .collect(),
        json: (failed.iter())
            .map(
                |failed| json!({ "path": path(&failed.origin), "error": failed.error.to_string() }),
            )
            .collect(),
    }
}

pub(super) fn shadowed(runtime: &Runtime) -> Section {
    let shadowed = runtime.shadowed();
    Section {
        title: "Duplicates",
        entries: shadowed
            .iter()
            .map(|entry| format!("{} is shadowed by {}", entry.origin, entry.by))
            .collect(),
        json: shadowed
            .iter()
            .map(|entry| json!({ "path": path(&entry.origin), "by": path(&entry.by) }))
            .collect(),
    }
}

fn to_text(module: &Module) -> String {
    let manifest = module.manifest();
    let place = match module.origin() {
        Origin::Linked(_) => "built in".to_owned(),
        origin => origin.to_string(),
    };
    let ops = match module.ops().len() {
        0 => None,
        1 => Some("1 op".to_owned()),
        count => Some(format!("{count} ops")),
    };
    let provides: Vec<_> = (ops.into_iter())
        .chain(
            manifest
                .devices()
                .iter()
                .map(|kind| format!("device {kind}")),
        )
        .chain(
            manifest
                .backends()
                .iter()
                .map(|backend| format!("backend {}", backend.name())),
        )
        .chain(
            manifest
                .filesystems()
                .iter()
                .map(|scheme| format!("filesystem {scheme}")),
        )
        .collect();
    let provides = if provides.is_empty() {
        "nothing".to_owned()
    } else {
        provides.join(", ")
    };

    let mut lines = vec![format!(
        "{} {} ({place}): {provides}",
        manifest.name(),
        manifest.version()
    )];
    lines.extend(passed_over(module));
    lines.extend(
        module
            .warnings()
            .iter()
            .map(|warning| format!("warning: {warning}")),
    );
    lines.join("\n")
}

fn to_json(module: &Module) -> Value {
    let manifest = module.manifest();
    json!({
        "name": manifest.name(),
        "version": manifest.version(),
        "description": manifest.description(),
        "path": path(&module.origin()),
        "ops": module.ops().iter().map(|op| op.name()).collect::<Vec<_>>(),
        "devices": manifest.devices(),
        "backends": manifest.backends().iter().map(|backend| backend.name()).collect::<Vec<_>>(),
        "filesystems": manifest.filesystems(),
        "passed_over": passed_over(module),
        "warnings": module.warnings().iter().map(ToString::to_string).collect::<Vec<_>>(),
    })
}

/// Why each of a plugin's builds for other CPUs is not the one in use.
fn passed_over(module: &Module) -> Vec<String> {
    let reason = |(origin, state)| match state {
        State::Loaded => None,
        State::Failed(error) => Some(format!("passed over: {error}")),
        _ => Some(format!(
            "passed over: {origin}, as a better build for this CPU works"
        )),
    };
    module.builds().into_iter().filter_map(reason).collect()
}

/// Null for a built-in plugin.
fn path(origin: &Origin) -> Value {
    match origin {
        Origin::File(path) => path.to_string_lossy().into(),
        _ => Value::Null,
    }
}
