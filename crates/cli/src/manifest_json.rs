//! A plugin in JSON, in the shape that it has in the report.

use opdock::Manifest;
use opdock::report::serialize_manifest;
use serde_json::Value;
use serde_json::value::Serializer;

pub fn manifest_json(manifest: &Manifest) -> Value {
    serialize_manifest(manifest, Serializer).expect("every key is a string")
}
