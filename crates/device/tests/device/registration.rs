use std::sync::Barrier;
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
