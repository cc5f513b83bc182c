//! Waiting for launches as the process exits.
//!
//! A driver such as PoCL compiles and runs kernels on threads of this process. The compiler's exit
//! handlers may be newer than the OpenCL plugin's, and would then run under work that is still queued.

use std::ffi::c_int;

use opdock_plugin::exit;
use opdock_plugin::once::fork::{Flag, Mutex};

use super::api::{self, Api, Object, ask, call};

/// When there are this many queues, those that have finished are forgotten.
const MANY: usize = 32;

/// Queues, each with the event of its latest launch.
static LATEST: Mutex<Vec<(Object, Object)>> = Mutex::new(Vec::new());
/// It is not raised in a forked child, which must leave its parent's driver alone.
static IS_OURS: Flag = Flag::new();

/// # Safety
///
/// The caller must own `event`, and gives it up.
pub unsafe fn keep(api: &Api, queue: Object, event: Object) {
    let mut latest = LATEST.lock();
    if let Some((_, kept)) = latest.iter_mut().find(|(other, _)| *other == queue) {
        let earlier = std::mem::replace(kept, event);
        drop(latest);
        // SAFETY: the list owned it.
        unsafe { (api.clReleaseEvent)(earlier) };
        return;
    }
    latest.push((queue, event));
    if latest.len().is_multiple_of(MANY) {
        let mut all = std::mem::take(&mut *latest);
        drop(latest);
        // SAFETY: `all` owns its events, and drops each one that it releases.
        all.retain(|&(_, event)| unsafe {
            let status = ask!(
                api,
                clGetEventInfo(event, api::EVENT_COMMAND_EXECUTION_STATUS) as i32
            );
            status.is_ok_and(|status| status > 0) || {
                (api.clReleaseEvent)(event);
                false
            }
        });
        LATEST.lock().extend(all);
    }
}

/// Puts the wait ahead of every exit handler that exists now, but for the SDK's, which stops launches.
pub fn register_wait() {
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn wait() {
        let (true, Ok(api)) = (IS_OURS.is_raised(), api::api()) else {
            return;
        };
        let all = std::mem::take(&mut *LATEST.lock());
        for (_, event) in all {
            // SAFETY: the list owned it.
            unsafe { (api.clWaitForEvents)(1, &event) };
        }
    }
    IS_OURS.raise();
    // SAFETY: the handler never unwinds, and the C library runs it before unloading its code.
    unsafe { atexit(wait) };
    exit::register_hook();
}
