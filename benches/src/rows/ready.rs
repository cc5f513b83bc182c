//! Asking whether a device is ready, which also notices a `fork`.

use std::hint::black_box;
use std::sync::OnceLock;

use anyhow::Result;
use opdock::DeviceId;
use opdock::device::Device;

use crate::libraries::runtime_with;
use crate::pair::{Pair, Side, time};

const PEER: &str = "OnceLock::get";

pub(super) fn pairs() -> Result<Vec<Pair>> {
    let runtime = runtime_with("opdock_plugin_cpu")?;
    let device = runtime.devices().device(DeviceId::CPU)?;
    device.init()?;
    let cell: &OnceLock<u64> = Box::leak(Box::new(OnceLock::from(0)));
    let device: &Device = Box::leak(Box::new(device));
    // A `Device` can be cloned, so its flag is one load further away unless a loop keeps it near.
    let repeated = Pair::new(
        "is the device ready, one handle",
        Side::new("opdock", move |count| {
            repeat(device, count, Device::is_ready)
        }),
        [Side::new(PEER, move |count| {
            repeat(cell, count, |cell| cell.get().is_some())
        })],
    );
    let afresh = Pair::new(
        "is the device ready, handle read each time",
        Side::new("opdock", move |count| {
            repeat(device, count, |it| black_box(it).is_ready())
        }),
        [Side::new(PEER, move |count| {
            repeat(cell, count, |it| black_box(it).get().is_some())
        })],
    );
    Ok(vec![repeated.at_most(1.2), afresh.at_most(1.2)])
}

/// A check takes about a cycle, so a loop around a single one would time the loop's alignment.
#[inline(never)]
fn repeat<T>(subject: &T, count: u64, is_ready: impl Fn(&T) -> bool) -> f64 {
    const CHECKS: u32 = 16;
    time(count, || {
        (0..CHECKS).for_each(|_| assert!(is_ready(subject)))
    }) / f64::from(CHECKS)
}
