//! What the SDK gives a kernel while it runs: threads, unzeroed outputs and strided tensors.

use std::collections::HashSet;
use std::sync::{Barrier, Mutex};

use opdock::{DType, Runtime, Tensor, View, ViewMut};
use opdock_plugin::{Context, Strided, StridedMut, Uninit, op};

/// Counts the threads that meet, so it returns only if all of the pool's run at once.
#[op("k::meet(*, fail: bool = false) -> (y: i64[])")]
fn meet(context: &Context, fail: bool, y: &mut [i64]) {
    let (barrier, met) = (Barrier::new(context.threads()), Mutex::new(HashSet::new()));
    context.parallel_for(context.threads(), 1, |range| {
        barrier.wait();
        assert!(!fail || range.start != 1, "task 1 gave up");
        met.lock().unwrap().insert(std::thread::current().id());
    });
    y[0] = met.into_inner().unwrap().len() as i64;
}

#[op("k::start(*, n: int, count: int) -> (y: i64[n])")]
fn start(_n: usize, count: i64, mut y: Uninit<i64>) {
    y.append(1..=count);
}

#[op("k::copy(strided x: i64[n, m]) -> (strided y: i64[n, m])")]
fn copy(x: Strided<i64>, n: usize, m: usize, mut y: StridedMut<i64>) {
    for index in (0..n * m).map(|at| [at / m, at % m]) {
        y.set(&index, x.get(&index));
    }
}

opdock_plugin::plugin! { name: "kernels", ops: [meet, start, copy] }

fn runtime(threads: usize) -> Runtime {
    let runtime = Runtime::builder().threads(threads).build().unwrap();
    runtime.link(PLUGIN).unwrap();
    runtime
}

fn met(runtime: &Runtime) -> i64 {
    let y = runtime.call("k::meet").unwrap().run_one().unwrap();
    y.as_slice().unwrap()[0]
}

#[test]
fn the_host_sizes_the_pool() {
    assert_eq!([1, 3].map(|threads| met(&runtime(threads))), [1, 3]);
}

#[test]
fn a_panic_in_a_task_fails_the_call_and_spares_the_pool() {
    let runtime = runtime(3);
    let result = runtime.call("k::meet").unwrap().attr("fail", true).run();
    assert!(result.unwrap_err().to_string().contains("task 1 gave up"));
    assert_eq!(met(&runtime), 3);
}

#[cfg(unix)]
#[test]
fn a_forked_child_gets_threads_of_its_own() {
    let runtime = runtime(3);
    assert_eq!(met(&runtime), 3);
    opdock_fixtures::in_fork(|| assert_eq!(met(&{ runtime }), 3)).unwrap();
}

#[test]
fn what_a_kernel_leaves_unwritten_is_zero() {
    let op = runtime(1).op("k::start").unwrap();
    for (count, expected) in [(9, [1, 2, 3, 4]), (2, [1, 2, 0, 0]), (0, [0; 4])] {
        let made = op.call().attr("n", 4).attr("count", count).run_one();
        assert_eq!(made.unwrap().as_slice::<i64>().unwrap(), expected);
        let mut supplied = Tensor::new(vec![7i64; 4], &[4]).unwrap();
        let mut call = op.call();
        call.attr("n", 4)
            .attr("count", count)
            .output(&mut supplied)
            .run()
            .unwrap();
        assert_eq!(supplied.as_slice::<i64>().unwrap(), expected);
    }
}

#[test]
fn strided_tensors_are_read_and_written_where_their_strides_lead() {
    let source = Tensor::new(vec![1i64, 2, 3, 4, 5, 6], &[6]).unwrap();
    let backwards = View::strided(&source, 5, &[2, 3], &[-3, -1]).unwrap();
    let mut target = Tensor::zeros(DType::I64, &[9]).unwrap();
    let mut columns = ViewMut::strided(&mut target, 0, &[2, 3], &[1, 3]).unwrap();
    let op = runtime(1).op("k::copy").unwrap();
    op.call()
        .input(&backwards)
        .output(&mut columns)
        .run()
        .unwrap();
    assert_eq!(
        target.as_slice::<i64>().unwrap(),
        [6, 3, 0, 5, 2, 0, 4, 1, 0]
    );
}

#[test]
fn a_loop_does_not_wait_for_threads_that_are_busy_with_another() {
    let (runtime, barrier) = (runtime(2), Barrier::new(3));
    let registry = runtime.registry();
    std::thread::scope(|scope| {
        // It occupies every thread of the pool from the first meeting to the second.
        scope.spawn(|| registry.parallel_for(2, 1, |_| (0..2).for_each(|_| _ = barrier.wait())));
        barrier.wait();
        let done = Mutex::new(0);
        registry.parallel_for(8, 1, |range| *done.lock().unwrap() += range.len());
        barrier.wait();
        assert_eq!(done.into_inner().unwrap(), 8);
    });
}

#[test]
fn a_panic_on_one_of_the_pools_threads_continues_in_the_caller() {
    let (runtime, barrier) = (runtime(2), Barrier::new(2));
    let caller = std::thread::current().id();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        runtime.registry().parallel_for(2, 1, |_| {
            barrier.wait();
            assert!(std::thread::current().id() == caller, "elsewhere");
        });
    }));
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"elsewhere"));
}
