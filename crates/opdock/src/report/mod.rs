//! All that a runtime knows of its libraries, devices and backends, as data. `opdock doctor` prints it.
//!
//! ```
//! let report = opdock::Runtime::new()?.report();
//! println!("{report}");
//! let is_healthy = report.failed.is_empty() && report.selection.is_ok();
//! # assert!(is_healthy);
//! # Ok::<(), opdock::AddError>(())
//! ```

#[cfg(feature = "serde")]
mod json;
mod text;

#[cfg(feature = "serde")]
pub use json::serialize_manifest;
use opdock_abi::{OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR};
use opdock_device::DeviceInfo;
use opdock_dynlib::Warning;
use opdock_fallback::{Reason, SelectError};
use opdock_graph::{Failure, Provider, RegisteredBackend};
use opdock_host::{Origin, State};
use opdock_schema::{MAX_MANIFEST_BYTES, Manifest};
use opdock_tensor::{DeviceId, DeviceKind};

use crate::catalog::{Catalog, Failed, Module, Shadowed};
use crate::models::in_order_of_choice;
use crate::policy::{DeviceSelection, DeviceSelector, DriverStatus, Policy};
use crate::{LibraryKind, Problem};

/// What works in a runtime, what does not and why, and which device its policy chooses.
///
/// It prints as `opdock doctor` does. With the `serde` feature, it serialises as that command's JSON
/// without the key `error`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The version of this crate.
    pub version: &'static str,
    /// The major and minor version of the plugin ABI that it hosts.
    pub abi: (u32, u32),
    /// The libraries that load, in the order in which they were added.
    pub libraries: Vec<LibraryStatus>,
    /// The libraries and folders that could not be added or loaded.
    pub failed: Vec<Failed>,
    /// The duplicates that were passed over.
    pub shadowed: Vec<Shadowed>,
    /// Every kind of device that has a driver, whatever the policy. Then come the kinds that a backend
    /// drives by itself, with its name as their owner.
    pub drivers: Vec<DriverStatus>,
    /// The device that the policy chooses. Either outcome says what became of every kind.
    pub selection: Result<DeviceSelection, SelectError>,
    /// The backends, in the order in which a model tries them.
    pub backends: Vec<BackendStatus>,
}

/// A library that is loaded.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LibraryStatus {
    /// The interface that it was built for.
    pub kind: LibraryKind,
    /// The build that is in use.
    pub origin: Origin,
    /// What that build provides.
    pub manifest: Manifest,
    /// Its builds for other machines, each with the reason that it is not in use.
    pub passed_over: Vec<(Origin, Problem)>,
    /// What the loader noticed.
    pub warnings: Vec<Warning>,
}

/// Whether a graph backend works on this machine.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BackendStatus {
    /// Its name.
    pub name: String,
    /// Who provides it.
    pub owner: String,
    /// The model formats that it reads.
    pub formats: Vec<String>,
    /// The version of its engine, or why it cannot be used.
    pub version: Result<String, Failure>,
    /// Its engine's execution providers and whether each works, with the one for the chosen device.
    pub providers: Vec<Provider>,
}

impl Report {
    pub(crate) fn gather(catalog: &Catalog, policy: &Policy) -> Self {
        // Only loading a plugin shows whether it works. One that fails is then in `catalog.failed()`.
        let mut modules = catalog.modules();
        modules.retain(|module| module.load().is_ok());
        let selector = DeviceSelector::with_trial(policy).quiet(true);
        let backends = in_order_of_choice(catalog.registries.backends.list());
        let (mut drivers, selection) = (selector.survey(), selector.select());
        let device = selection
            .as_ref()
            .map_or(DeviceId::CPU, DeviceSelection::id);
        let statuses = Vec::from_iter(backends.iter().map(|it| BackendStatus::probe(it, device)));
        for (backend, status) in backends.iter().zip(&statuses) {
            drivers.extend(status.drivers(&backend.device_kinds()));
        }
        Self {
            version: env!("CARGO_PKG_VERSION"),
            abi: (OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR),
            libraries: modules.iter().map(LibraryStatus::of).collect(),
            failed: catalog.failed(),
            shadowed: catalog.shadowed(),
            drivers,
            selection,
            backends: statuses,
        }
    }

    fn attempts(&self) -> &[opdock_fallback::Attempt] {
        match &self.selection {
            Ok(selection) => selection.report().attempts(),
            Err(error) => error.report().attempts(),
        }
    }
}

impl LibraryStatus {
    fn of(module: &Module) -> Self {
        let passed_over = module.builds().into_iter().filter_map(|(origin, state)| {
            let reason = match state {
                State::Loaded => return None,
                State::Failed(error) => Problem::of(&error),
                _ => Problem::new(
                    "not_tried",
                    format_args!("{origin}, as a better build for this machine works"),
                ),
            };
            Some((origin, reason))
        });
        Self {
            kind: module.kind(),
            origin: module.origin(),
            manifest: manifest_in_use(module).unwrap_or_else(|| module.manifest().clone()),
            passed_over: passed_over.collect(),
            warnings: module.warnings().to_vec(),
        }
    }
}

/// The manifest of the loaded build, if there are several. The module's own manifest is that of the
/// first build that was found, whose CPU features may differ.
fn manifest_in_use(module: &Module) -> Option<Manifest> {
    let (Origin::File(path), 2..) = (module.origin(), module.builds().len()) else {
        return None;
    };
    let section = opdock_dynlib::read_section(path, ".opdock", MAX_MANIFEST_BYTES as u64);
    Manifest::parse(&section.ok()??).ok()
}

impl BackendStatus {
    fn probe(backend: &RegisteredBackend, device: DeviceId) -> Self {
        let version = backend.probe().map(|info| info.version.clone());
        let providers = version.clone().and_then(|_| backend.providers(device));
        Self {
            name: backend.name().to_owned(),
            owner: backend.owner().to_owned(),
            formats: backend.formats().to_vec(),
            version: providers.clone().and(version),
            providers: providers.unwrap_or_default(),
        }
    }

    /// Those of its providers that are named after one of its `own` kinds of device.
    fn drivers(&self, own: &[DeviceKind]) -> Vec<DriverStatus> {
        let driver = |provider: &Provider| {
            Some(DriverStatus {
                kind: *own.iter().find(|kind| kind.name() == provider.name)?,
                owner: self.name.clone(),
                devices: match &provider.failure {
                    Some(failure) => Err(Reason::init_failed(failure)),
                    None => Ok(provider.devices.iter().map(DeviceInfo::new).collect()),
                },
            })
        };
        self.providers.iter().filter_map(driver).collect()
    }
}
