//! The stream and the allocator, which a function asks its thread's environment for.
#![allow(unsafe_code, reason = "calls TVM FFI's runtime, and is called by it")]

use std::cell::RefCell;
use std::ffi::{CString, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use opdock_abi::{DLDevice, DLManagedTensorVersioned, DLTensor};
use opdock_tensor::{Allocator, BoxError, DeviceId, RawParts, StreamRef, Tensor};

use crate::Raised;
use crate::aligned::aligned_zeros;
use crate::sys::{Allocate, Api, SetError};

/// The alignment that DLPack asks of a new tensor.
const ALIGNMENT: usize = 256;

/// The device and the stream of the running call, and the allocator for devices.
type Current = Option<(DeviceId, *mut c_void, Arc<dyn Allocator>)>;

thread_local! {
    static CURRENT: RefCell<Current> = const { RefCell::new(None) };
}

/// The stream and the allocator of one call. Dropping it restores the earlier ones, since the thread
/// may also serve a framework.
pub(crate) struct Environment {
    api: &'static Api,
    stream: Option<(DLDevice, *mut c_void)>,
    allocate: Option<Allocate>,
    current: Current,
}

impl Environment {
    pub(crate) fn enter(
        api: &'static Api,
        stream: StreamRef<'_>,
        allocator: Option<Arc<dyn Allocator>>,
    ) -> Result<Self, Raised> {
        let mut before = None;
        // SAFETY: `allocate` has the declared type, and 0 sets it for this thread alone.
        api.check(unsafe { (api.set_allocator)(Some(allocate), 0, &mut before) })?;
        let current =
            swap_current(allocator.map(|allocator| (stream.device(), stream.as_raw(), allocator)));
        let mut environment = Self {
            api,
            stream: None,
            allocate: before,
            current,
        };
        if stream.device() != DeviceId::CPU {
            let (device, mut before) = (stream.device().to_dlpack(), ptr::null_mut());
            // SAFETY: the runtime only records the handle.
            api.check(unsafe {
                (api.set_stream)(
                    device.device_type,
                    device.device_id,
                    stream.as_raw(),
                    &mut before,
                )
            })?;
            environment.stream = Some((device, before));
        }
        Ok(environment)
    }
}

impl Drop for Environment {
    fn drop(&mut self) {
        // SAFETY: these are the values that the runtime gave us, on this thread.
        unsafe {
            if let Some((device, stream)) = self.stream {
                (self.api.set_stream)(
                    device.device_type,
                    device.device_id,
                    stream,
                    ptr::null_mut(),
                );
            }
            (self.api.set_allocator)(self.allocate, 0, ptr::null_mut());
        }
        swap_current(self.current.take());
    }
}

/// Sets this thread's current call, and returns the earlier one. A thread that is ending has lost its
/// thread-local storage, and so has no allocator for devices.
fn swap_current(new: Current) -> Current {
    CURRENT
        .try_with(|current| current.replace(new))
        .ok()
        .flatten()
}

/// Serves `TVMFFIEnvTensorAlloc`.
///
/// # Safety
///
/// The arguments must be valid, as DLPack's `DLPackManagedTensorAllocator` describes them.
unsafe extern "C" fn allocate(
    prototype: *const DLTensor,
    out: *mut *mut DLManagedTensorVersioned,
    context: *mut c_void,
    set_error: SetError,
) -> c_int {
    let made = opdock_once::catch_panic(|| {
        // SAFETY: the caller describes the type, shape and device of the tensor that it wants.
        unsafe { like(&*prototype) }.map_err(|error| error.to_string())
    });
    match made.and_then(|made| made) {
        Ok(tensor) => {
            // SAFETY: `out` is where the caller wants the result, which it then owns.
            unsafe { out.write(tensor.into_dlpack().as_ptr()) };
            0
        }
        Err(message) => {
            let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
            // SAFETY: the callback came with `context`, and copies the two strings.
            unsafe { set_error(context, c"MemoryError".as_ptr(), message.as_ptr()) };
            -1
        }
    }
}

/// # Safety
///
/// The shape of `prototype` must be readable for its number of dimensions.
unsafe fn like(prototype: &DLTensor) -> Result<Tensor, BoxError> {
    let current = CURRENT
        .try_with(|current| current.borrow().clone())
        .ok()
        .flatten();
    // A prototype's strides mean nothing, and may be uninitialised.
    let prototype = DLTensor {
        strides: ptr::null_mut(),
        ..*prototype
    };
    // SAFETY: the caller ensures that the shape is readable, and the strides are null.
    let wanted @ RawParts {
        dtype,
        device,
        shape,
        ..
    } = unsafe { RawParts::from_dlpack(&prototype, current.as_ref().map(|(id, ..)| id.kind())) }?;
    if device == DeviceId::CPU {
        return Ok(aligned_zeros(wanted, ALIGNMENT)?);
    }
    let (running_on, stream, allocator) = current
        .ok_or_else(|| format!("the library was loaded without an allocator for {device}"))?;
    let tensor = if device == running_on {
        // SAFETY: the running call borrows its stream for as long as it is the current one.
        let stream = unsafe { StreamRef::from_raw(device, stream) };
        // The function uses it on that stream, so its reuse needs no wait for the whole device.
        allocator.allocate_on(stream, dtype, shape)?.on_export(None)
    } else {
        allocator.allocate(device, dtype, shape)?
    };
    // `Allocator` is a safe trait, and the function would write past a tensor that is too small.
    let is_as_asked = (tensor.device(), tensor.dtype(), tensor.shape()) == (device, dtype, shape);
    if !is_as_asked || !tensor.is_contiguous() || tensor.is_read_only() {
        return Err(format!(
            "the allocator gave {tensor:?}, which is not the plain tensor that was asked for"
        )
        .into());
    }
    Ok(tensor)
}
