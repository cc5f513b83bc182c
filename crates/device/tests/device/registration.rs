use std::sync::{Arc, Barrier};
use std::thread;

use opdock_device::{Batch, Buffer, Device, DeviceKind, Devices, Error, Event, Stream};

use crate::lazy_init::{Logged, one_device};

const CUDA: DeviceKind = DeviceKind::CUDA;
const HIP: DeviceKind = DeviceKind::HIP;

fn batch(owner: &str, kinds: &[DeviceKind]) -> Batch {
    let mut batch = Batch::new(owner);
    for &kind in kinds {
        batch.driver(kind, one_device);
    }
    batch
}

#[test]
fn adding_a_kind_rebuilds_the_list_and_keeps_devices_in_use() {
    let driver = Logged::default();
    let devices = driver.register(CUDA);
    let before = devices.list_all();
    before[1].init().unwrap();

    devices.prepare(batch("new", &[HIP])).unwrap().commit();
    let after = devices.list_all();
    let ids: Vec<_> = after.iter().map(|d| d.id().to_string()).collect();
    assert_eq!(ids, ["cuda:0", "cuda:1", "hip:0"]);
    assert!(after[1].is_ready());
    assert_eq!(driver.log(), ["start", "open 1"]);
}

#[test]
fn a_conflict_names_both_owners_and_registers_nothing() {
    let devices = Devices::new();
    devices.prepare(batch("first", &[CUDA])).unwrap().commit();
    let error = devices.prepare(batch("second", &[HIP, CUDA])).unwrap_err();
    let expected = "second cannot provide cuda devices, as first already does";
    assert!(error.to_string().starts_with(expected), "{error}");
    assert_eq!(devices.kinds(), [CUDA]);

    assert!(devices.prepare(batch("twice", &[HIP, HIP])).is_err());
    devices.prepare(batch("third", &[HIP])).unwrap().commit();
    assert_eq!(devices.owner(HIP), Some("third"));
}

#[test]
fn a_prepared_batch_is_reserved_but_invisible_until_committed() {
    let devices = Devices::new();
    let prepared = devices.prepare(batch("first", &[CUDA])).unwrap();
    assert!(devices.kinds().is_empty());
    assert!(devices.prepare(batch("second", &[CUDA])).is_err());
    drop(prepared);
    devices.prepare(batch("second", &[CUDA])).unwrap().commit();
    assert_eq!(devices.owner(CUDA), Some("second"));
}

#[test]
fn overriding_replaces_a_driver_unless_it_is_in_use() {
    let devices = Logged::default().register(CUDA);
    let overriding = |owner| {
        let mut batch = batch(owner, &[CUDA]);
        batch.overriding(true);
        devices.prepare(batch).map(|prepared| prepared.commit())
    };
    overriding("second").unwrap();
    assert_eq!(devices.kinds(), [CUDA]);
    assert_eq!(devices.list(CUDA).unwrap().len(), 1);

    devices.device(CUDA).unwrap().init().unwrap();
    assert!(matches!(overriding("third"), Err(Error::InUse { .. })));
    assert_eq!(devices.owner(CUDA), Some("second"));
}

fn overriding(owner: &str, kinds: &[DeviceKind]) -> Batch {
    let mut batch = batch(owner, kinds);
    batch.overriding(true);
    batch
}

#[test]
fn a_driver_cannot_come_into_use_between_the_two_halves_of_an_override() {
    let old = Logged::default();
    let devices = old.register(CUDA);
    let prepared = devices.prepare(overriding("new", &[CUDA])).unwrap();
    let error = devices.device(CUDA).unwrap().init().unwrap_err();
    assert!(error.to_string().contains("overridden"), "{error}");
    prepared.commit();
    devices.device(CUDA).unwrap().init().unwrap();
    assert!(old.log().is_empty());
}

#[test]
fn a_handle_from_before_an_override_does_not_initialise_the_old_driver() {
    let old = Logged::default();
    let devices = old.register(CUDA);
    let handle = devices.device(CUDA).unwrap();
    devices
        .prepare(overriding("new", &[CUDA]))
        .unwrap()
        .commit();
    let error = handle.init().unwrap_err();
    assert!(error.to_string().contains("overridden"), "{error}");
    assert!(old.log().is_empty());
}

#[test]
fn a_driver_that_is_initialising_a_device_is_in_use() {
    let (devices, meet) = (Devices::new(), Arc::new(Barrier::new(2)));
    let inside = Arc::clone(&meet);
    let slow = move || {
        inside.wait();
        inside.wait();
        one_device()
    };
    devices.register(CUDA, slow).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| devices.device(CUDA).unwrap().init().unwrap());
        meet.wait();
        let outcome = devices.prepare(overriding("new", &[CUDA])).map(drop);
        meet.wait();
        assert!(matches!(outcome, Err(Error::InUse { .. })), "{outcome:?}");
    });
}

#[test]
fn an_override_that_is_dropped_or_refused_leaves_the_old_driver_usable() {
    let devices = Logged::default().register(CUDA);
    devices.register(HIP, one_device).unwrap();
    devices.device(HIP).unwrap().init().unwrap();
    drop(devices.prepare(overriding("dropped", &[CUDA])).unwrap());
    let refused = devices.prepare(overriding("refused", &[CUDA, HIP]));
    assert!(matches!(refused, Err(Error::InUse { .. })));
    devices.device(CUDA).unwrap().init().unwrap();
}

#[test]
fn a_driver_that_failed_and_the_driver_of_the_cpu_can_be_overridden() {
    let (devices, kinds) = (Devices::new(), [CUDA, DeviceKind::CPU]);
    devices.register(CUDA, || Ok(Vec::new())).unwrap();
    devices.device(CUDA).unwrap().init().unwrap_err();
    devices.register(DeviceKind::CPU, one_device).unwrap();
    let cpu = devices.device(DeviceKind::CPU).unwrap();
    cpu.allocate(1).unwrap();

    devices.prepare(overriding("new", &kinds)).unwrap().commit();
    assert_eq!(kinds.map(|kind| devices.owner(kind)), [Some("new"); 2]);
    cpu.allocate(1).unwrap();
}

#[test]
fn of_racing_registrations_exactly_one_wins() {
    let (devices, barrier) = (Devices::new(), Barrier::new(16));
    let wins = thread::scope(|scope| {
        let register = || {
            barrier.wait();
            devices.register(CUDA, one_device).is_ok()
        };
        let threads: Vec<_> = (0..16).map(|_| scope.spawn(register)).collect();
        let results = threads.into_iter().map(|thread| thread.join().unwrap());
        results.filter(|&won| won).count()
    });
    assert_eq!(wins, 1);
}

#[test]
fn many_kinds_stay_reachable() {
    let devices = Devices::new();
    let kinds: Vec<DeviceKind> = (0..40).map(|n| format!("k{n}").parse().unwrap()).collect();
    devices.prepare(batch("many", &kinds)).unwrap().commit();
    assert_eq!(devices.kinds(), kinds);
    assert_eq!(devices.list_all().len(), 40);
}

const _: () = {
    const fn shareable<T: Send + Sync>() {}
    shareable::<(Devices, Device, Buffer, Stream, Event, Error)>();
};
