//! Compiling the GPU kernels to the PTX that the CUDA plugin ships.

use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;

use super::Setup;
use crate::process::{output, run};
use crate::workspace::{Workspace, root};

const SOURCE: &str = "crates/plugins/gpu/kernels/base.cu";
const PTX: &str = "crates/plugins/cuda/src/base.ptx";
/// An old one, as PTX needs a driver as new as its compiler, and new compilers refuse old GPUs.
const NVRTC: &str = "nvidia-cuda-nvrtc-cu11==11.8.89";

pub(crate) fn write() -> Result<()> {
    let setup = Setup {
        root: Workspace::read()?.target_dir.join("interop"),
        variables: Vec::new(),
    };
    fs::write(root().join(PTX), generate(&setup)?)?;
    eprintln!("wrote {PTX}");
    Ok(())
}

pub(super) fn generate(setup: &Setup) -> Result<String> {
    let nvrtc = setup.pypi("nvrtc", &["--no-deps", NVRTC])?.site_packages;
    let nvrtc = nvrtc.join("nvidia/cuda_nvrtc");
    let compiler = nvrtc.join("compile");
    run(
        Command::new(std::env::var_os("CC").unwrap_or_else(|| "cc".into()))
            .arg(root().join("fixtures/gpu/nvrtc.c"))
            .arg("-I")
            .args([nvrtc.join("include"), nvrtc.join("lib/libnvrtc.so.11.2")])
            .arg("-o")
            .arg(&compiler),
    )?;
    let ptx = output(
        Command::new(compiler)
            .arg("--gpu-architecture=compute_50")
            .env("LD_LIBRARY_PATH", nvrtc.join("lib"))
            .stdin(File::open(root().join(SOURCE))?),
    )?;
    Ok(format!(
        "// Written by `cargo xtask ptx` from {SOURCE}. Do not edit.\n{ptx}\n"
    ))
}
