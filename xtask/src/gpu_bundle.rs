//! A folder that checks a real GPU on a machine with no Rust.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::{cargo, run};
use crate::workspace::Workspace;

const LIMIT: u64 = 50_000_000;

const README: &str = "\
Copy this folder to a machine with a GPU and its driver, and run one of:

    ./gpu-checks cuda
    ./gpu-checks hip
    ./gpu-checks opencl

That runs `opdock doctor`, `opdock selftest`, and checks of forks, exits, a third party's kernel, the
memory pool, pinned memory and graph capture. For CUDA it also times a checked launch against a raw
cuLaunchKernel. It exits with 1 if a check fails.

To check ONNX Runtime's CUDA provider too, first run `pip install 'onnxruntime-gpu[cuda,cudnn]'` with
the Python on the PATH. To check torchvision's CUDA `nms`, run `pip install --no-deps torchvision==0.29.2`,
which needs a driver for CUDA 13. To check XLA's PJRT plugin, run `pip install 'jax[cuda12]'`, or name the
plugin in OPDOCK_TEST_PJRT. Without these, their steps are listed as not run.

The machine needs no Rust and no toolkit, but a C library as new as that of the one that built this.
";

pub fn make() -> Result<()> {
    let target = Workspace::read()?.target_dir;
    run(cargo().args(["build", "--release", "--bins"]).args([
        "--package",
        "opdock-cli",
        "--package",
        "opdock-gpu-checks",
    ]))?;
    let bundle = target.join("gpu-bundle");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }
    fs::create_dir(&bundle)?;
    fs::write(bundle.join("README.txt"), README)?;
    let mut size = README.len() as u64;
    for program in ["opdock", "gpu-checks"].map(|name| format!("{name}{EXE_SUFFIX}")) {
        let copy = bundle.join(&program);
        fs::copy(target.join("release").join(&program), &copy)?;
        if cfg!(target_os = "linux") {
            run(Command::new("strip").arg(&copy))?;
        }
        size += copy.metadata()?.len();
    }
    let summary = format!("{} has {:.1} MB", bundle.display(), size as f64 / 1e6);
    ensure!(size < LIMIT, "{summary}, which is over the limit of 50 MB");
    println!("{summary}");
    Ok(())
}
