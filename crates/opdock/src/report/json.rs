//! The report in the shape of `opdock doctor --json`, whose keys never change or go.
#![allow(
    non_camel_case_types,
    reason = "`object!` names a type parameter after each key"
)]

use std::borrow::Cow;

use opdock_host::Origin;
use opdock_schema::Manifest;
use serde::{Serialize, Serializer};

use super::{BackendStatus, LibraryStatus, Report};
use crate::{DriverStatus, Problem};

/// A value that serialises as a map with these keys.
macro_rules! object {
    ($($(#[$attribute:meta])? $key:ident: $value:expr),+ $(,)?) => {{
        #[derive(Serialize)]
        struct Object<$($key),+> { $($(#[$attribute])? $key: $key),+ }
        Object { $($key: $value),+ }
    }};
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let attempts = list(self.attempts(), |attempt| {
            object! {
                kind: attempt.name(),
                reason: attempt.reason().map(|reason| Problem::of(reason)),
            }
        });
        let device = self
            .selection
            .as_ref()
            .ok()
            .map(|chosen| chosen.id().to_string());
        let report = object! {
            version: self.version,
            abi: abi(self.abi),
            plugins: list(&self.libraries, library),
            failed: list(&self.failed, |failed| object! {
                path: path(&failed.origin),
                error: Problem::of(&failed.error),
            }),
            shadowed: list(&self.shadowed, |shadowed| object! {
                path: path(&shadowed.origin),
                by: path(&shadowed.by),
            }),
            drivers: list(&self.drivers, driver),
            selection: object! { device: device, attempts: attempts },
            backends: list(&self.backends, backend),
        };
        report.serialize(serializer)
    }
}

/// Serialises a manifest in the shape that a plugin has in the report, and in the JSON of `opdock
/// inspect` and `opdock check`. It suits `#[serde(serialize_with)]`.
pub fn serialize_manifest<S: Serializer>(
    manifest: &Manifest,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    plugin(manifest).serialize(serializer)
}

fn plugin(manifest: &Manifest) -> impl Serialize {
    object! {
        name: manifest.name(),
        version: manifest.version(),
        description: manifest.description(),
        abi: abi(manifest.abi()),
        cpu_features: manifest.cpu_features(),
        gpu_architectures: manifest.gpu_architectures(),
        ops: list(manifest.ops(), |op| object! {
            name: op.signature().name(),
            signature: op.signature().to_string(),
            device_kinds: op.devices(),
        }),
        // Devices and filesystems are objects and not just names, so that they can gain keys.
        devices: list(manifest.devices(), |kind| object! { kind: kind }),
        backends: list(manifest.backends(), |backend| object! {
            name: backend.name(),
            formats: backend.formats(),
        }),
        filesystems: list(manifest.filesystems(), |scheme| object! { scheme: scheme }),
    }
}

fn library(library: &LibraryStatus) -> impl Serialize {
    object! {
        #[serde(flatten)]
        manifest: plugin(&library.manifest),
        path: path(&library.origin),
        passed_over: list(&library.passed_over, |(origin, reason)| object! {
            path: path(origin),
            reason: reason,
        }),
        warnings: list(&library.warnings, Problem::from),
    }
}

fn driver(driver: &DriverStatus) -> impl Serialize {
    let devices = driver.devices.iter().flatten().enumerate();
    object! {
        kind: driver.kind.name(),
        owner: &driver.owner,
        devices: list(devices, |(ordinal, info)| object! {
            ordinal: ordinal,
            name: &info.name,
            memory_bytes: info.memory,
            architecture: &info.architecture,
            driver: &info.driver,
        }),
        reason: driver.devices.as_ref().err().map(|reason| Problem::of(reason)),
    }
}

fn backend(backend: &BackendStatus) -> impl Serialize {
    object! {
        name: &backend.name,
        owner: &backend.owner,
        formats: &backend.formats,
        version: backend.version.as_ref().ok(),
        error: backend.version.as_ref().err().map(|failure| Problem::of(failure)),
        providers: list(&backend.providers, |provider| object! {
            name: &provider.name,
            error: provider.failure.as_ref().map(|failure| Problem::of(failure)),
        }),
    }
}

fn list<I: IntoIterator, T>(items: I, entry: impl FnMut(I::Item) -> T) -> Vec<T> {
    items.into_iter().map(entry).collect()
}

fn abi((major, minor): (u32, u32)) -> String {
    format!("{major}.{minor}")
}

/// A built-in plugin has no path.
fn path(origin: &Origin) -> Option<Cow<'_, str>> {
    match origin {
        Origin::File(path) => Some(path.to_string_lossy()),
        _ => None,
    }
}
