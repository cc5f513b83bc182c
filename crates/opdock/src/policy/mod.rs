//! The one answer to "which device?", for ops, models and the report.
//!
//! A rule is a field of [`DevicePolicy`]. [`DeviceSelector`] applies the rules, and nothing outside
//! this folder knows them.

pub(crate) mod child;
mod gpu_code;
mod probe;
mod rules;
mod selector;

use std::sync::Arc;

pub(crate) use gpu_code::GpuCode;
use opdock_dynlib::Trial;
use opdock_fallback::Reason;
use opdock_host::{Cause, Settings};
use opdock_tensor::{DeviceId, DeviceKind};
use probe::Probe;
pub use rules::DevicePolicy;
pub use selector::{DeviceSelection, DeviceSelector, DriverStatus};
pub(crate) use selector::{NoDevice, Probes};

use crate::registries::Registries;
use crate::warned::Warned;

const VARIABLE: &str = "OPDOCK_DEVICE";

/// A runtime's rules, and its means of probing the drivers.
#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) rules: DevicePolicy,
    pub(crate) registries: Arc<Registries>,
    /// The runtime's trial and its environment switch.
    defaults: Settings,
    warned: Warned,
}

impl Policy {
    pub(crate) fn new(
        rules: DevicePolicy,
        registries: Arc<Registries>,
        defaults: Settings,
    ) -> Self {
        let warned = Warned::default();
        Self {
            rules,
            registries,
            defaults,
            warned,
        }
    }

    /// Logs a warning about a fallback, unless this runtime has logged the same one before.
    pub(crate) fn warn_once(&self, warning: String) {
        if self.warned.is_new(&warning) {
            tracing::warn!("{warning}");
        }
    }

    /// Whether a model that is already on `device` may serve a caller with these `rules`.
    pub(crate) fn allows(&self, rules: &DevicePolicy, device: DeviceId) -> bool {
        let is_named = || {
            let exact = rules.exact.or_else(|| self.named_device()?.ok());
            exact.is_some_and(|exact| self.meant_by(exact) == device)
        };
        rules.allows(device) || (is_named() && rules.clone().exact(device).allows(device))
    }

    /// People also call HIP `rocm`, so that name stands for `hip` unless a plugin provides such a kind.
    fn meant_by(&self, exact: DeviceId) -> DeviceId {
        let kind = exact.kind();
        match kind.name() == "rocm" && self.registries.devices.owner(kind).is_none() {
            true => DeviceId::new(DeviceKind::HIP, exact.ordinal()),
            false => exact,
        }
    }

    /// The device that `OPDOCK_DEVICE` names, if the runtime reads the environment.
    fn named_device(&self) -> Option<Result<DeviceId, opdock_tensor::Error>> {
        let text = self
            .defaults
            .environment
            .then(|| std::env::var_os(VARIABLE))??;
        (!text.is_empty()).then(|| text.to_string_lossy().parse())
    }

    /// Starts the driver, and initialises the wanted device or else the first that can be.
    fn probe(&self, kind: DeviceKind, wanted: Option<u32>, child: Option<&Trial>) -> Probe {
        let devices = &self.registries.devices;
        if devices.owner(kind).is_none() {
            let detail = format!("no plugin provides {kind} devices");
            return Probe::failed(Reason::not_installed(detail));
        }
        let source = self.registries.driver_source(kind);
        // A child knows nothing of a driver that this process, or its parent, has already started.
        if let Some(trial) = child.filter(|_| kind != DeviceKind::CPU && !devices.is_started(kind))
        {
            return child::probe(
                trial,
                kind,
                wanted,
                source.as_ref(),
                self.defaults.environment,
            );
        }
        // The plugin is loaded first, because the driver would turn the loader's diagnosis into text.
        match source.map(|source| source.plugin.load()) {
            Some(Err(error)) => Probe::failed(match error.cause() {
                Cause::Library(cause) => cause.clone().into(),
                _ => Reason::init_failed(error),
            }),
            _ => probe::in_this_process(devices, kind, wanted),
        }
    }
}
