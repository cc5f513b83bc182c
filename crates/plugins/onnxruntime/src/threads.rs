//! The threads of an engine's shared pool.
//!
//! Older engines join them when the process exits. A forked child has none of them, and would wait
//! for ever if the engine had started them itself.
#![allow(unsafe_code, reason = "functions that the engine calls")]

use std::ffi::c_void;
use std::thread::{Builder, JoinHandle};

use opdock_plugin::once::fork;

use crate::sys::{CustomHandleType, Worker};

/// As much as the C library gives the engine's own threads.
const STACK_BYTES: usize = 8 << 20;

/// A thread, and the fork generation that has it.
struct Started(JoinHandle<()>, u64);

/// Returns null if the thread cannot be started, which the engine reports.
pub(crate) unsafe extern "system" fn start(
    _: *mut c_void,
    work: Worker,
    data: *mut c_void,
) -> *const CustomHandleType {
    let data = data.expose_provenance();
    // SAFETY: the engine asks for exactly this call, on a new thread.
    let work = move || unsafe { work(std::ptr::with_exposed_provenance_mut(data)) };
    let builder = Builder::new().name("opdock-onnx".to_owned());
    match builder.stack_size(STACK_BYTES).spawn(work) {
        Ok(thread) => Box::into_raw(Box::new(Started(thread, fork::generation()))).cast(),
        Err(_) => std::ptr::null(),
    }
}

pub(crate) unsafe extern "system" fn join(handle: *const CustomHandleType) {
    // SAFETY: the handle came from `start`, and the engine joins it once.
    let Started(thread, generation) =
        *unsafe { Box::from_raw(handle.cast::<Started>().cast_mut()) };
    match generation == fork::generation() {
        true => drop(thread.join()),
        false => std::mem::forget(thread),
    }
}
