//! Ends on Ctrl-C or SIGTERM with no partial file left behind.
//!
//! Signals keep their usual effect until a command starts to write.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Once, PoisonError};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// How long the writes that are under way may take to stop. A later Ctrl-C does not wait.
const PATIENCE: Duration = Duration::from_secs(20);

/// The signal that has come, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static DEFERRED: Mutex<()> = Mutex::new(());

/// From now on, a signal discards the files that are not committed before it ends the process.
pub fn watch() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // A plugin may close any descriptor, so this looks at a flag instead of waiting on a pipe.
        let watcher = thread::Builder::new().spawn(|| {
            loop {
                thread::sleep(Duration::from_millis(10));
                end_if_signalled();
            }
        });
        #[cfg(unix)]
        let more = [libc::SIGHUP];
        #[cfg(not(unix))]
        let more = [];
        let signals = [SIGINT, SIGTERM].into_iter().chain(more);
        for signal in signals.filter(|&signal| watcher.is_ok() && !is_ignored(signal)) {
            // If this fails, the signal only keeps its usual effect.
            let _ = flag::register_usize(signal, SIGNAL.clone(), signal as usize);
        }
    });
}

/// Makes a signal wait while a short step runs that must not be left half done.
pub fn defer() -> MutexGuard<'static, ()> {
    watch();
    DEFERRED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the process as the signal would have, if one has come.
pub fn end_if_signalled() {
    if let signal @ 1.. = SIGNAL.load(Ordering::Relaxed) {
        // A terminal that closes sends two signals at once, so only a later one is in earnest.
        let _ = thread::Builder::new().spawn(|| {
            thread::sleep(Duration::from_secs(1));
            flag::register_conditional_default(SIGINT, Arc::new(true.into()))
        });
        let _deferred = DEFERRED.lock();
        opdock_plugin_object_store::cancel_uploads();
        opdock::fs::abandon_writes(PATIENCE);
        let _ = low_level::emulate_default_handler(signal as c_int);
    }
}

/// Whether `nohup` or a shell has started the process with this signal ignored.
#[cfg(unix)]
#[allow(unsafe_code, reason = "`std` cannot ask about a signal")]
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the old.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(not(unix))]
fn is_ignored(_: c_int) -> bool {
    false
}
