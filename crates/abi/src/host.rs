//! What a host offers to its plugins.

use core::ffi::c_void;

use crate::{
    DLManagedTensorVersioned, DLTensor, OpdockAttr, OpdockCall, OpdockOutput, OpdockSink,
    OpdockStatus, OpdockStr,
};

/// The host's functions. The table is valid for the life of the process, from any thread.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockHost {
    /// `sizeof(OpdockHost)`.
    pub size: usize,
    /// The major version of the host's ABI.
    pub abi_major: u32,
    /// The minor version of the host's ABI.
    pub abi_minor: u32,
    /// Records a message in the host's log. `target` says where it comes from.
    pub log:
        Option<unsafe extern "C" fn(level: OpdockLogLevel, target: OpdockStr, message: OpdockStr)>,
    /// Whether `log` would keep a message of this level: 0 or 1.
    pub log_enabled: Option<unsafe extern "C" fn(level: OpdockLogLevel) -> u32>,
    /// Allocates an output that has a `?` in its shape, and stores it in `*output`. A kernel that
    /// succeeds has called this exactly once for each such output, from one thread at a time.
    /// `index` counts outputs only. The host owns the tensor.
    pub allocate_output: Option<
        unsafe extern "C" fn(
            call: *const OpdockCall,
            index: usize,
            shape: *const i64,
            rank: usize,
            output: *mut *const DLTensor,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Writes the signature of the op's kernel for a kind of device to `signature`, and loads the
    /// plugin that has the kernel. Returns `NOT_FOUND` when there is no such op, and `UNSUPPORTED`
    /// when it has no kernel for that kind.
    pub find_op: Option<
        unsafe extern "C" fn(
            context: *const OpdockContext,
            op: OpdockStr,
            device: OpdockStr,
            signature: OpdockSink,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Calls an op of the host's registry, with all of its checks.
    pub call_op: Option<
        unsafe extern "C" fn(
            context: *const OpdockContext,
            request: *const OpdockOpRequest,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// In `run`, it is `allocate_output` that also serves lists and `str`. In `check`, it only records
    /// the shape and stores null, and `run` then finds the output among its tensors. `output` may be
    /// null. Since ABI 1.1.
    pub request_output: Option<
        unsafe extern "C" fn(
            call: *const OpdockCall,
            request: *const OpdockOutput,
            output: *mut *const DLTensor,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Calls `task` on ranges `[begin, end)` that cover `[0, count)` once, on the host's threads and
    /// on this one, and returns when all have returned. Each range but the last has at least `grain`
    /// items. A task may call this again. Since ABI 1.1.
    pub parallel_for: Option<
        unsafe extern "C" fn(
            context: *const OpdockContext,
            count: usize,
            grain: usize,
            task: Option<unsafe extern "C" fn(data: *mut c_void, begin: usize, end: usize)>,
            data: *mut c_void,
        ),
    >,
    /// The most tasks that one `parallel_for` runs at once: at least 1. Since ABI 1.1.
    pub thread_count: Option<unsafe extern "C" fn(context: *const OpdockContext) -> usize>,
    /// Prepares an op for many calls, and stores the result in `*prepared`. The request has only the
    /// op's `const` inputs and attributes, and no outputs. Since ABI 1.1.
    pub prepare_op: Option<
        unsafe extern "C" fn(
            context: *const OpdockContext,
            request: *const OpdockOpRequest,
            prepared: *mut *mut OpdockPreparedOp,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// Frees what `prepare_op` or `hold_op` stored, once no call uses it. Since ABI 1.1.
    pub release_op: Option<unsafe extern "C" fn(prepared: *mut OpdockPreparedOp)>,
    /// Stores in `*held` what many calls have in common, for `run_op`: the request's op or `prepared`,
    /// its device, its `output_count` and a copy of its attributes. Since ABI 1.1.
    pub hold_op: Option<
        unsafe extern "C" fn(
            context: *const OpdockContext,
            request: *const OpdockOpRequest,
            held: *mut *mut OpdockPreparedOp,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
    /// `call_op` for what `hold_op` stored, with the other fields of a request. It looks up no op.
    ///
    /// Unless `lend` is null, it may be asked for the memory of each output on the CPU that has no `?`
    /// and is not of `str`, after the signature's checks. That output's entry in `outputs` is then
    /// null. It is not asked if the kernel has a `check` or the call a stream, so test each entry.
    /// Since ABI 1.1.
    pub run_op: Option<
        unsafe extern "C" fn(
            held: *const OpdockPreparedOp,
            stream: *mut c_void,
            inputs: *const *const DLTensor,
            input_count: usize,
            outputs: *mut *mut DLManagedTensorVersioned,
            lend: OpdockLend,
            data: *mut c_void,
            error: OpdockSink,
        ) -> OpdockStatus,
    >,
}

/// Sets the `data` of the contiguous `output`, and nothing else, to aligned memory of its size. That
/// need not be initialised, and nothing else may use it until the op returns. `index` counts outputs only.
pub type OpdockLend = Option<
    unsafe extern "C" fn(
        data: *mut c_void,
        index: usize,
        output: *mut DLTensor,
        error: OpdockSink,
    ) -> OpdockStatus,
>;

/// Stands for one registry of ops. It may be passed only to the host table that came with it.
#[derive(Debug)]
#[non_exhaustive]
pub struct OpdockContext {}

/// Stands for an op and what `prepare_op` or `hold_op` keeps with it. Many threads may call it at once.
#[derive(Debug)]
#[non_exhaustive]
pub struct OpdockPreparedOp {}

/// How much a log message matters.
#[repr(transparent)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OpdockLogLevel(pub u32);

impl OpdockLogLevel {
    /// Something failed.
    pub const ERROR: OpdockLogLevel = OpdockLogLevel(1);
    /// Something may be wrong.
    pub const WARN: OpdockLogLevel = OpdockLogLevel(2);
    /// A notable event.
    pub const INFO: OpdockLogLevel = OpdockLogLevel(3);
    /// Detail for finding a fault.
    pub const DEBUG: OpdockLogLevel = OpdockLogLevel(4);
    /// The finest detail.
    pub const TRACE: OpdockLogLevel = OpdockLogLevel(5);
}

/// A plugin's request to call an op.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct OpdockOpRequest {
    /// `sizeof(OpdockOpRequest)`.
    pub size: usize,
    /// The op's name.
    pub op: OpdockStr,
    /// The kind of device that the inputs are on.
    pub device: OpdockStr,
    /// Which device of that kind.
    pub ordinal: u32,
    /// The stream to queue work on, or null for the device's default one.
    pub stream: *mut c_void,
    /// The inputs in order, null where an optional one is absent. The host only reads them.
    pub inputs: *const *const DLTensor,
    /// The length of `inputs`.
    pub input_count: usize,
    /// Attributes, in any order.
    pub attrs: *const OpdockAttr,
    /// The length of `attrs`.
    pub attr_count: usize,
    /// On success, receives the outputs. The plugin calls the deleter of each.
    pub outputs: *mut *mut DLManagedTensorVersioned,
    /// The length of `outputs`: the op's required outputs, and as many optional ones as are wanted.
    pub output_count: usize,
    /// Null, or what `prepare_op` stored for this op. Then `inputs` and `attrs` leave out what is
    /// `const`. Since ABI 1.1.
    pub prepared: *const OpdockPreparedOp,
}

growable!(OpdockHost, OpdockOpRequest);
