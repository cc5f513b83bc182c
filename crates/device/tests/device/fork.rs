use std::sync::{Arc, Barrier};

use opdock_device::tensor::Allocator;
use opdock_device::{DeviceId, DeviceKind, Devices, Error, Unavailable};
use opdock_fixtures::in_fork;

use crate::lazy_init::one_device;
use crate::queued_device::{KIND, queued_devices};

fn assert_forked<T>(result: Result<T, Error>) {
    let error = result.err().unwrap();
    assert_eq!(error.unavailable(), Some(&Unavailable::Forked));
}

#[test]
fn a_child_cannot_use_a_started_driver_but_can_use_the_rest() {
    let (devices, _) = queued_devices();
    for kind in [DeviceKind::CPU, DeviceKind::HIP] {
        devices.register(kind, one_device).unwrap();
    }
    let (gpu, cpu) = (devices.device(KIND), devices.device(DeviceId::CPU));
    let (gpu, cpu) = (gpu.unwrap(), cpu.unwrap());
    let (stream, mut on_cpu) = (gpu.create_stream().unwrap(), cpu.allocate(1).unwrap());
    assert!(gpu.is_ready() && cpu.is_ready());

    in_fork(|| {
        assert!(!gpu.is_ready());
        assert_forked(gpu.init());
        assert_forked(stream.synchronize());
        assert_forked(devices.device(DeviceId::new(KIND, 1)).unwrap().init());
        assert!(Allocator::prepare(&devices, KIND.into()).is_err());
        for requires in [false, true] {
            devices.set_requires_init(KIND, requires).unwrap();
            assert_forked(gpu.init());
        }

        assert!(cpu.is_ready());
        let cpu_stream = cpu.default_stream().unwrap();
        cpu_stream.write(&mut on_cpu, 0, b"x").unwrap();
        devices.device(DeviceKind::HIP).unwrap().init().unwrap();
        devices.synchronize().unwrap();
    })
    .unwrap();
    stream.synchronize().unwrap();
}

#[test]
fn a_child_runs_none_of_its_parents_destructors() {
    let (devices, shared) = queued_devices();
    let gpu = devices.device(KIND).unwrap();
    let stream = gpu.create_stream().unwrap();
    let (buffer, event) = (gpu.allocate(8).unwrap(), stream.record().unwrap());
    in_fork(|| {
        drop((devices, gpu, stream, buffer, event));
        let state = shared.state();
        assert!(state.dropped.is_empty());
        assert_eq!((state.memory.len(), state.streams, state.events), (1, 1, 1));
    })
    .unwrap();
}

#[test]
fn a_child_forked_during_an_init_gets_an_error_and_does_not_hang() {
    let (devices, gate) = (Devices::new(), Arc::new(Barrier::new(2)));
    let inside = gate.clone();
    let slow = move || {
        inside.wait();
        inside.wait();
        one_device()
    };
    devices.register(DeviceKind::CUDA, slow).unwrap();
    let device = devices.device(DeviceKind::CUDA).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| device.init().unwrap());
        gate.wait();
        in_fork(|| assert_forked(device.init())).unwrap();
        gate.wait();
    });
}
