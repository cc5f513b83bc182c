//! Every interleaving of small scenarios, explored by loom on the shipped code.

use loom::sync::Arc;
use loom::sync::atomic::{AtomicUsize, Ordering};
use loom::thread;

use crate::{Error, Lock, Once};

type Cell = Once<usize, usize>;

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2); // `LOOM_MAX_PREEMPTIONS` raises it.
    builder.check(scenario);
}

/// Runs `work(shared, 0..threads)` at once.
fn race<S: 'static, R: 'static>(threads: usize, shared: S, work: fn(&S, usize) -> R) -> Vec<R> {
    let shared = Arc::new(shared);
    let others: Vec<_> = (1..threads)
        .map(|index| {
            let shared = shared.clone();
            thread::spawn(move || work(&shared, index))
        })
        .collect();
    let mut results = vec![work(&shared, 0)];
    results.extend(others.into_iter().map(|other| other.join().unwrap()));
    results
}

#[test]
fn racing_threads_share_one_run() {
    model(|| {
        let seen = race(
            3,
            (Cell::new(), AtomicUsize::new(0)),
            |(cell, runs), index| {
                *cell
                    .get_or_try_init(|| {
                        assert_eq!(runs.fetch_add(1, Ordering::Relaxed), 0);
                        Ok(index)
                    })
                    .unwrap()
            },
        );
        assert_eq!(seen, [seen[0]; 3]);
    });
}

#[test]
fn get_sees_a_whole_value_or_none() {
    model(|| {
        let seen = race(3, Cell::new(), |cell, index| match index {
            0 => cell.get_or_try_init(|| Ok(7)).ok().copied(),
            1 => cell.get().copied(),
            _ => cell.get_uninherited().copied(),
        });
        assert!(seen.iter().flatten().all(|&value| value == 7));
    });
}

#[test]
fn a_failure_is_shared_or_retried() {
    model(|| {
        let seen = race(3, (Cell::new(), AtomicUsize::new(0)), |(cell, runs), _| {
            let first_fails = || match runs.fetch_add(1, Ordering::Relaxed) {
                0 => Err(0),
                run => Ok(run),
            };
            cell.get_or_try_init(first_fails).copied()
        });
        assert!(seen.contains(&Err(Error::Failed(0))));
        assert!(
            seen.iter()
                .all(|result| matches!(result, Err(Error::Failed(0)) | Ok(1)))
        );
    });
}

#[test]
fn a_cycle_of_two_cells_never_deadlocks() {
    model(|| {
        let seen = race(2, [Cell::new(), Cell::new()], |cells, index| {
            let other = || match cells[1 - index].get_or_try_init(|| Ok(1)) {
                Ok(&value) => Ok(value),
                Err(Error::Reentered) => Ok(2),
                Err(_) => Err(0),
            };
            cells[index].get_or_try_init(other).copied()
        });
        assert!(seen.iter().all(Result::is_ok));
    });
}

#[test]
fn a_finished_wait_is_not_mistaken_for_a_cycle() {
    model(|| {
        let seen = race(2, [Cell::new(), Cell::new()], |[inner, outer], index| {
            let inner_value = || Ok(*inner.get_or_try_init(|| Ok(1)).unwrap());
            if index == 0 {
                inner.get_or_try_init(|| Ok(1)).unwrap();
            }
            outer.get_or_try_init(inner_value).copied()
        });
        assert_eq!(seen, [Ok(1), Ok(1)]);
    });
}

#[test]
fn a_lock_admits_one_thread_at_a_time() {
    model(|| {
        let shared = (Lock::default(), AtomicUsize::new(0));
        let mut seen = race(3, shared, |(lock, count), _| {
            let _guard = lock.lock::<()>().unwrap();
            let before = count.load(Ordering::Relaxed);
            count.store(before + 1, Ordering::Relaxed);
            before
        });
        seen.sort_unstable();
        assert_eq!(seen, [0, 1, 2]);
    });
}

#[test]
fn a_cycle_through_a_lock_and_a_cell_never_deadlocks() {
    model(|| {
        let seen = race(2, (Lock::default(), Cell::new()), |(lock, cell), index| {
            let _guard = (index == 0).then(|| lock.lock::<()>().unwrap());
            let init = || match index {
                0 => Ok(0),
                _ => Ok(lock.lock::<()>().map_or(2, |_| 1)),
            };
            cell.get_or_try_init(init).copied()
        });
        assert!(matches!(seen[0], Ok(_) | Err(Error::Reentered)) && seen[1].is_ok());
    });
}
