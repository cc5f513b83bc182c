//! Runs futures for a caller that may be inside a tokio runtime of its own.

use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use opdock_plugin::once::{self, Once};
use opdock_plugin::{Error, Result, Status};
use tokio::runtime::{Builder, Runtime};

/// Enough to sign and encrypt several parts of an upload at once.
const MAX_THREADS: usize = 4;

/// Never dropped: that would block, which a host's async thread must not.
static RUNTIME: Once<Runtime, String> = Once::new();

/// Polls `future` on this thread, while the plugin's threads drive its sockets and timers.
///
/// Tokio's own `block_on` panics inside another runtime. In a forked child this fails before it
/// polls, so before any lock is touched.
pub(crate) fn block_on<T, E: Into<Error>>(future: impl Future<Output = Result<T, E>>) -> Result<T> {
    let _entered = runtime()?.enter();
    // Or a host's task would run out of its budget here, and wait for a scheduler that it blocks.
    let mut future = pin!(tokio::task::unconstrained(future));
    let signal = Arc::new(Signal::default());
    let waker = Waker::from(signal.clone());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result.map_err(Into::into),
            Poll::Pending => signal.wait(),
        }
    }
}

fn runtime() -> Result<&'static Runtime> {
    let start = || {
        let threads =
            std::thread::available_parallelism().map_or(1, |count| count.get().min(MAX_THREADS));
        let mut builder = Builder::new_multi_thread();
        builder
            .worker_threads(threads)
            .thread_name("opdock-store")
            .enable_all();
        builder.build().map_err(|error| error.to_string())
    };
    match RUNTIME.get_or_try_init(start) {
        Ok(runtime) if !RUNTIME.is_inherited() => Ok(runtime),
        Ok(_) | Err(once::Error::Forked) => Err(Error::new(
            Status::FORKED,
            "this process was forked after its parent used the object-store plugin, whose threads \
             and connections do not survive a fork\n\
             help: fork before the first use, or spawn a new process",
        )),
        Err(error) => Err(format!("the plugin's threads cannot start: {error}").into()),
    }
}

#[derive(Default)]
struct Signal {
    is_woken: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    fn wait(&self) {
        let is_woken = self.is_woken.lock().unwrap_or_else(PoisonError::into_inner);
        let woken = self.changed.wait_while(is_woken, |is_woken| !*is_woken);
        *woken.unwrap_or_else(PoisonError::into_inner) = false;
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *self.is_woken.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.changed.notify_one();
    }
}
