//! The mutex that a fork waits for.
#![cfg(unix)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use opdock_fixtures::in_fork;
use opdock_once::fork::Mutex;

#[test]
fn a_child_finds_nested_mutexes_unlocked_and_whole_while_threads_use_them() {
    let (outer, inner, done) = (Mutex::new(0u64), Mutex::new(0u64), AtomicBool::new(false));
    drop(outer.lock());
    let fork_and_check = || in_fork(|| assert_eq!(*outer.lock(), *inner.lock())).is_ok();
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    let mut count = outer.lock();
                    *count += 1;
                    *inner.lock() += 1;
                }
            });
        }
        let other = scope.spawn(|| (0..50).all(|_| fork_and_check()));
        let passed = [(0..50).all(|_| fork_and_check()), other.join().unwrap()];
        done.store(true, Ordering::Relaxed);
        assert_eq!(passed, [true; 2]);
    });
}
