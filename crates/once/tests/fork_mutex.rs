//! The mutex that a fork waits for.
#![cfg(unix)]
#![allow(unsafe_code, reason = "forks")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use opdock_once::fork::Mutex;

#[test]
fn a_child_finds_nested_mutexes_unlocked_and_whole_while_threads_use_them() {
    let (outer, inner, done) = (Mutex::new(0u64), Mutex::new(0u64), AtomicBool::new(false));
    drop(outer.lock());
    let fork_and_check = || {
        // SAFETY: the child only uses these mutexes, under an alarm, and leaves with `_exit`.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(20);
                libc::_exit((*outer.lock() != *inner.lock()).into());
            }
            let mut status = -1;
            libc::waitpid(child, &raw mut status, 0);
            status == 0
        }
    };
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
