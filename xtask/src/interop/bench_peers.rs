//! What the benchmarks compare with, beyond crates.

use std::ffi::OsString;

use anyhow::Result;

use super::{Setup, onnxruntime, pjrt, python_peers, torch};
use crate::workspace::Workspace;

/// Installs something, and names it in variables.
pub(crate) type Peer = fn(&mut Setup) -> Result<()>;

pub(crate) const TVM_FFI: Peer = |setup| {
    let python = setup.pypi("tvm-ffi", &["--no-deps", "apache-tvm-ffi==0.1.16"])?;
    setup.set("OPDOCK_BENCH_TVM_FFI", python.site_packages.join("tvm_ffi"));
    Ok(())
};

pub(crate) const LIBTORCH: Peer = |setup| {
    let prefix = setup.conda("libtorch", &["libtorch=2.13.0=cpu_generic*"])?;
    setup.set("OPDOCK_BENCH_LIBTORCH", prefix);
    Ok(())
};

/// What `pip install torchvision` gives, which takes 5.5 GB, and the wheel without any of that.
pub(crate) const PYTORCH: Peer = |setup| {
    let python = setup.pypi("pytorch-pypi", &["torch==2.14.1", torch::WHEELS[0]])?;
    setup.set("OPDOCK_BENCH_PYTORCH_PYTHON", python.interpreter);
    setup.set("OPDOCK_BENCH_PYTORCH_SITE", python.site_packages);
    setup.set("OPDOCK_BENCH_TORCH_WHEELS", torch::wheels(setup)?);
    Ok(())
};

/// opdock's CPU ops use one thread, so candle gets one.
pub(crate) const CANDLE: Peer = |setup| {
    setup.set("CANDLE_NUM_THREADS", "1");
    Ok(())
};

pub(crate) const MINILM: Peer = python_peers::minilm;

pub(crate) const JAX: Peer = pjrt::cpu_and_jax;

pub(crate) const ONNX_RUNTIME: Peer = |setup| {
    let library = onnxruntime::library(&python_peers::python(setup)?)?;
    setup.set("OPDOCK_ONNXRUNTIME_LIBRARY", library);
    Ok(())
};

pub(crate) const ONNX_RUNTIME_HEADER: Peer = onnxruntime::header;

/// Installs `peers`, and returns their variables.
pub(crate) fn install(peers: &[Peer]) -> Result<Vec<(String, OsString)>> {
    let mut setup = Setup {
        root: Workspace::read()?.target_dir.join("interop"),
        variables: Vec::new(),
    };
    peers.iter().try_for_each(|peer| peer(&mut setup))?;
    Ok(setup.variables)
}
