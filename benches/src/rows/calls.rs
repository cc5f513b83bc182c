//! The ways to reach an op, timed on `bench::first`, which is in a shared library and does almost nothing.

use std::hint::black_box;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use opdock::{Op, Runtime, View, ViewMut};

use super::threads::together;
use crate::cxx::{self, TvmFfi};
use crate::libraries::{built, copies, copy_in, namespace, runtime_with, sample, wide};
use crate::pair::{Pair, Side, time};

const OP: &str = "bench::first";
const X: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

pub(super) fn torch() -> Result<Vec<Pair>> {
    let pair = Pair::new("held handle", held_side()?, [cxx::torch()?]);
    Ok(vec![pair.at_most(0.4)])
}

pub(super) fn bound() -> Result<Vec<Pair>> {
    let op = runtime_with("bench_plugin")?.op(OP)?;
    let ours = Side::new("opdock", move |count| {
        on_views(|x, y| {
            let mut call = op.call();
            let mut bound = call.input(x).output(y).bind().unwrap();
            let bound = black_box(&mut bound);
            time(count, || bound.run().unwrap())
        })
    });
    let raw = raw_function()?;
    let raw = Side::new("raw function pointer", move |count| repeat_raw(raw, count));
    Ok(vec![Pair::new("bound call", ours, [raw]).at_most(2.0)])
}

pub(super) fn by_name() -> Result<Vec<Pair>> {
    let (runtime, names) = crowded()?;
    let tvm = TvmFfi::with(names)?;
    let pair = |work: &str, names: &'static [&'static str]| -> Result<Pair> {
        let ours = Side::new("opdock", move |count| repeat_by_name(runtime, names, count));
        Ok(Pair::new(work, ours, [tvm.by_name(names)?]))
    };
    Ok(vec![
        pair("by name, among 10,000 ops", &[OP])?,
        pair("by name, each of the 10,000 in turn", names)?
            .at_most(0.5)
            .paced(20, 1000),
    ])
}

pub(super) fn threads() -> Result<Vec<Pair>> {
    let (runtime, _) = crowded()?;
    let op: &Op = Box::leak(Box::new(runtime.op(OP)?));
    let raw = raw_function()?;
    let held = move |count| repeat_held(op, count);
    let by_name = move |count| repeat_by_name(runtime, &[OP], count);
    let raw = move |count| repeat_raw(raw, count);
    Ok(vec![
        contended("held handle, two threads and a loader", runtime, 2000, held)?.at_most(1.2),
        contended("by name, two threads and a loader", runtime, 3000, by_name)?.at_most(1.2),
        // What the machine itself loses with both cores busy.
        contended("raw pointer, two threads and a loader", runtime, 4000, raw)?,
    ])
}

/// `repeat` on two threads while a third loads a new plugin every 5 ms, against one thread alone.
/// The plugins are numbered from `first`.
fn contended(
    work: &str,
    runtime: &'static Runtime,
    first: usize,
    repeat: impl Fn(u64) -> f64 + Copy + Sync + 'static,
) -> Result<Pair> {
    let mut numbers = first..first + 1000;
    let folder = copies(&sample(), numbers.clone())?;
    let ours = Side::new("opdock", move |count| {
        let (working, done) = mpsc::channel::<()>();
        let (numbers, folder) = (&mut numbers, folder.path());
        thread::scope(|scope| {
            scope.spawn(move || {
                let pause = Duration::from_millis(5);
                while done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                    let number = numbers.next().expect("a plugin is left to load");
                    // SAFETY: it is a copy of the sample.
                    unsafe { runtime.load(copy_in(folder, number)) }.unwrap();
                }
            });
            let _working = working;
            together(2, || repeat(count))
        })
    });
    Ok(Pair::new(work, ours, [Side::new("one thread", repeat)]).paced(15, 1500))
}

/// A runtime with `bench::first` and 10,000 more like it, and their names in a scattered order.
fn crowded() -> Result<(&'static Runtime, &'static [&'static str])> {
    let runtime = runtime_with("bench_plugin")?;
    let folder = copies(&wide(), 0..100)?;
    // SAFETY: they are copies of `wide.c`.
    for outcome in unsafe { runtime.add_dir(folder.path()) }? {
        outcome.result?.load()?;
    }
    let name = |number: usize| format!("{}::first_{:02}", namespace(number / 100), number % 100);
    let names = (0..10_000).map(|index| &*name(index * 7919 % 10_000).leak());
    Ok((runtime, names.chain([OP]).collect::<Vec<_>>().leak()))
}

fn held_side() -> Result<Side> {
    let op = runtime_with("bench_plugin")?.op(OP)?;
    Ok(Side::new("opdock", move |count| repeat_held(&op, count)))
}

#[inline(never)]
fn repeat_held(op: &Op, count: u64) -> f64 {
    on_views(|x, y| {
        time(count, || {
            let (op, x, y) = (black_box(op), black_box(x), black_box(&mut *y));
            op.call().input(x).output(y).run().unwrap();
        })
    })
}

#[inline(never)]
fn repeat_by_name(runtime: &Runtime, names: &[&str], count: u64) -> f64 {
    let mut next = 0;
    on_views(|x, y| {
        time(count, || {
            let (name, x, y) = (black_box(names[next]), black_box(x), black_box(&mut *y));
            next = if next + 1 == names.len() { 0 } else { next + 1 };
            runtime
                .call(name)
                .unwrap()
                .input(x)
                .output(y)
                .run()
                .unwrap();
        })
    })
}

type Raw = unsafe extern "C" fn(*const f32, *mut f32, usize);

fn raw_function() -> Result<Raw> {
    // SAFETY: the plugin is built from this repository, gives the symbol this type, and stays loaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(built("bench_plugin")?)?));
        Ok(*library.get("bench_first_raw")?)
    }
}

#[inline(never)]
fn repeat_raw(raw: Raw, count: u64) -> f64 {
    // SAFETY: both have that length.
    on_data(|x, y| time(count, || unsafe { raw(x.as_ptr(), y.as_mut_ptr(), 4) }))
}

#[inline(always)]
fn on_views(work: impl FnOnce(&View<'_>, &mut ViewMut<'_>) -> f64) -> f64 {
    on_data(|x, y| {
        let mut y = ViewMut::new(y, &[4]).unwrap();
        work(&View::new(x, &[4]).unwrap(), &mut y)
    })
}

/// Gives `work` an input and an output, and checks that it ran the op.
#[inline(always)]
fn on_data(work: impl FnOnce(&[f32], &mut [f32]) -> f64) -> f64 {
    let (x, mut y) = (X, [0.0; 4]);
    let seconds = work(&x, &mut y);
    assert_eq!(y[0], 2.0);
    seconds
}
