//! Asking whether a device is ready, which also notices a `fork`.

use std::hint::black_box;
use std::sync::OnceLock;

use anyhow::Result;
use opdock::DeviceId;

use crate::libraries::runtime_with;
use crate::pair::{Pair, Side, time};

pub(super) fn pairs() -> Result<Vec<Pair>> {
    let runtime = runtime_with("opdock_plugin_cpu")?;
    let device = runtime.devices().device(DeviceId::CPU)?;
    device.init()?;
    let ours = Side::new("opdock", move |count| {
        time(count, || assert!(black_box(&device).is_ready()))
    });
    let cell = OnceLock::from(0u64);
    let theirs = Side::new("OnceLock::get", move |count| {
        time(count, || assert!(black_box(&cell).get().is_some()))
    });
    let pair = Pair::new("is the device ready", ours, [theirs]);
    Ok(vec![pair.at_most(1.2)])
}
