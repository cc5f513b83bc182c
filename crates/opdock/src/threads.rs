//! The pool on which a runtime's kernels run their `parallel_for`.
#![allow(unsafe_code, reason = "lends a caller's closure to the pool's threads")]

use std::any::Any;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use opdock_once::fork;
use opdock_registry::Pool;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// Starts its threads when a kernel first needs them, and again in a forked child.
pub(crate) struct Threads {
    count: OnceLock<usize>,
    started: fork::Mutex<Option<Started>>,
}

struct Started {
    generation: u64,
    /// `None` if the system refused the threads.
    pool: Option<Arc<ThreadPool>>,
}

impl Threads {
    /// With a `count` of 0, it has a thread for each CPU that the process may use.
    pub(crate) fn new(count: usize) -> Self {
        let count = if count == 0 {
            OnceLock::new()
        } else {
            count.into()
        };
        Self {
            count,
            started: fork::Mutex::new(None),
        }
    }

    fn pool(&self) -> Option<Arc<ThreadPool>> {
        let (generation, helpers) = (fork::generation(), self.threads() - 1);
        let mut started = self.started.lock();
        if let Some(started) = started
            .as_ref()
            .filter(|started| started.generation == generation)
        {
            return started.pool.clone();
        }
        let builder = ThreadPoolBuilder::new()
            .num_threads(helpers)
            .thread_name(|index| format!("opdock-{index}"));
        let built = builder.build().map(Arc::new);
        *started = Some(Started {
            generation,
            pool: built.as_ref().ok().cloned(),
        });
        drop(started);
        built
            .inspect_err(|error| {
                tracing::warn!(
                    "kernels run on one thread, as {helpers} more could not be started: {error}"
                )
            })
            .ok()
    }
}

/// More than any machine has CPUs, and few enough that a mistyped count does not exhaust it.
pub(crate) const MAX_THREADS: usize = 1024;

impl Pool for Threads {
    fn threads(&self) -> usize {
        *fork::get_or_store(&self.count, || {
            std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
        })
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        let Some(pool) = self.pool() else {
            return work();
        };
        // SAFETY: only `offer.work` keeps the reference, and `_withdrawal` empties that before this
        // function returns or unwinds. It waits for the helpers, which use it under the read lock.
        let lent = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), Work>(work) };
        let offer = Arc::new(Offer {
            work: RwLock::new(Some(lent)),
            panics: Mutex::default(),
        });
        {
            let _withdrawal = Withdrawal(&offer);
            for _ in 0..helpers {
                let offer = Arc::clone(&offer);
                pool.spawn(move || offer.take_up());
            }
            work();
        }
        let panics =
            std::mem::take(&mut *offer.panics.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(panic) = panics.into_iter().next() {
            resume_unwind(panic);
        }
    }
}

type Work = &'static (dyn Fn() + Sync);

/// Work that idle threads may join. Its caller waits only for those that did. A scope would also
/// wait for those that are busy with other calls, and a small op would take as long as the largest.
struct Offer {
    work: RwLock<Option<Work>>,
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl Offer {
    fn take_up(&self) {
        // The lock is refused only once the caller has finished the work.
        if let Ok(work) = self.work.try_read()
            && let Some(work) = *work
            && let Err(panic) = catch_unwind(AssertUnwindSafe(work))
        {
            self.panics
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(panic);
        }
    }
}

struct Withdrawal<'a>(&'a Offer);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        *self.0.work.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        // Its threads are the parent's, and one of them may have held a lock of the pool at the fork.
        if self.generation != fork::generation() {
            std::mem::forget(self.pool.take());
        }
    }
}
