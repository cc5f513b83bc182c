//! A forked child can load, whatever other threads were doing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::harness::{in_own_process, open};

#[test]
fn a_child_that_is_forked_during_checks_can_load() {
    in_own_process(
        &[],
        |shop| drop((shop.plugin(""), shop.link("other.so", "ballast.c"))),
        |shop| {
            let (checked, other) = (shop.path("plugin.so"), shop.path("other.so"));
            let stop = AtomicBool::new(false);
            let fork_and_load = |_| {
                let mut status = -1;
                // SAFETY: the child never returns, and `alarm` ends it if it deadlocks.
                unsafe {
                    match libc::fork() {
                        0 => {
                            libc::alarm(20);
                            libc::_exit(open(&other).is_err().into())
                        }
                        child => libc::waitpid(child, &mut status, 0),
                    }
                };
                status
            };
            let failure = thread::scope(|scope| {
                opdock_dynlib::check(&checked).unwrap();
                scope.spawn(|| {
                    while !stop.load(Ordering::Relaxed) {
                        opdock_dynlib::check(&checked).unwrap();
                    }
                });
                let failure = (0..300).map(fork_and_load).find(|&status| status != 0);
                stop.store(true, Ordering::Relaxed);
                failure
            });
            assert_eq!(failure, None);
        },
    );
}
