//! The C functions of an op's kernel.
#![allow(unsafe_code, reason = "functions that the host calls")]

use std::any::Any;
use std::ffi::{CStr, c_void};

use opdock_abi::{OpdockCall, OpdockKernel, OpdockSink};
use opdock_tensor::DeviceKind;

use crate::arguments::{Arguments, Names, Stage};
use crate::error::guard;
use crate::{Context, Error, Result, Status};

/// What an op's `prepare` returned. The host keeps a thin pointer to this.
pub type State = Box<dyn Any + Send + Sync>;

/// A function with `#[op]`. One that has `CHECK` or `PREPARE` needs ABI 1.1.
pub trait Op {
    /// The kind of device that it runs on.
    const DEVICE: DeviceKind;
    /// Its signature's names, if it has `CHECK` or `PREPARE`.
    const NAMES: Names = Names::NONE;
    /// `OpdockKernel::writes_all`.
    const WRITES_ALL: u64 = 0;
    /// The author's `check`.
    const CHECK: Option<fn(&Arguments<'_>) -> Result<()>> = None;
    /// The author's `prepare`.
    const PREPARE: Option<fn(&Arguments<'_>) -> Result<State>> = None;

    /// Unpacks the arguments and calls the function.
    ///
    /// # Safety
    ///
    /// The call must fit the op's signature, and nothing may have been taken from it.
    unsafe fn run(call: &Context<'_>) -> Result<()>;
}

/// The table of an op's kernel.
pub const fn kernel<O: Op>(op: &'static CStr, device: &'static CStr) -> OpdockKernel {
    OpdockKernel {
        op: op.as_ptr(),
        device: device.as_ptr(),
        run: Some(run::<O>),
        writes_all: O::WRITES_ALL,
        check: if O::CHECK.is_some() {
            Some(check::<O>)
        } else {
            None
        },
        prepare: if O::PREPARE.is_some() {
            Some(prepare::<O>)
        } else {
            None
        },
        release: if O::PREPARE.is_some() {
            Some(release)
        } else {
            None
        },
        ..OpdockKernel::EMPTY
    }
}

unsafe extern "C" fn run<O: Op>(call: *const OpdockCall, error: OpdockSink) -> Status {
    // SAFETY: the host passes a frame that it checked against this op's manifest line, and its sink.
    unsafe { guard(error, || O::run(&Context::new(call, const { &O::DEVICE }))) }
}

unsafe extern "C" fn check<O: Op>(call: *const OpdockCall, error: OpdockSink) -> Status {
    // SAFETY: as in `run`, and `NAMES` are from that line.
    unsafe {
        let arguments = Arguments::new(
            Context::new(call, const { &O::DEVICE }),
            O::NAMES,
            Stage::Check,
        );
        guard(error, || O::CHECK.map_or(Ok(()), |check| check(&arguments)))
    }
}

unsafe extern "C" fn prepare<O: Op>(
    call: *const OpdockCall,
    state: *mut *mut c_void,
    error: OpdockSink,
) -> Status {
    // SAFETY: as in `check`, and the host gives `state` for the result.
    unsafe {
        let arguments = Arguments::new(
            Context::new(call, const { &O::DEVICE }),
            O::NAMES,
            Stage::Prepare,
        );
        let store = |made: State| state.write(Box::into_raw(Box::new(made)).cast());
        guard(error, || {
            O::PREPARE.map_or(Ok(()), |prepare| prepare(&arguments).map(store))
        })
    }
}

unsafe extern "C" fn release(state: *mut c_void) {
    // SAFETY: `prepare` boxed it, and the host releases it once.
    let state = unsafe { Box::from_raw(state.cast::<State>()) };
    if let Err(message) = opdock_once::catch_panic(|| drop(state)) {
        tracing::warn!("an op's state panicked as it was dropped: {message}");
    }
}

/// Calls an author's `prepare`.
pub fn make_state<'a, S: Any + Send + Sync, E: Into<Error>>(
    arguments: &'a Arguments<'a>,
    prepare: impl FnOnce(&'a Arguments<'a>) -> Result<S, E>,
) -> Result<State> {
    Ok(Box::new(prepare(arguments).map_err(Into::into)?))
}

/// The state of a call, with the type that `_prepare` returns.
///
/// # Safety
///
/// The op must need ABI 1.1.
#[inline(always)]
pub unsafe fn state<'a, S: Any, E>(
    call: &'a Context<'_>,
    _prepare: impl FnOnce(&'a Arguments<'a>) -> Result<S, E>,
) -> Result<&'a S> {
    // SAFETY: the caller's promise.
    unsafe { downcast(call) }
}

/// # Safety
///
/// The op must need ABI 1.1.
#[inline(always)]
pub(crate) unsafe fn downcast<'a, S: Any>(call: &Context<'a>) -> Result<&'a S> {
    // SAFETY: it is null or what `prepare` stored, which the host keeps during the call.
    let state = unsafe { (*call.call).state.cast::<State>().as_ref() };
    let missing = || format!("the op has prepared no {}", std::any::type_name::<S>());
    Ok(state
        .and_then(|state| state.downcast_ref())
        .ok_or_else(missing)?)
}
