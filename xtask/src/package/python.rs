//! Installs the Python package in each way that a user would, and uses it.

use std::env::consts::DLL_SUFFIX;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::scratch::Scratch;
use crate::interop::python_package::NUMPY;
use crate::interop::{bench_peers, tools};
use crate::process::run;

pub fn check(scratch: &Scratch) -> Result<()> {
    let home = scratch.empty_folder("python")?;
    let (_, minilm) = bench_peers::install(&[bench_peers::MINILM])?.remove(0);
    run(scratch
        .cargo(&scratch.source, "build")
        .args(["--package", "fixture-sample"]))?;
    let sample = scratch
        .target
        .join(format!("debug/libfixture_sample{DLL_SUFFIX}"));
    fs::copy(sample, home.join("libdemo.so"))?;

    let package = scratch.source.join("crates/python");
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command
            .current_dir(&home)
            .env("CARGO_TARGET_DIR", &scratch.target)
            // As for the command line, an optimised build would take far longer and show no more.
            .env("MATURIN_PEP517_ARGS", "--profile dev")
            .env_remove("PYTHONPATH");
        command
    };
    let install = |name: &str, what: &OsStr| {
        run(command("python3".as_ref()).args(["-m", "venv", name]))?;
        let bin = home.join(name).join("bin");
        run(command(&bin.join("pip"))
            .args(["install", "--quiet", NUMPY])
            .arg(what))?;
        run(command(&bin.join("python"))
            .arg(package.join("tests/example.py"))
            .arg(&minilm))?;
        run(command(&bin.join("opdock")).args(["check", "libdemo.so"]))
    };

    install("from-folder", package.as_os_str())?;
    let maturin = tools::setup()?
        .pypi("maturin", &["maturin==1.17.3"])?
        .interpreter
        .with_file_name("maturin");
    run(command(&maturin)
        .args(["build", "--out", "wheels", "--manifest-path"])
        .arg(package.join("Cargo.toml")))?;
    let wheel = fs::read_dir(home.join("wheels"))?
        .next()
        .context("maturin made no wheel")?;
    install("from-wheel", wheel?.path().as_os_str())?;
    install(
        "from-git",
        format!("git+{}#subdirectory=crates/python", scratch.url()).as_ref(),
    )
}
