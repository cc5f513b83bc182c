//! One call of a kernel, from the plugin's side.
#![allow(unsafe_code, reason = "reads the frame that the host checked")]

use std::ffi::CStr;
use std::fmt;

use opdock_abi::{DLTensor, OpdockCall, OpdockKernel, OpdockSink};
use opdock_tensor::{DeviceId, DeviceKind, Element, StreamRef};

use crate::error::guard;
use crate::{HostOps, Result, Status};

/// Where a call runs. An op gets it by taking a `&Context`.
// Invariant: `call` is a frame that the host checked, for a kernel of `kind`. Its raw pointers keep
// this type on the calling thread, which `allocate_output` needs.
pub struct Context<'a> {
    pub(crate) call: &'a OpdockCall,
    kind: &'static DeviceKind,
}

impl<'a> Context<'a> {
    /// The device that the tensors are on.
    #[inline]
    pub fn device(&self) -> DeviceId {
        DeviceId::new(*self.kind, self.call.ordinal)
    }

    /// The stream to queue work on.
    #[inline]
    pub fn stream(&self) -> StreamRef<'a> {
        // SAFETY: the host lends a stream of this device for the call.
        unsafe { StreamRef::from_raw(self.device(), self.call.stream) }
    }

    /// The host's other ops.
    pub fn ops(&self) -> HostOps<'a> {
        // SAFETY: the two came together, and are valid for the call.
        unsafe { HostOps::from_raw(self.call.host, self.call.context) }
    }

    /// # Safety
    ///
    /// The op has more than `index` inputs and outputs.
    #[inline(always)]
    pub(crate) unsafe fn tensor(&self, index: usize) -> Option<&'a DLTensor> {
        // SAFETY: the frame has a pointer for each, which is null or valid for the call.
        unsafe { (*self.call.tensors.add(index)).as_ref() }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn __holds<T: Element>(&self, index: usize) -> bool {
        // SAFETY: the index is checked first.
        index < self.call.tensor_count
            && unsafe { self.tensor(index) }
                .is_some_and(|tensor| tensor.dtype == T::DTYPE.to_dlpack())
    }

    /// # Safety
    ///
    /// Tensor `index` is a required input.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn __shape(&self, index: usize) -> &'a [usize] {
        // SAFETY: a required input is present, and the host checked it.
        unsafe { shape(self.tensor(index).unwrap_unchecked()) }
    }
}

/// # Safety
///
/// `tensor` comes from the host, so `shape` is not null and has `ndim` sizes, none negative.
#[inline(always)]
pub(crate) unsafe fn shape(tensor: &DLTensor) -> &[usize] {
    // SAFETY: the caller's promise; `usize` has the layout of `i64` on every supported target.
    unsafe { std::slice::from_raw_parts(tensor.shape.cast(), tensor.ndim as u32 as usize) }
}

/// The number of elements. The compiler would unroll a plain product eight times, which costs
/// more to enter than the rest of a call.
#[inline(always)]
pub(crate) fn len(shape: &[usize]) -> usize {
    #[inline(never)]
    fn product(shape: &[usize]) -> usize {
        shape.iter().product()
    }
    match *shape {
        [a] => a,
        [a, b] => a * b,
        _ => product(shape),
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("device", &self.device())
            .finish_non_exhaustive()
    }
}

/// A function with `#[op]`.
pub trait Op {
    /// The kind of device that it runs on.
    const DEVICE: DeviceKind;

    /// Unpacks the arguments and calls the function.
    ///
    /// # Safety
    ///
    /// The call fits the op's signature, and nothing has been taken from it.
    unsafe fn run(call: &Context<'_>) -> Result<()>;
}

// `kernel` refers to the whole frame. Once that grows, an older host's would be too short for it.
const _: () = assert!(size_of::<OpdockCall>() == 88);

/// The table of an op's kernel.
pub const fn kernel<O: Op>(op: &'static CStr, device: &'static CStr) -> OpdockKernel {
    unsafe extern "C" fn run<O: Op>(call: *const OpdockCall, error: OpdockSink) -> Status {
        // SAFETY: the host passes a frame that it checked against this op's manifest line, and its sink.
        unsafe {
            guard(error, || {
                O::run(&Context {
                    call: &*call,
                    kind: const { &O::DEVICE },
                })
            })
        }
    }
    OpdockKernel {
        op: op.as_ptr(),
        device: device.as_ptr(),
        run: Some(run::<O>),
        ..OpdockKernel::EMPTY
    }
}
