//! The call that this thread is working for, since no function of the shim is told.
#![allow(
    unsafe_code,
    reason = "lends a call to its thread, and borrows raw streams"
)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use opdock_device::{Device, Devices, Stream};
use opdock_registry::Registry;
use opdock_tensor::{DeviceId, DeviceKind, StreamRef};

use super::Result;
use super::dispatcher::Registered;

thread_local! {
    static CURRENT: Cell<*const Call<'static>> = const { Cell::new(ptr::null()) };
    /// Which part of a `parallel_for` the thread is working on.
    static PART: Cell<Option<u32>> = const { Cell::new(None) };
}

pub(super) struct Call<'a> {
    pub(super) registry: &'a Registry,
    pub(super) library: &'static Registered,
    pub(super) devices: Option<&'a Devices>,
    pub(super) stream: StreamRef<'a>,
    /// The first function that the op called and the shim lacks.
    pub(super) lacked: OnceLock<&'static str>,
    pub(super) changes: Mutex<Changes>,
}

#[derive(Default)]
pub(super) struct Changes {
    /// Why a function of the shim last failed. Code for PyTorch before 2.13 does not ask.
    pub(super) failure: Option<String>,
    /// The device that a guard has made current.
    pub(super) guarded: Option<DeviceId>,
    /// The streams that the op has made current, oldest first.
    pub(super) streams: Vec<StreamRef<'static>>,
}

impl Call<'_> {
    /// Runs `work` as a part of this call.
    pub(super) fn enter<R>(&self, part: Option<u32>, work: impl FnOnce() -> R) -> R {
        struct Restore(*const Call<'static>, Option<u32>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
                PART.set(self.1);
            }
        }
        let _restore = Restore(
            CURRENT.replace(ptr::from_ref(self).cast()),
            PART.replace(part),
        );
        work()
    }

    pub(super) fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The CUDA device that is current, unless the call is on the CPU and has no guard.
    pub(super) fn cuda_device(&self) -> Option<DeviceId> {
        let own = Some(self.stream.device()).filter(|&device| device != DeviceId::CPU);
        self.changes().guarded.or(own)
    }
}

/// Lends `work` the call, unless the thread is the library's own or is loading it.
pub(super) fn with<R>(work: impl FnOnce(Option<&Call<'_>>) -> R) -> R {
    // SAFETY: the pointer is null except inside `enter`, which borrows the call.
    work(unsafe { CURRENT.get().as_ref() })
}

pub(super) fn part() -> Option<u32> {
    PART.get()
}

/// The CUDA device with this index. A negative one stands for the current device.
pub(super) fn cuda_device(index: i32) -> DeviceId {
    let current = || with(|call| call?.cuda_device()).map_or(0, DeviceId::ordinal);
    DeviceId::new(
        DeviceKind::CUDA,
        index.try_into().unwrap_or_else(|_| current()),
    )
}

pub(super) fn devices() -> Result<Devices> {
    let devices = with(|call| call?.devices.cloned());
    Ok(devices.ok_or("the shim has CUDA only in a call, for a host that gave it devices")?)
}

pub(super) fn device(id: DeviceId) -> Result<Device> {
    Ok(devices()?.device(id)?)
}

/// The stream on which the op now queues its work for `id`.
pub(super) fn raw_stream(id: DeviceId) -> Result<*mut c_void> {
    let chosen = with(|call| {
        let (call, changes) = call.map(|call| (call, call.changes()))?;
        let mut streams = changes.streams.iter().rev().chain([&call.stream]);
        streams.find(|it| it.device() == id).map(StreamRef::as_raw)
    });
    chosen.map_or_else(
        || Ok(device(id)?.default_stream()?.as_stream_ref().as_raw()),
        Ok,
    )
}

/// [`raw_stream`], for work that ends before the call does.
pub(super) fn stream(id: DeviceId) -> Result<Stream> {
    // SAFETY: it is the call's stream, the device's default one, or one that the op vouches for.
    Ok(unsafe { device(id)?.borrow_stream(raw_stream(id)?) }?)
}
