//! The same work on several threads at once.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// The mean of what `work` returns on each of `threads` threads, which start it together.
pub(super) fn together(threads: usize, work: impl Fn() -> f64 + Sync) -> f64 {
    let arrived = AtomicUsize::new(0);
    let worker = || {
        // They spin, because one that slept would wake late and leave the others uncontended.
        arrived.fetch_add(1, Ordering::Relaxed);
        while arrived.load(Ordering::Relaxed) < threads {
            std::hint::spin_loop();
        }
        work()
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(worker)).collect();
        let own = worker();
        let others = others.into_iter().map(|other| other.join().unwrap());
        (own + others.sum::<f64>()) / threads as f64
    })
}
