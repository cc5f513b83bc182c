//! Discovering, loading and registering plugins. Each turn is a new process, and the files are in
//! the page cache.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use opdock::{Runtime, View};

use crate::child::{Job, side};
use crate::libraries::{built, copies, copy_in, namespace, sample, wide};
use crate::{Pair, Unit};

/// How many plugins a process loads after its first.
const LOADS: usize = 20;
/// A file beside them, with the name of their entry symbol.
const ENTRY: &str = "entry";

pub(super) fn discover() -> Result<Vec<Pair>> {
    let folder = Rc::new(copies(&sample(), 0..1000)?);
    let ours = side("opdock", "discover", &folder);
    let theirs = side("dlopen of them all", "open-all", &folder);
    let pair = Pair::new("discover 1,000 plugins, call one op", ours, [theirs]);
    Ok(vec![pair.at_most(0.5).paced(0, 1500)])
}

pub(super) fn load() -> Result<Vec<Pair>> {
    let mut pairs = Vec::new();
    for (language, library, entry) in [
        ("C", sample(), "opdock_plugin_sample_c"),
        ("Rust", built("bench_plugin")?, "opdock_plugin_bench"),
    ] {
        let folder = Rc::new(copies(&library, 0..LOADS + 1)?);
        folder.write(ENTRY, entry);
        for (work, ours, theirs, target) in [
            ("check and load", "library", "libloading", Some(1.5)),
            ("check, load and register", "plugin", "libloading", None),
            (
                "a process's first load",
                "first-plugin",
                "first-libloading",
                None,
            ),
        ] {
            let (ours, theirs) = (
                side("opdock", ours, &folder),
                side("libloading", theirs, &folder),
            );
            let pair = Pair::new(format!("{work}, {language} plugin"), ours, [theirs]);
            pairs.push(pair.at_most(target).paced(0, 500));
        }
    }
    Ok(pairs)
}

pub(super) fn register() -> Result<Vec<Pair>> {
    let many = Rc::new(copies(&wide(), 0..1000)?);
    let few = Rc::new(copies(&wide(), 0..100)?);
    let pair = |work, job| {
        let theirs = side("10,000 ops over 100", job, &few);
        Pair::new(work, side("opdock", job, &many), [theirs]).at_most(12.0)
    };
    let time = pair("register 100,000 ops over 1,000: time", "register-time").paced(0, 3000);
    let mut memory = pair("register 100,000 ops over 1,000: memory", "register-memory").paced(0, 0);
    memory.unit = Unit::Bytes;
    Ok(vec![time, memory])
}

pub(crate) const JOBS: &[Job] = &[
    ("discover", discover_and_call),
    ("open-all", open_all),
    ("library", |folder| each_load(folder, open_checked)),
    ("libloading", |folder| each_load(folder, open_unchecked)),
    ("plugin", |folder| {
        let runtime = runtime()?;
        each_load(folder, |path, _| load_plugin(runtime, path))
    }),
    ("first-plugin", |folder| {
        seconds(|| load_plugin(runtime()?, &copy_in(folder, 0)))
    }),
    ("first-libloading", |folder| {
        let entry = fs::read_to_string(folder.join(ENTRY))?;
        seconds(|| open_unchecked(&copy_in(folder, 0), &entry))
    }),
    ("register-time", |folder| {
        seconds(|| add_all(folder).map(drop))
    }),
    ("register-memory", |folder| {
        let before = resident()?;
        add_all(folder)?;
        Ok(resident()? - before)
    }),
];

fn discover_and_call(folder: &Path) -> Result<f64> {
    seconds(|| {
        let x = View::new(&[-1.0f32, 0.5, 3.0], &[3])?;
        let name = format!("{}::clamp", namespace(500));
        let y = add_all(folder)?.call(&name)?.input(&x).run_one()?;
        ensure!(y.as_slice::<f32>()? == [0.0, 0.5, 1.0]);
        Ok(())
    })
}

/// The least that a host without manifests must do: it does not even ask for their ops.
fn open_all(folder: &Path) -> Result<f64> {
    seconds(|| {
        for entry in fs::read_dir(folder)? {
            // SAFETY: it is a copy of the sample.
            std::mem::forget(unsafe { libloading::Library::new(entry?.path()) }?);
        }
        Ok(())
    })
}

/// The mean time of a load, after one that pays for whatever starts on first use.
fn each_load(folder: &Path, load: impl Fn(&Path, &str) -> Result<()>) -> Result<f64> {
    let entry = fs::read_to_string(folder.join(ENTRY))?;
    load(&copy_in(folder, 0), &entry)?;
    let paths: Vec<_> = (1..=LOADS).map(|index| copy_in(folder, index)).collect();
    Ok(seconds(|| paths.iter().try_for_each(|path| load(path, &entry)))? / LOADS as f64)
}

type Entry = unsafe extern "C" fn() -> *const u8;

fn open_checked(path: &Path, entry: &str) -> Result<()> {
    // SAFETY: it is a plugin from this repository, whose entry has this type.
    unsafe {
        let library = opdock::dynlib::Library::open(path)?;
        black_box(library.get::<Entry>(entry)?());
    }
    Ok(())
}

fn open_unchecked(path: &Path, entry: &str) -> Result<()> {
    // SAFETY: it is a plugin from this repository, whose entry has this type.
    unsafe {
        let library = libloading::Library::new(path)?;
        black_box(library.get::<Entry>(entry)?());
        std::mem::forget(library);
    }
    Ok(())
}

fn load_plugin(runtime: &Runtime, path: &Path) -> Result<()> {
    // SAFETY: it is a plugin from this repository.
    unsafe { runtime.load(path) }?;
    Ok(())
}

fn add_all(folder: &Path) -> Result<&'static Runtime> {
    let runtime = runtime()?;
    // SAFETY: they are copies of plugins from this repository.
    for outcome in unsafe { runtime.add_dir(folder) }? {
        outcome.result?;
    }
    Ok(runtime)
}

/// A runtime that is never dropped, as the peers' libraries are never closed.
fn runtime() -> Result<&'static Runtime> {
    Ok(Box::leak(Box::new(Runtime::new()?)))
}

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64())
}

/// The bytes of memory that this process has written to and not given back.
fn resident() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/smaps_rollup")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("Anonymous:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kibibytes
        .context("no anonymous memory is listed")?
        .parse::<f64>()?
        * 1024.0)
}
