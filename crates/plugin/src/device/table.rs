//! The C table of a [`Driver`].
//!
//! The host calls each function as `OpdockDriver` documents: `device` is what `open` stored, and
//! the other pointers and handles are valid. Every safety comment here rests on that.
#![allow(unsafe_code, reason = "the host calls these functions")]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::{ptr, slice};

use opdock_abi::{
    OPDOCK_DRIVER_POOLED, OpdockDeviceInfo, OpdockDeviceList, OpdockDriver, OpdockReason,
    OpdockSink as Sink, OpdockStr, read_sized,
};
use opdock_tensor::DeviceKind;

use super::state::State;
use super::{Device, Driver, Handle, Place, Unavailable};
use crate::error::{guard, offered};
use crate::manifest::{Line, Provided};
use crate::{Error, Result, Status};

/// What `plugin!` wraps a driver in.
#[derive(Debug)]
pub struct Table<D>(PhantomData<D>);

impl<D: Driver> Table<D> {
    const KIND: [u8; DeviceKind::MAX_LEN + 1] = {
        DeviceKind::named(D::KIND);
        let mut name = [0; DeviceKind::MAX_LEN + 1];
        let (text, _) = name.split_at_mut(D::KIND.len());
        text.copy_from_slice(D::KIND.as_bytes());
        name
    };

    const HAS_MEMORY: bool = {
        let kind = <D::Device as Device>::KIND;
        let (mut ours, mut drivers) = (kind.as_bytes(), D::KIND.as_bytes());
        while let ([a, our_rest @ ..], [b, drivers_rest @ ..]) = (ours, drivers)
            && a.eq_ignore_ascii_case(b)
        {
            (ours, drivers) = (our_rest, drivers_rest);
        }
        assert!(
            kind.is_empty() || (ours.is_empty() && drivers.is_empty()),
            "a driver and its devices must have the same KIND"
        );
        !kind.is_empty()
    };

    const LISTING: OpdockDriver = OpdockDriver {
        kind: (&Self::KIND as &'static [u8]).as_ptr().cast(),
        start: Some(start::<D>),
        open: Some(open::<D>),
        ..OpdockDriver::EMPTY
    };
}

// SAFETY: each function forwards to the `Device` of this kind, whose contract is the ABI's.
unsafe impl<D: Driver> Provided for Table<D> {
    type Table = OpdockDriver;

    const LINES: &'static [Line] = &[Line::new("device", D::KIND)];

    const TABLE: OpdockDriver = if Self::HAS_MEMORY {
        OpdockDriver {
            allocate: Some(allocate::<D>),
            deallocate: Some(deallocate::<D>),
            upload: Some(upload::<D>),
            download: Some(download::<D>),
            copy: Some(copy::<D>),
            memory_usage: Some(memory_usage::<D>),
            synchronize: Some(synchronize::<D>),
            create_stream: Some(create_stream::<D>),
            destroy_stream: Some(destroy_stream::<D>),
            synchronize_stream: Some(synchronize_stream::<D>),
            record_event: Some(record_event::<D>),
            wait_event: Some(wait_event::<D>),
            query_event: Some(query_event::<D>),
            synchronize_event: Some(synchronize_event::<D>),
            destroy_event: Some(destroy_event::<D>),
            default_stream: Some(default_stream::<D>),
            with_current: Some(with_current::<D>),
            flags: if D::Device::IS_POOLED {
                OPDOCK_DRIVER_POOLED
            } else {
                0
            },
            is_capturing: Some(is_capturing::<D>),
            allocate_pinned: Some(allocate_pinned::<D>),
            deallocate_pinned: Some(deallocate_pinned::<D>),
            queue_upload: Some(queue_upload::<D>),
            queue_download: Some(queue_download::<D>),
            ..Self::LISTING
        }
    } else {
        Self::LISTING
    };
}

/// Runs `start` or `open`, and tells the host the facts behind a failure.
///
/// # Safety
///
/// `reason` and `error` are what the host passed.
unsafe fn initialise<D: Driver>(
    reason: *const OpdockReason,
    error: Sink,
    body: impl FnOnce(&'static State<D>) -> Result<(), Unavailable>,
) -> Status {
    let explained = || {
        let state = State::<D>::get()?;
        let _inside = state.gate.enter()?;
        body(state).map_err(|Unavailable { error, facts }| {
            // SAFETY: the host passes a valid struct.
            let reason = unsafe { read_sized(reason) };
            let sinks: &[Sink] = match error.status() {
                Status::STUB => &[reason.path],
                Status::TOO_OLD => &[reason.found, reason.needed],
                Status::HIDDEN => &[reason.variable, reason.value],
                _ => &[],
            };
            for (sink, fact) in sinks.iter().zip(facts) {
                // SAFETY: its sinks last for this call.
                unsafe { sink.append(&fact) };
            }
            error
        })
    };
    // SAFETY: the caller's promise.
    unsafe { guard(error, explained) }
}

unsafe extern "C" fn start<D: Driver>(
    _: *const c_void,
    list: OpdockDeviceList,
    reason: *const OpdockReason,
    error: Sink,
) -> Status {
    let body = |state: &State<D>| {
        let add = offered(list.add, "add")?;
        for (info, _) in &state.start()?.devices {
            let info = OpdockDeviceInfo {
                name: OpdockStr::new(&info.name),
                architecture: OpdockStr::new(&info.architecture),
                driver: OpdockStr::new(&info.driver),
                memory: info.memory,
                ..OpdockDeviceInfo::EMPTY
            };
            // SAFETY: the list lasts for this call, and `info` for that one.
            unsafe { add(list.context, &info) };
        }
        Ok(())
    };
    // SAFETY: the host passed both.
    unsafe { initialise(reason, error, body) }
}

unsafe extern "C" fn open<D: Driver>(
    _: *const c_void,
    ordinal: u32,
    device: *mut Handle,
    reason: *const OpdockReason,
    error: Sink,
) -> Status {
    let body = |state: &'static State<D>| {
        let opened = ptr::from_ref(state.open(ordinal)?);
        // SAFETY: the host passes a place to write to.
        unsafe { device.write(opened.cast_mut().cast()) };
        Ok(())
    };
    // SAFETY: the host passed both.
    unsafe { initialise(reason, error, body) }
}

unsafe extern "C" fn default_stream<D: Driver>(device: Handle) -> Handle {
    // SAFETY: `open` stored a `&'static D::Device`.
    let device = unsafe { &*device.cast::<D::Device>() };
    opdock_once::catch_panic(|| device.default_stream()).unwrap_or(ptr::null_mut())
}

/// Runs a function of an open device. Once the process is exiting, one that only tidies up
/// succeeds without doing anything, as the driver is about to free everything.
///
/// # Safety
///
/// `device` is what `open::<D>` stored, and `error` is what the host passed.
unsafe fn call<D: Driver>(
    device: Handle,
    error: Sink,
    tidies: bool,
    body: impl FnOnce(&D::Device) -> Result<()>,
) -> Status {
    let entered = || match State::<D>::get()?.gate.enter() {
        // SAFETY: `open` stored a `&'static D::Device`.
        Ok(_inside) => body(unsafe { &*device.cast() }),
        Err(_) if tidies => Ok(()),
        Err(exiting) => Err(exiting),
    };
    // SAFETY: the caller's promise.
    unsafe { guard(error, entered) }
}

macro_rules! trampolines {
    ($tidies:literal: $(fn $name:ident($device:ident $(, $arg:ident: $ty:ty)*) $body:block)+) => {$(
        unsafe extern "C" fn $name<D: Driver>(device: Handle, $($arg: $ty,)* error: Sink) -> Status {
            // SAFETY: the table promises this function what `call` and the `Device` method need,
            // and that each pointer to a result is writable.
            unsafe { call::<D>(device, error, $tidies, |$device| $body) }
        }
    )+};
}

trampolines! {
    false:
    fn allocate(device, size: usize, memory: *mut Handle) {
        device.allocate(size).map(|made| memory.write(made))
    }
    fn upload(device, stream: Handle, to: Place, from: *const c_void, size: usize) {
        device.upload(stream, to, slice::from_raw_parts(from.cast(), size))
    }
    fn download(device, stream: Handle, to: *mut c_void, from: Place, size: usize) {
        device.download(stream, slice::from_raw_parts_mut(to.cast(), size), from)
    }
    fn copy(device, stream: Handle, to: Place, from: Place, size: usize) {
        device.copy(stream, to, from, size)
    }
    fn memory_usage(device, free: *mut u64, total: *mut u64) {
        let unknown = || Error::new(Status::UNSUPPORTED, "the driver does not know");
        let usage = device.memory_usage()?.ok_or_else(unknown)?;
        free.write(usage.free);
        total.write(usage.total);
        Ok(())
    }
    fn with_current(device, work: Option<unsafe extern "C" fn(Handle)>, data: Handle) {
        let work = offered(work, "work")?;
        device.with_current(&mut || work(data))
    }
    fn synchronize(device) { device.synchronize() }
    fn create_stream(device, stream: *mut Handle) {
        device.create_stream().map(|made| stream.write(made))
    }
    fn synchronize_stream(device, stream: Handle) { device.synchronize_stream(stream) }
    fn record_event(device, stream: Handle, event: *mut Handle) {
        device.record_event(stream).map(|made| event.write(made))
    }
    fn wait_event(device, stream: Handle, event: Handle) { device.wait_event(stream, event) }
    fn query_event(device, event: Handle, done: *mut u32) {
        device.query_event(event).map(|is_done| done.write(is_done.into()))
    }
    fn synchronize_event(device, event: Handle) { device.synchronize_event(event) }
    fn is_capturing(device, stream: Handle, capturing: *mut u32) {
        device.is_capturing(stream).map(|is| capturing.write(is.into()))
    }
    fn allocate_pinned(device, size: usize, memory: *mut Handle) {
        device.allocate_pinned(size).map(|made| memory.write(made))
    }
    fn queue_upload(device, stream: Handle, to: Place, from: *const c_void, size: usize) {
        device.queue_upload(stream, to, ptr::slice_from_raw_parts(from.cast(), size))
    }
    fn queue_download(device, stream: Handle, to: *mut c_void, from: Place, size: usize) {
        device.queue_download(stream, ptr::slice_from_raw_parts_mut(to.cast(), size), from)
    }
}

trampolines! {
    true:
    fn deallocate(device, memory: Handle, size: usize) { device.free(memory, size) }
    fn deallocate_pinned(device, memory: Handle) { device.free_pinned(memory) }
    fn destroy_stream(device, stream: Handle) { device.destroy_stream(stream) }
    fn destroy_event(device, event: Handle) { device.destroy_event(event) }
}
