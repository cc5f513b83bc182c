//! Lets a plugin find and call the registry's ops.
#![allow(unsafe_code, reason = "functions that plugins call")]

mod held;

use std::ffi::c_void;

use opdock_abi::{
    DLManagedTensorVersioned, DLTensor, OpdockContext, OpdockLend, OpdockOpRequest,
    OpdockPreparedOp, OpdockSink, OpdockStatus, OpdockStr, borrow_slice,
};
use opdock_registry::{Error, KernelInfo, Op, Registry};
use opdock_tensor::DeviceKind;

use self::held::{Held, Lender, not_held};
use crate::Failure;
use crate::failure::{answer, invalid, utf8};

/// `OpdockHost::find_op`.
pub(crate) unsafe extern "C" fn find_op(
    context: *const OpdockContext,
    op: OpdockStr,
    device: OpdockStr,
    signature: OpdockSink,
    error: OpdockSink,
) -> OpdockStatus {
    let body = || {
        // SAFETY: the plugin passes a live context, and lends both texts.
        let (registry, name, kind) = unsafe { (registry(context)?, utf8(op)?, kind(device)?) };
        let op = find(registry, name)?;
        op.load(kind).map_err(refused)?;
        let text = op.kernel(kind).map_err(refused)?.signature().to_string();
        // SAFETY: the plugin's sink, during this call.
        unsafe { signature.append(&text) };
        Ok(())
    };
    // SAFETY: `error` is the plugin's sink.
    unsafe { answer(error, body) }
}

/// `OpdockHost::call_op`.
pub(crate) unsafe extern "C" fn call_op(
    context: *const OpdockContext,
    request: *const OpdockOpRequest,
    error: OpdockSink,
) -> OpdockStatus {
    // SAFETY: the plugin passes a live context, a request as the ABI describes it, and its sink.
    unsafe {
        answer(error, || {
            let (held, request) = Held::read(context, request, true)?;
            let inputs = borrow_slice(request.inputs, request.input_count);
            held.run(request.stream, inputs, request.outputs, None)
        })
    }
}

/// `OpdockHost::prepare_op`.
pub(crate) unsafe extern "C" fn prepare_op(
    context: *const OpdockContext,
    request: *const OpdockOpRequest,
    prepared: *mut *mut OpdockPreparedOp,
    error: OpdockSink,
) -> OpdockStatus {
    // SAFETY: as in `call_op`, and the plugin passed `prepared` to receive the op.
    unsafe {
        answer(error, || {
            let (held, request) = Held::read(context, request, false)?;
            let inputs = borrow_slice(request.inputs, request.input_count);
            held.prepare(request.stream, inputs)?.store(prepared)
        })
    }
}

/// `OpdockHost::hold_op`.
pub(crate) unsafe extern "C" fn hold_op(
    context: *const OpdockContext,
    request: *const OpdockOpRequest,
    held: *mut *mut OpdockPreparedOp,
    error: OpdockSink,
) -> OpdockStatus {
    // SAFETY: as in `prepare_op`.
    unsafe { answer(error, || Held::read(context, request, true)?.0.store(held)) }
}

/// `OpdockHost::run_op`.
pub(crate) unsafe extern "C" fn run_op(
    held: *const OpdockPreparedOp,
    stream: *mut c_void,
    inputs: *const *const DLTensor,
    input_count: usize,
    outputs: *mut *mut DLManagedTensorVersioned,
    lend: OpdockLend,
    data: *mut c_void,
    error: OpdockSink,
) -> OpdockStatus {
    // SAFETY: `held` is null or what `store` boxed, which the plugin has not released. The rest is
    // as in a request.
    unsafe {
        answer(error, || {
            let held = held.cast::<Held>().as_ref().ok_or_else(not_held)?;
            let lend = lend.map(|lend| Lender(lend, data));
            held.run(stream, borrow_slice(inputs, input_count), outputs, lend)
        })
    }
}

/// `OpdockHost::release_op`.
pub(crate) unsafe extern "C" fn release_op(prepared: *mut OpdockPreparedOp) {
    if !prepared.is_null() {
        // SAFETY: `store` boxed it, and the plugin gives it up.
        let prepared = unsafe { Box::from_raw(prepared.cast::<Held>()) };
        if let Err(message) = opdock_once::catch_panic(|| drop(prepared)) {
            tracing::warn!("a kernel's state panicked as it was dropped: {message}");
        }
    }
}

/// # Safety
///
/// `context` must be null, or come from [`context`](crate::host_table::context) and be valid for
/// `'a`.
unsafe fn registry<'a>(context: *const OpdockContext) -> Result<&'a Registry, Failure> {
    // SAFETY: the caller guarantees that a context points to a registry that lives for `'a`.
    unsafe { context.cast::<Registry>().as_ref() }.ok_or_else(|| invalid("the context is null"))
}

/// # Safety
///
/// `name` must be valid for the length of this call.
unsafe fn kind(name: OpdockStr) -> Result<DeviceKind, Failure> {
    // SAFETY: the caller guarantees that the text is valid.
    unsafe { utf8(name) }?.parse().map_err(invalid)
}

/// The op, unless it is one that the host keeps to itself.
fn find(registry: &Registry, name: &str) -> Result<Op, Failure> {
    let op = registry.op(name).map_err(refused)?;
    if op.kernels().any(KernelInfo::is_for_host_only) {
        return Err(Failure::new(
            OpdockStatus::NOT_FOUND,
            format_args!(
                "the host has not allowed models and plugins to call {name}\n\
                 help: if any arguments are safe for it, pass `--allow-op {name}`, or name it to \
                 `allow_in_models` where its library is added"
            ),
        ));
    }
    Ok(op)
}

#[cold]
fn refused(error: Error) -> Failure {
    let status = match error {
        Error::UnknownOp { .. } => OpdockStatus::NOT_FOUND,
        Error::NoKernel { .. } => OpdockStatus::UNSUPPORTED,
        Error::Argument { .. } => OpdockStatus::INVALID_ARGUMENT,
        _ => OpdockStatus::FAILED,
    };
    Failure::new(status, error)
}
