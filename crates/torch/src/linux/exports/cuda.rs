//! Streams and device guards, on opdock's devices.

use std::ffi::{CString, c_char, c_void};

use opdock_device::Stream;
use opdock_once::fork::Mutex;
use opdock_tensor::{DeviceId, StreamRef};

use super::{Name, Out};
use crate::platform::Result;
use crate::platform::context::{self, cuda_device};

const OUTSIDE: &str = "the shim has CUDA only in a call";

/// What was current before a guard was made.
struct Guard {
    device: Option<DeviceId>,
    stream: Option<(i32, *mut c_void)>,
}

impl Guard {
    fn open(index: i32, stream: Option<*mut c_void>) -> Result<Box<Self>> {
        let earlier = stream
            .map(|_| context::raw_stream(cuda_device(index)))
            .transpose()?;
        let device = context::with(|call| call?.cuda_device());
        set_device(index)?;
        stream.map_or(Ok(()), |stream| set_stream(stream, index))?;
        Ok(Box::new(Self {
            device,
            stream: earlier.map(|stream| (index, stream)),
        }))
    }

    fn close(guard: Option<Box<Self>>) -> Result {
        let Some(guard) = guard else { return Ok(()) };
        guard
            .stream
            .map_or(Ok(()), |(index, stream)| set_stream(stream, index))?;
        guard
            .device
            .map_or(Ok(()), |device| set_device(device.ordinal() as i32))
    }
}

/// A negative index, which is that of a tensor on the CPU, changes nothing.
fn set_device(index: i32) -> Result {
    context::with(|call| {
        let id = cuda_device(index);
        if index < 0 || call.and_then(|call| call.cuda_device()) == Some(id) {
            return Ok(());
        }
        // The registry has made only the call's own device current.
        context::device(id)?.init()?;
        let call = call.ok_or(OUTSIDE)?;
        let runtime = call
            .library
            .cuda
            .ok_or("the library has no CUDA runtime to change the device with")?;
        runtime.set_device(index)?;
        call.changes().guarded = Some(id);
        Ok(())
    })
}

fn set_stream(stream: *mut c_void, index: i32) -> Result {
    // SAFETY: the library keeps a stream alive while it is current, and the call forgets it at its end.
    let stream = unsafe { StreamRef::from_raw(cuda_device(index), stream) };
    Ok(
        context::with(|call| call.map(|call| call.changes().streams.push(stream)))
            .ok_or(OUTSIDE)?,
    )
}

/// A library keeps such a stream for as long as it likes, so each device has one that is never destroyed.
fn side_stream(id: DeviceId) -> Result<*mut c_void> {
    static STREAMS: Mutex<Vec<Stream>> = Mutex::new(Vec::new());
    let raw = |stream: &Stream| stream.as_stream_ref().as_raw();
    let known = STREAMS.lock().iter().find(|it| it.device() == id).map(raw);
    known.map_or_else(
        || {
            let stream = context::device(id)?.create_stream()?;
            let handle = raw(&stream);
            STREAMS.lock().push(stream);
            Ok(handle)
        },
        Ok,
    )
}

pub(super) unsafe extern "C" fn free_message(message: *mut c_char) {
    if !message.is_null() {
        // SAFETY: it came from `torch_c10_cuda_check_msg`, and the library gives it up.
        drop(unsafe { CString::from_raw(message) });
    }
}

exports! {
    fn aoti_torch_create_device_guard(index: i32, out: Out<'_, Box<Guard>>) {
        out.set(Guard::open(index, None)?)
    }
    fn aoti_torch_create_cuda_guard(index: i32, out: Out<'_, Box<Guard>>) {
        out.set(Guard::open(index, None)?)
    }
    fn aoti_torch_create_cuda_stream_guard(stream: *mut c_void, index: i32, out: Out<'_, Box<Guard>>) {
        out.set(Guard::open(index, Some(stream))?)
    }
    fn aoti_torch_device_guard_set_index(_guard: usize, index: i32) { set_device(index) }
    fn aoti_torch_cuda_guard_set_index(_guard: usize, index: i32) { set_device(index) }
    fn aoti_torch_delete_device_guard(guard: Option<Box<Guard>>) { Guard::close(guard) }
    fn aoti_torch_delete_cuda_guard(guard: Option<Box<Guard>>) { Guard::close(guard) }
    fn aoti_torch_delete_cuda_stream_guard(guard: Option<Box<Guard>>) { Guard::close(guard) }
    fn aoti_torch_get_current_device_index(out: Out<'_, i32>) {
        out.set(cuda_device(-1).ordinal() as i32)
    }

    fn aoti_torch_get_current_cuda_stream(index: i32, out: Out<'_, *mut c_void>) {
        out.set(context::raw_stream(cuda_device(index))?)
    }
    fn torch_set_current_cuda_stream(stream: *mut c_void, index: i32) { set_stream(stream, index) }
    fn torch_get_cuda_stream_from_pool(_is_urgent: bool, index: i32, out: Out<'_, *mut c_void>) {
        out.set(side_stream(cuda_device(index))?)
    }
    fn torch_cuda_stream_synchronize(stream: *mut c_void, index: i32) {
        // SAFETY: the library passes a live stream of that device.
        Ok(unsafe { context::device(cuda_device(index))?.borrow_stream(stream) }?.synchronize()?)
    }
    // A `StreamHandle` is the driver's handle itself, and so is the stream's id.
    fn aoti_torch_get_current_stream(index: i32, out: Out<'_, *mut c_void>) {
        out.set(context::raw_stream(cuda_device(index))?)
    }
    fn aoti_torch_stream_id(stream: i64, out: Out<'_, i64>) { out.set(stream) }
    fn torch_stream_native_handle(stream: i64, out: Out<'_, i64>) { out.set(stream) }
    fn aoti_torch_delete_stream(_stream: i64) { Ok(()) }

    fn torch_c10_cuda_check_msg(status: i32, file: Name, _function: Name, line: u32, _asserts: bool, out: Out<'_, *mut c_char>) {
        if status == 0 {
            return out.set(std::ptr::null_mut());
        }
        let library = context::with(|call| call.map(|call| call.library));
        let reason = match library.map(|it| (&it.missing_cuda, it.cuda)) {
            Some((Some(missing), _)) => format!("{missing} was not found"),
            Some((None, Some(runtime))) => runtime.describe(status),
            _ => format!("status {status}"),
        };
        out.set(CString::new(format!("CUDA error: {reason} (at {}:{line})", file.text()))?.into_raw())
    }
}
