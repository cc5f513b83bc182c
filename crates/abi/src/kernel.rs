//! Kernels, and the arguments of one call.

use core::ffi::{c_char, c_void};

use crate::{DLTensor, OpdockContext, OpdockHost, OpdockSink, OpdockStatus, OpdockValue};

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
    /// Passed to `run` as `call->data`.
    pub data: *const c_void,
}

/// The arguments of one call, which the host has checked against the op's signature.
///
/// Every tensor has the declared element type and shape, is on the call's device, is aligned, and
/// is in row-major order without gaps (`strides` is null, and `shape` is not, even at rank 0).
/// Nothing that the kernel writes overlaps another argument.
/// On `cpu`, `cuda` and `hip`, `byte_offset` is 0. On `cpu`, `data` is never null
/// and outputs are initialised, to values that the kernel must not rely on. There each `bool` is
/// 0 or 1, and a call that writes any other value fails.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockCall {
    /// `sizeof(OpdockCall)`.
    pub size: usize,
    /// The inputs and then the outputs, in the signature's order. An optional input that is absent
    /// is null, and so is an output with a `?` in its shape: see `OpdockHost.allocate_output`.
    pub tensors: *const *const DLTensor,
    /// The length of `tensors`.
    pub tensor_count: usize,
    /// Every attribute in the signature's order, with defaults filled in.
    pub attrs: *const OpdockValue,
    /// The length of `attrs`.
    pub attr_count: usize,
    /// Which device of the kernel's kind to use. A driver without memory need not have opened or
    /// even listed it, so check it before using it as an index.
    pub ordinal: u32,
    /// The stream to queue work on, as that kind of device represents it.
    pub stream: *mut c_void,
    /// The kernel's `data`.
    pub data: *const c_void,
    /// The host that makes this call, which need not be the one that first called `init`.
    pub host: *const OpdockHost,
    /// For `host->find_op` and `host->call_op`.
    pub context: *const OpdockContext,
    /// For the host's use.
    pub frame: *mut c_void,
}

growable!(OpdockKernel, OpdockCall);
