//! Runs the benchmarks in `benches/`, each row in a process of its own.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;

use crate::interop::bench_peers::{
    self, CANDLE, JAX, LIBTORCH, MINILM, ONNX_RUNTIME, ONNX_RUNTIME_HEADER, PYTORCH, Peer, TVM_FFI,
};
use crate::interop::{python_package, tools};
use crate::process::{cargo, run};
use crate::workspace::Workspace;

const MANIFEST: &str = "benches/Cargo.toml";

/// The one row that is a script, and no part of `compare`.
const PYTHON: &str = "python";

/// How `compare` says that it ran, and that a target was missed.
const MISSED: i32 = 3;

/// A row's name, the feature of `benches/` that has it, and what must be installed.
const ROWS: &[(&str, Option<&str>, &[Peer])] = &[
    ("held", None, &[TVM_FFI]),
    ("torch", None, &[LIBTORCH]),
    ("bound", None, &[]),
    ("by-name", None, &[TVM_FFI]),
    ("threads", None, &[]),
    ("map-hit", Some("caches"), &[]),
    ("map-build", None, &[]),
    ("discover", None, &[]),
    ("load", None, &[]),
    ("register", None, &[]),
    ("rten", Some("rten"), &[MINILM]),
    ("onnxruntime", Some("ort"), &[MINILM, ONNX_RUNTIME]),
    ("nodes", Some("ort"), &[ONNX_RUNTIME, ONNX_RUNTIME_HEADER]),
    ("divisions", Some("ort"), &[ONNX_RUNTIME]),
    ("decoder", Some("ort"), &[ONNX_RUNTIME]),
    ("weights", Some("ort"), &[ONNX_RUNTIME]),
    ("cache", Some("ort"), &[MINILM, ONNX_RUNTIME]),
    ("pjrt", Some("pjrt"), &[JAX]),
    ("ops", Some("candle"), &[CANDLE]),
    ("torchvision", Some("torch"), &[PYTORCH]),
    (PYTHON, None, &[]),
];

/// The arguments of `bench`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The rows to run; all by default.
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|(name, ..)| name)))]
    rows: Vec<String>,
    /// Fail if a ratio misses its target.
    #[arg(long)]
    check: bool,
    /// Time each side with criterion instead, which reports the change since its last run.
    #[arg(long, conflicts_with = "check")]
    criterion: bool,
}

pub(crate) fn bench(options: &Options) -> Result<()> {
    let is_chosen = |name| options.rows.is_empty() || options.rows.iter().any(|row| row == name);
    let rows: Vec<_> = ROWS.iter().filter(|(name, ..)| is_chosen(*name)).collect();
    let features: BTreeSet<_> = rows.iter().filter_map(|(_, feature, _)| *feature).collect();
    let peers: Vec<_> = rows
        .iter()
        .flat_map(|(.., peers)| *peers)
        .copied()
        .collect();
    let variables = bench_peers::install(&peers)?;
    let target_dir = Workspace::read()?.target_dir.join("bench");
    let cargo_with = |args: &[&str]| {
        let mut command = cargo();
        command.args(args).args(["--manifest-path", MANIFEST]);
        command.arg("--target-dir").arg(&target_dir);
        command.args(features.iter().flat_map(|name| ["--features", name]));
        command
    };

    let mut in_rust = rows.iter().filter(|(name, ..)| *name != PYTHON);
    if options.criterion {
        return in_rust.try_for_each(|(name, ..)| {
            run(cargo_with(&["bench", "--quiet"])
                .env("OPDOCK_BENCH_ROW", name)
                .env("CRITERION_HOME", target_dir.join("criterion"))
                .envs(variables.clone()))
        });
    }
    if in_rust.next().is_some() {
        run(&mut cargo_with(&["build", "--release"]))?;
    }
    println!(
        "{:<44} {:>9} {:>9}  {:<30} {:>7} (quartiles)",
        "Work", "opdock", "Peer", "", "Ratio"
    );
    let mut missed = Vec::new();
    for (name, ..) in rows {
        let mut compare = Command::new(target_dir.join("release/compare"));
        compare.arg(name);
        if *name == PYTHON {
            compare = python_package::benchmark(&tools::setup()?)?;
        }
        let status = compare.envs(variables.clone()).status();
        let status = status.context("cannot start the benchmarks")?;
        match status.code() {
            Some(0) => {}
            Some(MISSED) => missed.push(*name),
            _ => bail!("the row `{name}` failed with {status}"),
        }
    }
    ensure!(
        !options.check || missed.is_empty(),
        "these rows miss a target: {}",
        missed.join(", ")
    );
    Ok(())
}

/// Checks that the benchmarks compile and are tidy, without optimising or running them.
pub(crate) fn lint() -> Result<()> {
    let manifest = ["--manifest-path", MANIFEST];
    for package in ["opdock-benches", "bench-plugin"] {
        run(cargo()
            .args(["fmt", "--check", "--package", package])
            .args(manifest))?;
    }
    // In the workspace's target folder, where most of its dependencies have just been checked.
    run(cargo()
        .args(["clippy", "--workspace", "--all-targets", "--all-features"])
        .args(manifest)
        .arg("--target-dir")
        .arg(Workspace::read()?.target_dir)
        .args(["--", "-D", "warnings"]))
}
