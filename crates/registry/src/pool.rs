//! Threads for kernels, which the host owns.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Registry;

/// The threads on which a registry's kernels run their [`parallel_for`](Registry::parallel_for).
pub trait Pool: Send + Sync {
    /// How many threads may work at once, counting the caller's.
    fn threads(&self) -> usize;

    /// Calls `work` on this thread and on up to `helpers` others, and returns when those that
    /// started have returned. The calls share one queue, so it should not wait for a thread that is
    /// busy elsewhere. `work` may call this again.
    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync));
}

impl Registry {
    /// Lends `pool` to the kernels. Until then they run on the calling thread. Returns `false`, and
    /// changes nothing, if the registry has a pool already.
    pub fn set_pool(&self, pool: Arc<dyn Pool>) -> bool {
        let kept = opdock_once::fork::get_or_store(&self.0.pool, || Arc::clone(&pool));
        Arc::ptr_eq(kept, &pool)
    }

    /// The most tasks that one [`Self::parallel_for`] runs at once.
    pub fn threads(&self) -> usize {
        self.0.pool.get().map_or(1, |pool| pool.threads().max(1))
    }

    /// Calls `task` on ranges that cover `0..count` once, on the pool's threads and on this one.
    /// Each range but the last has at least `grain` items, so small work stays on this thread.
    pub fn parallel_for(&self, count: usize, grain: usize, task: impl Fn(Range<usize>) + Sync) {
        let threads = if count > grain { self.threads() } else { 1 };
        // A few ranges for each thread even out their speeds.
        let step = count
            .div_ceil(if threads == 1 {
                1
            } else {
                threads.saturating_mul(4)
            })
            .max(grain)
            .max(1);
        let (ranges, next) = (count.div_ceil(step), AtomicUsize::new(0));
        let work = || {
            while let Ok(index) = next.fetch_update(Relaxed, Relaxed, |index| {
                (index < ranges).then_some(index + 1)
            }) {
                task(index * step..count.min((index * step).saturating_add(step)));
            }
        };
        if let Some(pool) = self.0.pool.get().filter(|_| ranges > 1) {
            pool.run(threads.min(ranges) - 1, &work);
        }
        // `Pool` is a safe trait, and kernels rely on every range being done.
        work();
    }
}
