//! The pool on which a runtime's kernels run their `parallel_for`.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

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
            count.min(MAX_THREADS).into()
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
const MAX_THREADS: usize = 1024;

impl Pool for Threads {
    fn threads(&self) -> usize {
        *fork::get_or_store(&self.count, || {
            std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
        })
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        match self.pool() {
            Some(pool) => pool.in_place_scope(|scope| {
                (0..helpers).for_each(|_| scope.spawn(|_| work()));
                work();
            }),
            None => work(),
        }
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
