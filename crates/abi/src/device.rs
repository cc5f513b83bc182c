//! Kinds of device: finding them, and their memory, streams and events.

use core::ffi::{c_char, c_void};

use crate::{OpdockSink, OpdockStatus, OpdockStr};

/// A bit of `OpdockDriver.flags`: the host may keep freed memory and use it again, ordering its uses
/// with events. It suits a driver whose allocations are slow, or whose frees wait. Since ABI 1.1.
pub const OPDOCK_DRIVER_POOLED: u64 = 1;

/// The driver of one kind of device: an entry of `OpdockPlugin.devices`.
///
/// Only `start` is required. A device with memory has all of `allocate`, `deallocate`, `upload`,
/// `download` and `copy`. One that queues work also has `synchronize`; with that alone, every
/// stream is the default one. `create_stream` needs `destroy_stream`, and `record_event` needs
/// `synchronize_event` and `destroy_event`. The four functions of pinned memory go together. For the
/// kind `cpu`, only `start` is called.
///
/// Memory, streams and events are handles, which need not be addresses and are never null. The null
/// stream is the device's default one. Several hosts may open one ordinal, and each of those
/// `device`s must accept the memory and streams of the others. So must those of any other driver
/// of this kind in the process, as a tensor names its device by kind and ordinal alone.
///
/// Any thread may call any function, at the same time as others. The host checks bounds, passes no
/// size of zero, and calls nothing in a forked child whose parent had started the driver. It may
/// call while the process exits, from a thread that is still running.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockDriver {
    /// `sizeof(OpdockDriver)`.
    pub size: usize,
    /// The kind of device, such as `cuda`.
    pub kind: *const c_char,
    /// Passed to `start` and `open`.
    pub data: *const c_void,
    /// Starts the driver, and passes each of its devices to `list`, in the order of their ordinals.
    /// It may be called again. When it fails, its status and `reason` say why.
    pub start: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            list: OpdockDeviceList,
            reason: *const OpdockReason,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Initialises a listed device, and stores what the other functions get as `device`. Without
    /// it, they get null.
    pub open: Option<
        unsafe extern "C" fn(
            data: *const c_void,
            ordinal: u32,
            device: *mut *mut c_void,
            reason: *const OpdockReason,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Ends one `open`, after its memory, streams and events are gone. It may never be called.
    pub close: Option<unsafe extern "C" fn(device: *mut c_void)>,
    /// Allocates memory that is aligned for any element type, or returns `OUT_OF_MEMORY`.
    pub allocate: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            size: usize,
            memory: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Frees memory, but not before all work queued so far, on any stream, has finished with it.
    pub deallocate: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            memory: *mut c_void,
            size: usize,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Copies from the host after the work on `stream`. Returns, even when it fails, only once it
    /// has finished with `from`.
    pub upload: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            to: OpdockPlace,
            from: *const c_void,
            size: usize,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Copies to initialised host memory after the work on `stream`. Returns, even when it fails,
    /// only once it has finished with `to`.
    pub download: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            to: *mut c_void,
            from: OpdockPlace,
            size: usize,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Queues a copy between two ranges of the device's memory, which do not overlap.
    pub copy: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            to: OpdockPlace,
            from: OpdockPlace,
            size: usize,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Stores how many bytes are free, and how many there are. It may return `UNSUPPORTED`.
    pub memory_usage: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            free_bytes: *mut u64,
            total_bytes: *mut u64,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Waits for all work queued so far, on every stream.
    pub synchronize:
        Option<unsafe extern "C" fn(device: *mut c_void, error: OpdockSink) -> OpdockStatus>,
    /// Makes a stream. It may store null, to share the default one.
    pub create_stream: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Destroys a stream. Its queued work still runs.
    pub destroy_stream: OpdockHandleFunction,
    /// Waits for the work queued so far on a stream.
    pub synchronize_stream: OpdockHandleFunction,
    /// Makes an event that happens when the work queued so far on `stream` has finished. It may
    /// store null, to say that this has happened already.
    pub record_event: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            event: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Makes the work that is queued on `stream` from now on wait for `event`.
    pub wait_event: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            event: *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Stores 1 if `event` has happened, and 0 if not.
    pub query_event: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            event: *mut c_void,
            done: *mut u32,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Waits for an event.
    pub synchronize_event: OpdockHandleFunction,
    /// Destroys an event, whether or not it has happened.
    pub destroy_event: OpdockHandleFunction,
    /// The handle that kernels get for the default stream, on a kind whose own functions take no
    /// null one. Every function here accepts it, until `close`. Since ABI 1.1.
    pub default_stream: Option<unsafe extern "C" fn(device: *mut c_void) -> *mut c_void>,
    /// Makes the device current on this thread, calls `work(data)` once, and restores what was
    /// current. It fails only if it does not call `work`. The host runs every function of a kernel
    /// this way, and `work` may call any function here. Since ABI 1.1.
    pub with_current: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            work: Option<unsafe extern "C" fn(data: *mut c_void)>,
            data: *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// `OPDOCK_DRIVER_` bits. Since ABI 1.1.
    pub flags: u64,
    /// Stores 1 if work on `stream` is being recorded into a graph instead of run, and 0 if not.
    /// Since ABI 1.1.
    pub is_capturing: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            capturing: *mut u32,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Allocates host memory that the device can copy to and from while the host goes on, aligned for
    /// any element type. It may store null, to say that there is no such memory. Since ABI 1.1.
    pub allocate_pinned: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            size: usize,
            memory: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Frees pinned memory, but not before all work queued so far has finished with it. Since ABI 1.1.
    pub deallocate_pinned: OpdockHandleFunction,
    /// Queues a copy from pinned memory. Since ABI 1.1.
    pub queue_upload: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            to: OpdockPlace,
            from: *const c_void,
            size: usize,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Queues a copy to pinned memory. Since ABI 1.1.
    pub queue_download: Option<
        unsafe extern "C" fn(
            device: *mut c_void,
            stream: *mut c_void,
            to: *mut c_void,
            from: OpdockPlace,
            size: usize,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
}

/// A driver's function of one handle, such as a stream or an event.
pub type OpdockHandleFunction = Option<
    unsafe extern "C" fn(
        device: *mut c_void,
        handle: *mut c_void,
        error: OpdockSink,
    ) -> OpdockStatus,
>;

/// A position in a device's memory.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockPlace {
    /// What `allocate` gave, or a foreign handle of the same device. On `cuda` and `hip`, any
    /// address in device memory.
    pub memory: *mut c_void,
    /// The distance from `memory`, in bytes.
    pub offset: usize,
}

/// Receives a driver's devices. It is valid until `start` returns, for one thread at a time.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockDeviceList {
    /// Passed to `add`.
    pub context: *mut c_void,
    /// Appends a copy of `info`. The host always sets it.
    pub add: Option<unsafe extern "C" fn(context: *mut c_void, info: *const OpdockDeviceInfo)>,
}

/// What a driver says about one device. Leave empty or zero what is not known.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockDeviceInfo {
    /// `sizeof(OpdockDeviceInfo)`.
    pub size: usize,
    /// The product's name.
    pub name: OpdockStr,
    /// The architecture that kernels are compiled for, such as `sm_90`.
    pub architecture: OpdockStr,
    /// The software that drives it, with its version and file.
    pub driver: OpdockStr,
    /// The size of its memory in bytes.
    pub memory: u64,
}

/// Receives the facts behind a status that says why a driver or a device is unavailable.
///
/// `NOT_INSTALLED` and `FAILED` need only the function's `error`. `NO_DEVICES` and `FORKED` need nothing.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockReason {
    /// `sizeof(OpdockReason)`.
    pub size: usize,
    /// With `STUB`: the stub's file.
    pub path: OpdockSink,
    /// With `TOO_OLD`: what is there, with its version.
    pub found: OpdockSink,
    /// With `TOO_OLD`: the oldest version that works.
    pub needed: OpdockSink,
    /// With `HIDDEN`: the environment variable.
    pub variable: OpdockSink,
    /// With `HIDDEN`: its value.
    pub value: OpdockSink,
}

growable!(OpdockDriver, OpdockDeviceInfo, OpdockReason);
