//! A forked child can load, whatever other threads were doing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use opdock_fixtures::in_fork;

use crate::harness::{in_own_process, open};

#[test]
fn a_child_that_is_forked_during_checks_can_load() {
    in_own_process(
        &[],
        |shop| drop((shop.plugin(""), shop.link("other.so", "ballast.c"))),
        |shop| {
            let (checked, other) = (shop.path("plugin.so"), shop.path("other.so"));
            let stop = AtomicBool::new(false);
            let fork_and_load = |_| in_fork(|| drop(open(&other).unwrap())).err();
            let failure = thread::scope(|scope| {
                opdock_dynlib::check(&checked).unwrap();
                scope.spawn(|| {
                    while !stop.load(Ordering::Relaxed) {
                        opdock_dynlib::check(&checked).unwrap();
                    }
                });
                let failure = (0..300).find_map(fork_and_load);
                stop.store(true, Ordering::Relaxed);
                failure
            });
            assert_eq!(failure, None);
        },
    );
}
