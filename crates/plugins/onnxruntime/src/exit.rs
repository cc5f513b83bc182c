//! Keeps threads out of ONNX Runtime while the exiting process destroys its statics.

use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use opdock_plugin::exit::enter;

/// The C library keeps every registration, and a server may load models without end.
const MAX_HOOKS: usize = 4096;

/// Follows each step that may have made a static, as ONNX Runtime makes many on first use.
pub(crate) fn register_hook() {
    static HOOKS: AtomicUsize = AtomicUsize::new(0);
    if HOOKS.fetch_add(1, Ordering::Relaxed) < MAX_HOOKS {
        opdock_plugin::exit::register_hook();
    }
}
