//! A transformer block through XLA's PJRT plugin for the CPU: its run against JAX's, and its load from
//! the cache against its compilation.

use std::cell::RefCell;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use opdock::{Builder, Cache, CacheUse, DType, Model, Runtime, Tensor};
use opdock_fixtures::Folder;

use crate::child::{self, Job};
use crate::cxx::installed;
use crate::libraries::source;
use crate::pair::{Pair, Side, time};

const SHAPES: [&[usize]; 5] = [
    &[1, 128, 384],
    &[384, 1152],
    &[384, 384],
    &[384, 1536],
    &[1536, 384],
];

pub(crate) const JOBS: &[Job] = &[
    ("pjrt-compile", |_| timed_load(Runtime::builder(), None)),
    ("pjrt-restore", |folder| {
        timed_load(caching(folder), Some(&CacheUse::Hit))
    }),
];

pub(super) fn pairs() -> Result<Vec<Pair>> {
    let folder = Rc::new(Folder::new());
    runtime(caching(folder.path()))?.load_model(case()?.join("model.mlir"))?;
    let model = runtime(Runtime::builder())?.load_model(case()?.join("model.mlir"))?;
    let mut run = checked(model)?;
    let ours = Side::new("opdock", move |count| time(count, &mut run));
    let running = Pair::new("a transformer block on XLA", ours, jax()?);

    let restore = child::side("opdock", "pjrt-restore", &folder);
    let compile = child::side("its compilation", "pjrt-compile", &folder);
    let loading = Pair::new("its load from the cache", restore, [compile]);
    Ok(vec![
        running.at_most(1.05).paced(100, 20_000),
        loading.at_most(0.1).paced(0, 8000),
    ])
}

fn case() -> Result<PathBuf> {
    Ok(installed("OPDOCK_TEST_JAX_CASES")?.join("transformer_block"))
}

fn caching(folder: &Path) -> Builder {
    Runtime::builder().cache(Cache::new(folder.join("cache")))
}

fn runtime(builder: Builder) -> Result<Runtime> {
    let runtime = builder.build()?;
    // SAFETY: it is XLA's plugin, which `cargo xtask bench` has installed.
    unsafe { runtime.load(installed("OPDOCK_TEST_PJRT_CPU")?) }?;
    Ok(runtime)
}

/// The first load of a process, which also starts the plugin's client.
fn timed_load(builder: Builder, expected: Option<&CacheUse>) -> Result<f64> {
    let (runtime, path) = (runtime(builder)?, case()?.join("model.mlir"));
    let start = Instant::now();
    let model = runtime.load_model(path)?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(model.cache_use() == expected);
    checked(model).map(|_| seconds)
}

/// A run of the model, once it has given JAX's result.
fn checked(model: Model) -> Result<impl FnMut()> {
    let read = |name: &str, shape| -> Result<_> {
        Ok(Tensor::from_bytes(
            &fs::read(case()?.join(name))?,
            DType::F32,
            shape,
        )?)
    };
    let inputs = model.inputs().iter().zip(SHAPES);
    let inputs = inputs.map(|(info, shape)| read(info.name(), shape));
    let (inputs, expected) = (
        inputs.collect::<Result<Vec<_>>>()?,
        read("result0", SHAPES[0])?,
    );
    let run = move || {
        let named = model.inputs().iter().zip(&inputs);
        model.run(&Vec::from_iter(
            named.map(|(info, it)| (info.name(), &**it)),
        ))
    };
    let found = run()?;
    let mut pairs = (found[0].as_slice::<f32>()?.iter()).zip(expected.as_slice::<f32>()?);
    ensure!(
        pairs.all(|(a, b)| (a - b).abs() < 1e-4),
        "the outputs differ"
    );
    Ok(move || drop(run().unwrap()))
}

/// JAX in a process that waits while it is not its turn, and ends when its input does.
fn jax() -> Result<[Side; 2]> {
    let mut python = Command::new(installed("OPDOCK_TEST_JAX")?);
    python
        .arg("-B")
        .arg(source("peers/jax_block.py"))
        .arg(case()?);
    python.env("PYTHONPATH", opdock_fixtures::source("pjrt"));
    let mut python = python
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let requests = python.stdin.take().context("it has no stdin")?;
    let replies = BufReader::new(python.stdout.take().context("it has no stdout")?).lines();
    let pipes = Rc::new(RefCell::new((requests, replies)));
    Ok(["jit", "compiled"].map(|form| {
        let pipes = Rc::clone(&pipes);
        Side::new(format!("JAX, {form}"), move |count| {
            let (requests, replies) = &mut *pipes.borrow_mut();
            writeln!(requests, "{form} {count}").unwrap();
            replies.next().unwrap().unwrap().parse().unwrap()
        })
    }))
}
