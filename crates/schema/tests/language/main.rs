//! The signature language and the manifest format, through the public API.

mod allocation;
mod manifests;
mod properties;
mod rules;
mod signatures;
mod suggestions;
mod values;
