//! Keeps apart the calls that the engine does not let overlap.
//!
//! Adding a library changes tables that the engine reads without a lock while it makes a session. Any
//! number of sessions may be made at once, and one may be made from within the making of another.

use std::time::{Duration, Instant};

use opdock_plugin::Result;
use opdock_plugin::once::{self, Lock, LockGuard, fork};

use crate::cells::from_once;

const PATIENCE: Duration = Duration::from_secs(120);
const ALONE: i64 = -1;

/// The fork generation, and how many of its sessions are being made or else [`ALONE`].
static STATE: fork::Mutex<(u64, i64)> = fork::Mutex::new((0, 0));

/// Has the fork generation, and what it added to the count.
pub(crate) struct Turn(u64, i64);

/// For any use of a session or a tensor of `provider`. All that the WebGPU provider has in a process
/// share one command encoder, which it does not lock.
pub(crate) fn on(provider: &str) -> Result<Option<LockGuard<'static>>> {
    static WEBGPU: Lock = Lock::new();
    match (provider == "webgpu").then(|| WEBGPU.lock()).transpose() {
        // The call that has the turn is waiting for this one, such as a plugin op's.
        Err(once::Error::Reentered) => Ok(None),
        turn => turn.map_err(from_once),
    }
}

/// For making a session.
pub(crate) fn shared() -> Result<Turn> {
    take(1).ok_or_else(|| "a library is still being added after two minutes".into())
}

/// For adding a library.
pub(crate) fn alone() -> Result<Turn> {
    let message = "models are still being compiled after two minutes\nhelp: add libraries first";
    take(ALONE).ok_or_else(|| message.into())
}

fn take(step: i64) -> Option<Turn> {
    let (generation, start) = (fork::generation(), Instant::now());
    while start.elapsed() < PATIENCE {
        let mut state = STATE.lock();
        let count = if state.0 == generation { state.1 } else { 0 };
        if count == 0 || (count != ALONE && step != ALONE) {
            *state = (generation, count + step);
            return Some(Turn(generation, step));
        }
        drop(state);
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        if state.0 == self.0 {
            state.1 -= self.1;
        }
    }
}
