//! An op that does almost nothing, so that timing it times the call.

use opdock_plugin::{op, plugin};

/// Sets the first element of y to that of x, plus one.
#[op("bench::first(x: f32[n]) -> (y: f32[n])")]
fn first(x: &[f32], y: &mut [f32]) {
    if let (Some(x), Some(y)) = (x.first(), y.first_mut()) {
        *y = x + 1.0;
    }
}

/// The same work, with no checks.
///
/// # Safety
///
/// `x` and `y` each point to `len` elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bench_first_raw(x: *const f32, y: *mut f32, len: usize) {
    if len != 0 {
        // SAFETY: the caller's promise.
        unsafe { *y = *x + 1.0 };
    }
}

plugin! { name: "bench", ops: [first] }
