#![allow(unsafe_code, reason = "lends streams as a framework would")]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use opdock_device::tensor::{Allocator, DType, Tensor};
use opdock_device::{Device, Error, Event, Stream};

use crate::queued_device::{CAPACITY, KIND, Shared, devices_of, queued_devices};

/// Pools of one device know of each other, so each test has a kind of its own.
fn pooled() -> (Device, Shared) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    pooled_as(&format!("pooled{}", COUNT.fetch_add(1, Relaxed)))
}

fn pooled_as(kind: &str) -> (Device, Shared) {
    let (kind, shared) = (kind.parse().unwrap(), Shared::default());
    shared.state().is_pooled = true;
    (devices_of(kind, &shared).device(kind).unwrap(), shared)
}

/// The same device in another registry, which has a pool of its own.
fn twin(device: &Device, shared: &Shared) -> Device {
    devices_of(device.id().kind(), shared)
        .device(device.id())
        .unwrap()
}

fn foreign(device: &Device, number: usize) -> Stream {
    // SAFETY: this device takes any number for a stream.
    unsafe { device.borrow_stream((usize::MAX - number) as _) }.unwrap()
}

fn host(value: u32) -> Tensor {
    Tensor::new(vec![value; 3], &[3]).unwrap()
}

fn value(stream: &Stream, tensor: &Tensor) -> u32 {
    stream.download(tensor).unwrap().as_slice().unwrap()[2]
}

#[test]
fn no_order_of_copies_drops_and_streams_lets_reused_memory_change_a_value() {
    for seed in 1..=200u64 {
        let mut state = seed;
        let mut pick = |count: usize| {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            (state >> 33) as usize % count
        };
        let (device, shared) = pooled();
        let own = || device.create_stream().unwrap();
        let mut streams = [
            own(),
            own(),
            foreign(&device, 0),
            foreign(&device, 1),
            device.default_stream().unwrap(),
        ];
        let mut live: Vec<(Tensor, u32, Event)> = Vec::new();
        for step in 0..300 {
            let (stream, some) = (&streams[pick(5)], pick(live.len().max(1)));
            match pick(20) {
                _ if live.len() > 6 => drop(live.swap_remove(some)),
                3..=12 if !live.is_empty() => {
                    stream.wait_for(&live[some].2).unwrap();
                    let copy = stream.upload(&live[some].0).unwrap();
                    live.push((copy, live[some].1, stream.record().unwrap()));
                }
                13..=15 if !live.is_empty() => {
                    let (tensor, expected, written) = live.swap_remove(some);
                    stream.wait_for(&written).unwrap();
                    assert_eq!(value(stream, &tensor), expected, "seed {seed}, step {step}");
                }
                0 => streams[pick(2)] = own(),
                1 => {
                    let mut tensor = device.allocate_tensor(DType::U32, &[3]).unwrap();
                    stream.assign(&mut tensor, &host(step)).unwrap();
                    live.push((tensor, step, stream.record().unwrap()));
                }
                _ => live.push((
                    stream.upload(&host(step)).unwrap(),
                    step,
                    stream.record().unwrap(),
                )),
            }
        }
        assert!(device.pool_stats().unwrap().reuses > 50);
        assert_eq!(shared.state().device_waits, 0);
        drop((live, streams, device));
        let state = shared.state();
        assert_eq!((state.memory.len(), state.streams, state.events), (0, 0, 0));
    }
}

#[test]
fn a_warm_loop_needs_no_new_memory_whichever_streams_share_it() {
    let (device, shared) = pooled();
    let own = || device.create_stream().unwrap();
    let (first, second, theirs) = (own(), own(), foreign(&device, 0));
    let round = || {
        let passing = own();
        for (from, to) in [
            (&first, &second),
            (&first, &theirs),
            (&theirs, &first),
            (&passing, &passing),
        ] {
            let x = from.upload(&host(1)).unwrap();
            drop(to.upload(&x).unwrap());
        }
        device.pool_stats().unwrap().driver_allocations
    };
    let warm = (0..10).map(|_| round()).max();
    assert_eq!((0..100).map(|_| round()).max(), warm);
    assert_eq!(shared.state().device_waits, 0);
}

#[test]
fn every_tensor_of_a_call_is_kept_from_other_streams_until_its_work_ends() {
    let (devices, shared) = queued_devices();
    shared.state().is_pooled = true;
    let device = devices.device(KIND).unwrap();
    let tensors = Vec::from_iter((0..20).map(|value| device.upload(&host(value)).unwrap()));
    let (stream, mut each) = (foreign(&device, 0), tensors.iter().map(|tensor| &**tensor));
    devices
        .run_on(stream.as_stream_ref(), &mut each, &mut || ())
        .unwrap();
    drop(tensors);
    drop(device.upload(&host(0)).unwrap());
    assert_eq!(device.pool_stats().unwrap().reuses, 0);
}

#[test]
fn streams_that_share_no_memory_never_wait_for_each_other() {
    let (device, shared) = pooled();
    let streams = [(); 2].map(|()| device.create_stream().unwrap());
    for stream in streams.iter().cycle().take(10) {
        drop(stream.upload(&host(1)).unwrap());
    }
    assert_eq!(device.pool_stats().unwrap().driver_allocations, 2);
    assert_eq!(shared.state().event_waits, 0);
}

#[test]
fn memory_that_another_registrys_stream_is_reading_is_not_reused_under_it() {
    let (device, shared) = pooled();
    let other = twin(&device, &shared);
    let (x, stream) = (
        device.upload(&host(1)).unwrap(),
        other.create_stream().unwrap(),
    );
    let copy = stream.upload(&x).unwrap();
    drop(x);
    let _next = device.upload(&host(2)).unwrap();
    assert_eq!(value(&stream, &copy), 1);
}

#[test]
fn memory_that_may_be_in_use_anywhere_is_reused_only_after_a_wait_for_the_device() {
    let (device, shared) = pooled();
    device.allocate(8).unwrap().as_raw();
    drop(device.allocate(8).unwrap());
    assert_eq!(shared.state().device_waits, 1);

    let weights = device.upload(&host(1)).unwrap();
    for _ in 0..200 {
        device.create_stream().unwrap().track(&weights).unwrap();
    }
    assert!(shared.state().events <= 64);
    drop(weights);
    drop(device.upload(&host(1)).unwrap());
    assert_eq!(shared.state().device_waits, 2);
    assert_eq!(device.pool_stats().unwrap().driver_allocations, 1);
}

#[test]
fn idle_memory_gives_way_to_the_limit_to_a_full_device_and_to_a_release() {
    let (device, shared) = pooled_as("capped");
    let sizes = || {
        let stats = device.pool_stats().unwrap();
        (stats.in_use, stats.idle)
    };
    let held = device.allocate(1000).unwrap();
    drop(device.allocate(2000).unwrap());
    assert_eq!(sizes(), (1024, 2048));
    device.set_pool_limit(Some(4100)).unwrap();
    // Rounded up, it would not fit.
    let exact = device.allocate(3076).unwrap();
    assert_eq!(sizes(), (4100, 0));
    assert_eq!(
        device.allocate(1).unwrap_err().to_string(),
        "capped:0 is at its pool's limit of 4.0 KiB: cannot allocate 1 bytes, with 4.0 KiB in use; \
         free some tensors, or raise the limit"
    );
    drop((held, exact));
    device.set_pool_limit(None).unwrap();
    drop(device.allocate(CAPACITY - 1).unwrap());
    assert_eq!(sizes(), (0, CAPACITY as u64 - 1));
    assert!(matches!(
        device.allocate(usize::MAX),
        Err(Error::OutOfMemory { .. })
    ));
    drop(device.allocate(1).unwrap());
    device.release_pool().unwrap();
    assert_eq!((sizes(), shared.state().memory.len()), ((0, 0), 0));
    assert_eq!(
        device.pool_stats().unwrap().peak_in_use,
        CAPACITY as u64 - 1
    );
}

#[test]
fn a_stream_that_is_being_captured_gets_no_allocation_and_no_event() {
    let (device, shared) = pooled();
    let (x, stream) = (
        device.upload(&host(1)).unwrap(),
        device.create_stream().unwrap(),
    );
    stream.track(&x).unwrap();
    shared.state().capturing = Some(stream.as_stream_ref().as_raw().addr());
    assert!(matches!(stream.upload(&x), Err(Error::Capturing { .. })));
    drop(x);
    drop(device.upload(&host(2)).unwrap());
    let state = shared.state();
    assert_eq!(
        (state.events, state.device_waits, state.memory.len()),
        (0, 0, 2)
    );
}

#[test]
fn without_pinned_memory_its_copies_still_work() {
    let (device, _) = pooled();
    let (stream, mut x) = (
        device.create_stream().unwrap(),
        device.upload(&host(1)).unwrap(),
    );
    let mut pinned = device.allocate_pinned(DType::U32, &[3]).unwrap();
    assert!(!pinned.is_pinned());
    stream.queue_download(&mut pinned, &x).unwrap();
    pinned.wait().unwrap().into_slice::<u32>().unwrap()[2] += 1;
    stream.queue_upload(&mut x, &mut pinned).unwrap();
    assert_eq!(value(&stream, &x), 2);
    let mut short = device.allocate_pinned(DType::U32, &[2]).unwrap();
    assert!(matches!(
        stream.queue_download(&mut short, &x),
        Err(Error::Mismatch { .. })
    ));
}

#[test]
fn a_tensor_that_was_given_away_is_reused_only_after_a_wait_for_the_device() {
    let (device, shared) = pooled();
    let exported = device.upload(&host(1)).unwrap().into_dlpack();
    let before = shared.state().device_waits;
    // SAFETY: it is ours, and is not used again.
    drop(unsafe { Tensor::from_dlpack(exported, Some(device.id().kind())) }.unwrap());
    drop(device.upload(&host(2)).unwrap());
    assert_eq!(shared.state().device_waits, before + 1);
}

#[test]
fn another_registrys_idle_memory_is_given_back_when_the_device_is_full() {
    let (device, shared) = pooled();
    let other = twin(&device, &shared);
    drop(other.allocate(CAPACITY * 3 / 4).unwrap());
    device.allocate(CAPACITY * 3 / 4).unwrap();
    assert_eq!(other.pool_stats().unwrap().idle, 0);
}

#[test]
fn idle_memory_stays_in_proportion_while_sizes_keep_growing() {
    let (device, _shared) = pooled();
    for step in 1..=64 {
        drop(device.allocate(step << 17).unwrap());
        let stats = device.pool_stats().unwrap();
        assert!(
            stats.idle <= 3 * stats.peak_in_use + (16 << 20),
            "{stats:?}"
        );
    }
}

#[test]
fn on_opencl_a_wait_for_the_device_frees_nothing_that_a_frameworks_queue_may_use() {
    let (device, shared) = pooled_as("opencl");
    drop(foreign(&device, 0).upload(&host(1)).unwrap());
    device.synchronize().unwrap();
    let (buffer, before) = (device.allocate(12).unwrap(), shared.state().memory.len());
    assert_eq!(device.pool_stats().unwrap().reuses, 0);
    buffer.as_raw();
    drop(buffer);
    assert_eq!(shared.state().memory.len(), before - 1);
}

#[test]
fn a_handle_that_seems_to_lie_in_our_block_is_still_noted_by_its_own_pool() {
    // Two drivers that share no state give out overlapping numbers, as OpenCL's handles may be.
    let ((device, _), (other, _)) = (pooled_as("handles"), pooled_as("handles"));
    let _large = other.allocate(1 << 20).unwrap();
    let (_first, x) = (
        device.allocate(8).unwrap(),
        device.upload(&host(1)).unwrap(),
    );
    foreign(&other, 0).track(&x).unwrap();
    drop(x);
    drop(device.upload(&host(2)).unwrap());
    assert_eq!(device.pool_stats().unwrap().reuses, 0);
}
