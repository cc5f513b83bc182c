//! When loading a model probes the drivers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock::device::{DeviceInfo, Unavailable};
use opdock::{DeviceKind, Runtime};
use opdock_fixtures::onnx::{Type, affine};

use crate::every_backend::steps::{spec, unary};
use crate::runtime;

/// Registers a CUDA driver that never has a device, and returns a count of its starts.
fn count_probes(runtime: &Runtime) -> impl Fn() -> usize + use<> {
    let starts = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&starts);
    let driver = move || {
        counter.fetch_add(1, Ordering::Relaxed);
        Err::<Vec<DeviceInfo>, _>(Unavailable::NoDevices)
    };
    let devices = runtime.devices();
    devices.register(DeviceKind::CUDA, driver).unwrap();
    move || starts.load(Ordering::Relaxed)
}

#[test]
fn a_hit_in_the_map_probes_no_driver_again() {
    // rten refuses the HIP device in every load, before the hit on the CPU.
    for hip_devices in [0, 1] {
        let runtime = runtime();
        let probes = count_probes(&runtime);
        let hip = move || Ok(vec![DeviceInfo::new("stand-in"); hip_devices]);
        runtime.devices().register(DeviceKind::HIP, hip).unwrap();
        let first = runtime.load_model_with(&spec(affine())).unwrap();
        assert_eq!(probes(), 1);
        for spec in [spec(affine()), spec(affine()).backend("rten")] {
            let again = runtime.load_model_with(&spec).unwrap();
            assert_eq!((again.key(), probes()), (first.key(), 1));
            assert_eq!(again.refusals(), first.refusals());
        }
    }
}

#[test]
fn a_model_that_the_map_lacks_probes_the_drivers_afresh() {
    let runtime = runtime();
    let probes = count_probes(&runtime);
    let load = |bytes| runtime.load_model_with(&spec(bytes)).unwrap();
    let key = load(affine()).key().to_owned();
    load(unary("Neg", Type::F32, Type::F32, &[]).build());
    assert_eq!(probes(), 2);
    runtime.models().evict(&key);
    load(affine());
    assert_eq!(probes(), 3);
}

#[test]
fn a_driver_that_is_registered_after_a_load_is_probed_by_the_next() {
    let runtime = runtime();
    runtime.load_model_with(&spec(affine())).unwrap();
    let probes = count_probes(&runtime);
    runtime.load_model_with(&spec(affine())).unwrap();
    assert_eq!(probes(), 1);
}
