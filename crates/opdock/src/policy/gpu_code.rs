//! Matching a library's GPU code to this machine's GPUs.

use std::collections::HashMap;
use std::sync::Arc;

use opdock_dynlib::gpu;
use opdock_host::{Origin, Plugin, Settings};
use opdock_once::fork::Mutex;
use opdock_registry::KernelInfo;
use opdock_schema::Manifest;
use opdock_tensor::DeviceKind;

use super::{DevicePolicy, Policy};
use crate::registries::Registries;

/// The libraries that have kernels for other devices than the CPU, by their names as owners. Each has
/// its plugin if it is one.
#[derive(Debug, Default)]
pub(crate) struct GpuCode(Mutex<HashMap<String, (Origin, Option<Plugin>)>>);

impl GpuCode {
    /// Notes a library that is about to be registered, and lets a plugin choose its build by the GPUs.
    pub(crate) fn add(
        registries: &Arc<Registries>,
        (origin, manifest, plugin): (Origin, &Manifest, Option<&Plugin>),
        settings: &Settings,
    ) {
        let mut kinds = Vec::new();
        for kind in manifest
            .ops()
            .iter()
            .flat_map(|op| op.devices())
            .map(|name| DeviceKind::named(name))
        {
            kinds.extend((kind != DeviceKind::CPU && !kinds.contains(&kind)).then_some(kind));
        }
        if kinds.is_empty() {
            return;
        }
        // A plugin cannot ask its own driver which of its builds to load.
        if let Some(plugin) = plugin.filter(|_| manifest.devices().is_empty()) {
            let (registries, settings) = (Arc::downgrade(registries), settings.clone());
            plugin.choose_by_gpus(move || {
                let policy = registries
                    .upgrade()
                    .map(|all| Policy::new(DevicePolicy::new(), all, settings.clone()));
                let each = |policy: Policy| {
                    kinds
                        .iter()
                        .flat_map(|&kind| policy.architectures(kind))
                        .collect()
                };
                policy.map_or_else(Vec::new, each)
            });
        }
        let (owner, library) = (origin.to_string(), (origin, plugin.cloned()));
        let _dropped_unlocked = registries.gpu_code.0.lock().insert(owner, library);
    }

    /// The architectures of the kernel's library, if none of them suits this GPU.
    pub(super) fn mismatch(&self, kernel: &KernelInfo, gpu: &str) -> Option<Vec<String>> {
        let library = self.0.lock().get(kernel.owner()).cloned();
        match library? {
            (_, Some(plugin)) => plugin.gpu_mismatch(gpu),
            (Origin::File(path), None) => {
                let built = gpu::architectures(path).ok()?;
                gpu::rank(&built, gpu).is_none().then_some(built)
            }
            _ => None,
        }
    }
}

impl Policy {
    /// The architectures of a kind's devices, with those that this process is using first. A driver
    /// that has not started is asked in the trial, if there is one.
    fn architectures(&self, kind: DeviceKind) -> Vec<String> {
        let devices = &self.registries.devices;
        if let Some(trial) = self
            .defaults
            .trial
            .as_ref()
            .filter(|_| !devices.is_started(kind))
        {
            let listed = self.probe(kind, None, Some(trial)).devices.into_iter();
            return listed.filter_map(|info| info.architecture).collect();
        }
        let mut listed = devices.list(kind).unwrap_or_default();
        listed.sort_by_key(|device| !device.is_ready());
        listed
            .iter()
            .filter_map(|device| device.info().ok()?.architecture.clone())
            .collect()
    }
}
