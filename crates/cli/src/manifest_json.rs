//! The one shape that a plugin has in JSON.

use opdock::Manifest;
use serde_json::{Value, json};

pub fn manifest_json(manifest: &Manifest) -> Value {
    let (major, minor) = manifest.abi();
    let ops = manifest.ops().iter().map(|op| {
        json!({
            "name": op.signature().name(),
            "signature": op.signature().to_string(),
            "device_kinds": op.devices(),
        })
    });
    let backends = (manifest.backends().iter())
        .map(|backend| json!({ "name": backend.name(), "formats": backend.formats() }));
    // Objects, so that each can gain keys.
    let objects = |key: &str, names: &[String]| -> Value {
        names.iter().map(|name| json!({ key: name })).collect()
    };
    json!({
        "name": manifest.name(),
        "version": manifest.version(),
        "description": manifest.description(),
        "abi": format!("{major}.{minor}"),
        "cpu_features": manifest.cpu_features(),
        "ops": ops.collect::<Value>(),
        "devices": objects("kind", manifest.devices()),
        "backends": backends.collect::<Value>(),
        "filesystems": objects("scheme", manifest.filesystems()),
    })
}
