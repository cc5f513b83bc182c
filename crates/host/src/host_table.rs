//! The table of functions that every plugin gets, and the log behind it.
#![allow(unsafe_code, reason = "functions that plugins call")]

use opdock_abi::{
    OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR, OpdockContext, OpdockHost, OpdockLogLevel, OpdockStr,
};
use opdock_dynlib::escape;
use opdock_once::catch_panic;
use opdock_registry::Registry;
use tracing::Level;

pub(crate) static HOST: OpdockHost = OpdockHost {
    abi_major: OPDOCK_ABI_MAJOR,
    abi_minor: OPDOCK_ABI_MINOR,
    log: Some(log),
    log_enabled: Some(log_enabled),
    allocate_output: Some(crate::kernel::allocate_output),
    find_op: Some(crate::host_ops::find_op),
    call_op: Some(crate::host_ops::call_op),
    request_output: Some(crate::kernel::request_output),
    parallel_for: Some(crate::kernel::parallel_for),
    thread_count: Some(crate::kernel::thread_count),
    prepare_op: Some(crate::host_ops::prepare_op),
    release_op: Some(crate::host_ops::release_op),
    hold_op: Some(crate::host_ops::hold_op),
    run_op: Some(crate::host_ops::run_op),
    ..OpdockHost::EMPTY
};

/// The context that plugins pass back to [`HOST`]. It is valid until `registry` moves or is
/// dropped.
#[inline]
pub(crate) fn context(registry: &Registry) -> *const OpdockContext {
    std::ptr::from_ref(registry).cast()
}

/// `tracing` needs each level as a constant.
macro_rules! at_level {
    ($level:expr, $macro:ident $(, $($rest:tt)+)?) => {
        match $level {
            OpdockLogLevel::ERROR => tracing::$macro!(target: "opdock::plugin", Level::ERROR $(, $($rest)+)?),
            OpdockLogLevel::WARN => tracing::$macro!(target: "opdock::plugin", Level::WARN $(, $($rest)+)?),
            OpdockLogLevel::INFO => tracing::$macro!(target: "opdock::plugin", Level::INFO $(, $($rest)+)?),
            OpdockLogLevel::DEBUG => tracing::$macro!(target: "opdock::plugin", Level::DEBUG $(, $($rest)+)?),
            _ => tracing::$macro!(target: "opdock::plugin", Level::TRACE $(, $($rest)+)?),
        }
    };
}

unsafe extern "C" fn log(level: OpdockLogLevel, target: OpdockStr, message: OpdockStr) {
    // SAFETY: the plugin lends both for this call.
    let [target, message] =
        unsafe { [target.as_bytes(), message.as_bytes()] }.map(String::from_utf8_lossy);
    // A subscriber's panic must not unwind into the plugin, and there is nowhere left to log it.
    let _ = catch_panic(|| at_level!(level, event, "{}: {}", escape(&target), escape(&message)));
}

extern "C" fn log_enabled(level: OpdockLogLevel) -> u32 {
    catch_panic(|| at_level!(level, event_enabled))
        .unwrap_or(false)
        .into()
}
