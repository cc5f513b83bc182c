//! The plugins that work, those that do not, and the duplicates.

use opdock::schema::MAX_MANIFEST_BYTES;
use opdock::{Manifest, Module, Origin, Runtime, State};
use serde_json::{Value, json};

use super::Section;
use crate::manifest_json::manifest_json;
use crate::problem::Problem;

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
            .map(|failed| {
                let error = Problem::of(&failed.error);
                json!({ "path": path(&failed.origin), "error": error })
            })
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
    lines.extend(passed_over(module).map(|(_, reason)| format!("passed over: {reason}")));
    lines.extend(
        module
            .warnings()
            .iter()
            .map(|warning| format!("warning: {warning}")),
    );
    lines.join("\n")
}

fn to_json(module: &Module) -> Value {
    let mut json = manifest_json(build_in_use(module).as_ref().unwrap_or(module.manifest()));
    json["path"] = path(&module.origin());
    json["passed_over"] = passed_over(module)
        .map(|(origin, reason)| json!({ "path": path(&origin), "reason": reason }))
        .collect();
    json["warnings"] = (module.warnings().iter())
        .map(|warning| json!(Problem::from(warning)))
        .collect();
    json
}

/// The manifest of the build that is loaded. The module's own is that of the first that was
/// found, whose CPU features may differ.
fn build_in_use(module: &Module) -> Option<Manifest> {
    let (Origin::File(path), 2..) = (module.origin(), module.builds().len()) else {
        return None;
    };
    let section = opdock::dynlib::read_section(path, ".opdock", MAX_MANIFEST_BYTES as u64);
    Manifest::parse(&section.ok()??).ok()
}

/// Why each of a plugin's builds for other CPUs is not the one in use.
fn passed_over(module: &Module) -> impl Iterator<Item = (Origin, Problem)> {
    module.builds().into_iter().filter_map(|(origin, state)| {
        let reason = match state {
            State::Loaded => return None,
            State::Failed(error) => Problem::of(&error),
            _ => Problem::new(
                "not_tried",
                format_args!("{origin}, as a better build for this CPU works"),
            ),
        };
        Some((origin, reason))
    })
}

/// Null for a built-in plugin.
fn path(origin: &Origin) -> Value {
    match origin {
        Origin::File(path) => path.to_string_lossy().into(),
        _ => Value::Null,
    }
}
