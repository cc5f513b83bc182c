//! The cell on real threads and across a real `fork`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;

use opdock_once::{Error, Once};

type Cell = Once<u32, String>;

#[test]
fn sixty_four_threads_cause_one_run() {
    let (cell, runs, start) = (Cell::new(), AtomicUsize::new(0), Barrier::new(64));
    thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| {
                start.wait();
                let value = cell.get_or_try_init(|| {
                    runs.fetch_add(1, Ordering::Relaxed);
                    thread::yield_now();
                    Ok(7)
                });
                assert_eq!(value, Ok(&7));
            });
        }
    });
    assert_eq!(runs.into_inner(), 1);
}

#[test]
fn a_panic_is_an_error_and_the_next_call_retries() {
    let cell = Cell::new();
    assert_eq!(
        cell.get_or_try_init(|| panic!("boom")),
        Err(Error::Panicked("boom".into()))
    );
    assert_eq!(cell.get(), None);
    assert_eq!(cell.get_or_try_init(|| Ok(1)), Ok(&1));
}

#[test]
fn a_payload_that_panics_when_dropped_is_contained() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("again");
        }
    }
    let cell = Cell::new();
    let result = cell.get_or_try_init(|| std::panic::panic_any(Bomb));
    assert!(matches!(result, Err(Error::Panicked(_))));
}

#[test]
fn re_entry_is_an_error() {
    let cell = Cell::new();
    let outer = cell.get_or_try_init(|| {
        assert_eq!(cell.get_or_try_init(|| Ok(1)), Err(Error::Reentered));
        Ok(2)
    });
    assert_eq!(outer, Ok(&2));
}

#[test]
fn a_ring_of_waits_is_broken_at_one_place_and_the_failure_is_shared() {
    let cells = [Cell::new(), Cell::new(), Cell::new()];
    let (all_running, broken) = (Barrier::new(3), AtomicUsize::new(0));
    thread::scope(|scope| {
        for index in 0..3 {
            let (cells, all_running, broken) = (&cells, &all_running, &broken);
            scope.spawn(move || {
                let result = cells[index].get_or_try_init(|| {
                    all_running.wait();
                    // Nobody finishes until the ring is broken, so the other two are waiting.
                    match cells[(index + 1) % 3].get_or_try_init(|| Ok(0)) {
                        Err(Error::Reentered) => {
                            broken.fetch_add(1, Ordering::Relaxed);
                            panic!("a cycle")
                        }
                        Err(Error::Panicked(text) | Error::Failed(text)) => Err(text),
                        _ => Ok(0),
                    }
                });
                assert!(result.unwrap_err().to_string().contains("a cycle"));
            });
        }
    });
    assert_eq!(broken.into_inner(), 1);
}

#[test]
fn the_value_is_dropped_once_or_taken() {
    let value = Arc::new(());
    let mut cell = Once::<_, ()>::new();
    cell.get_or_try_init(|| Ok(value.clone())).unwrap();
    assert!(cell.take().is_some() && cell.get().is_none());
    cell.get_or_try_init(|| Ok(value.clone())).unwrap();
    drop(cell);
    assert_eq!(Arc::strong_count(&value), 1);
}

#[cfg(unix)]
mod after_fork {
    use std::sync::atomic::AtomicBool;

    use opdock_fixtures::in_fork;
    use opdock_once::{Lock, fork};

    use super::*;

    #[test]
    fn a_child_can_tell_its_parents_values_from_its_own() {
        let (old, new, generation) = (Cell::new(), Cell::new(), fork::generation());
        old.get_or_try_init(|| Ok(1)).unwrap();
        in_fork(|| {
            assert_ne!(fork::generation(), generation);
            assert!(old.is_inherited() && !new.is_inherited());
            assert_eq!((old.get(), old.get_uninherited()), (Some(&1), None));
            assert_eq!(new.get_or_try_init(|| Ok(2)), Ok(&2));
            assert_eq!(new.get_uninherited(), Some(&2));
        })
        .unwrap();
        assert_eq!(fork::generation(), generation);
        assert!(!old.is_inherited());
    }

    #[test]
    fn a_flag_is_lowered_in_the_child_only() {
        let flag = fork::Flag::new();
        assert!(!flag.is_raised());
        flag.raise();
        in_fork(|| assert!(!flag.is_raised())).unwrap();
        assert!(flag.is_raised());
        flag.lower();
        assert!(!flag.is_raised());
    }

    #[test]
    fn a_lock_that_was_held_at_the_fork_is_an_error_in_the_child() {
        let (held, free) = (Lock::default(), Lock::default());
        drop(free.lock::<()>());
        let _guard = held.lock::<()>().unwrap();
        assert_eq!(held.lock::<()>().unwrap_err(), Error::Reentered);
        in_fork(|| {
            assert_eq!(held.lock::<()>().unwrap_err(), Error::Forked);
            assert!(free.lock::<()>().is_ok());
        })
        .unwrap();
    }

    #[test]
    fn a_child_does_not_wait_for_its_parents_run() {
        let (cell, meet) = (Cell::new(), Barrier::new(2));
        thread::scope(|scope| {
            scope.spawn(|| {
                cell.get_or_try_init(|| {
                    meet.wait();
                    meet.wait();
                    Ok(1)
                })
            });
            meet.wait();
            let checked =
                in_fork(|| assert_eq!(cell.get_or_try_init(|| Ok(2)), Err(Error::Forked)));
            meet.wait();
            checked.unwrap();
        });
        assert_eq!(cell.get(), Some(&1));
    }

    #[test]
    fn a_child_does_not_wait_for_its_parents_lock() {
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    Cell::new().get_or_try_init(|| Ok(1)).unwrap();
                }
            });
            let check = || assert_eq!(Cell::new().get_or_try_init(|| Ok(2)), Ok(&2));
            let checked = (0..50).try_for_each(|_| in_fork(check));
            stop.store(true, Ordering::Relaxed);
            checked.unwrap();
        });
    }
}
