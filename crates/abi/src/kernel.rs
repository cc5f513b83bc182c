//! Kernels, and the arguments of one call.

use core::ffi::{c_char, c_void};

use crate::{
    DLTensor, OpdockContext, OpdockHost, OpdockSink, OpdockStatus, OpdockStr, OpdockValue,
};

/// The implementation of one op on one kind of device. The manifest gives its signature.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockKernel {
    /// `sizeof(OpdockKernel)`.
    pub size: usize,
    /// The op's name, such as `demo::scale_rows`.
    pub op: *const c_char,
    /// The kind of device, such as `cpu`.
    pub device: *const c_char,
    /// Runs the op. Many threads may call it at once. On a device with streams it may return once
    /// the work is queued on `call->stream`.
    pub run:
        Option<unsafe extern "C" fn(call: *const OpdockCall, error: OpdockSink) -> OpdockStatus>,
    /// Passed to each of these functions as `call->data`.
    pub data: *const c_void,
    /// Bit `i` says that a `run` which succeeds has written every byte of output `i`, and reads
    /// none before it writes it. The host then need not zero that output. Since ABI 1.1.
    pub writes_all: u64,
    /// Optional. Runs before each `run`, and before any output is allocated. It makes the checks
    /// that the signature cannot, and may give shapes to outputs with a `?`: see
    /// `OpdockHost.request_output`. It writes no tensor. Since ABI 1.1.
    pub check:
        Option<unsafe extern "C" fn(call: *const OpdockCall, error: OpdockSink) -> OpdockStatus>,
    /// Makes the state that `check` and `run` get as `call->state`, and stores it in `*state`.
    /// `call` has only the `const` inputs and attributes. Any number of calls may then use the state
    /// at once. It is required if the signature has a `const` input. Since ABI 1.1.
    pub prepare: Option<
        unsafe extern "C" fn(
            call: *const OpdockCall,
            state: *mut *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Optional. Frees what a successful `prepare` stored, on any thread, once no call uses it.
    /// Work that a call has queued on a stream may still be running. Since ABI 1.1.
    pub release: Option<unsafe extern "C" fn(state: *mut c_void)>,
}

/// The arguments of one call, which the host has checked against the op's signature.
///
/// Every tensor has the declared element type and shape, and is aligned. It is on the call's device,
/// unless it is declared `host` or `host?`. `shape` is never null, even at rank 0. `strides` is null
/// exactly when the tensor is in row-major order without gaps, as all are that are not `strided`.
/// Nothing that the kernel writes overlaps another argument, though strided rows may interleave.
/// On `cpu`, `cuda` and `hip`, `byte_offset` is 0. On `cpu`, `data` is not null, and outputs that
/// are not in `writes_all` are initialised, to values that the kernel must not rely on. There each
/// `bool` is 0 or 1, and a call that writes any other value fails.
///
/// Only `prepare` may read the elements of a `const` input. Elsewhere its `data` may be null.
/// A list arrives as a tensor of rank 1 on the CPU, whose elements are `const OpdockDLTensor *`.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockCall {
    /// `sizeof(OpdockCall)`.
    pub size: usize,
    /// The inputs and then the outputs, in the signature's order. An optional one that is absent is
    /// null. So is an output of `str`, and one with a `?` in its shape that `check` gave no shape:
    /// `run` asks the host for those. In `check`, every output that the caller did not supply is null.
    pub tensors: *const *const DLTensor,
    /// The length of `tensors`.
    pub tensor_count: usize,
    /// Every attribute in the signature's order, with defaults filled in.
    pub attrs: *const OpdockValue,
    /// The length of `attrs`.
    pub attr_count: usize,
    /// Which device of the kernel's kind to use. A driver without memory need not have opened or
    /// even listed it, so check it before using it as an index. Since ABI 1.1, the host has made it
    /// the thread's current device, on a kind that has such a thing.
    pub ordinal: u32,
    /// The stream to queue work on, as that kind of device represents it. Since ABI 1.1 it is null
    /// only where null is a stream, as on `cuda` and `hip`.
    pub stream: *mut c_void,
    /// The kernel's `data`.
    pub data: *const c_void,
    /// The host that makes this call, which need not be the one that first called `init`.
    pub host: *const OpdockHost,
    /// For `host->find_op` and `host->call_op`.
    pub context: *const OpdockContext,
    /// For the host's use.
    pub frame: *mut c_void,
    /// The value of each letter, in the order in which they first appear in the signature, leaving
    /// out those that are attributes. One that no argument gave is negative. Since ABI 1.1.
    pub sizes: *const i64,
    /// What `prepare` stored, or null. Since ABI 1.1.
    pub state: *mut c_void,
    /// Bit `i` is clear if output `i` is optional and the caller does not want it. Since ABI 1.1.
    pub wanted: u64,
}

/// A kernel's request for an output that its call does not have yet. Since ABI 1.1.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockOutput {
    /// `sizeof(OpdockOutput)`.
    pub size: usize,
    /// Which output, counting outputs only.
    pub index: usize,
    /// Which tensor of it if it is a list, and otherwise 0.
    pub item: usize,
    /// Its whole shape.
    pub shape: *const i64,
    /// The length of `shape`.
    pub rank: usize,
    /// For an output of `str`, its elements, which the host copies. Otherwise null.
    pub strings: *const OpdockStr,
}

growable!(OpdockKernel, OpdockCall, OpdockOutput);
