//! torchvision's and torchaudio's wheels, and a real PyTorch to compare with.

use std::path::PathBuf;

use anyhow::Result;

use super::python_peers::python;
use super::{Group, Setup, onnxruntime};

pub(super) const WHEELS: [&str; 2] = ["torchvision==0.29.2", "torchaudio==2.11.1"];

pub(super) const TORCH: Group = Group {
    name: "torch",
    tests: &[
        "interop_torch",
        "interop_torch_extension",
        "interop_torch_commands",
        "interop_torch_check",
    ],
    install: |setup| {
        let wheels = wheels(setup)?;
        setup.set("OPDOCK_TEST_TORCH_WHEELS", wheels);
        let prefix = pytorch(setup)?;
        setup.set("OPDOCK_TEST_TORCH_PYTHON", prefix.join("bin/python"));
        setup.set("OPDOCK_TEST_TORCH_PREFIX", prefix);
        let onnxruntime = onnxruntime::library(&python(setup)?)?;
        setup.set("OPDOCK_TEST_TORCH_ONNXRUNTIME", onnxruntime);
        Ok(())
    },
};

/// A `site-packages` with the wheels and without PyTorch.
pub(super) fn wheels(setup: &Setup) -> Result<PathBuf> {
    let python = setup.pypi("torch-wheels", &[&["--no-deps"][..], &WHEELS].concat())?;
    Ok(python.site_packages)
}

/// The prefix of an environment with PyTorch for the CPU. It is a third of the size of PyPI's, which
/// brings all of CUDA.
pub(super) fn pytorch(setup: &Setup) -> Result<PathBuf> {
    setup.conda(
        "pytorch",
        &[
            "pytorch-cpu=2.14.1",
            "python=3.13",
            "numpy=2.5",
            "pillow=12",
        ],
    )
}
