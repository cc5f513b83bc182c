//! The `onnxruntime` backend, on an old and a new ONNX Runtime from PyPI.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Group, HubFile, Python, Setup, python_peers};

pub(super) const ONNXRUNTIME: Group = Group {
    name: "onnxruntime",
    tests: &[
        "interop_onnxruntime_new",
        "interop_onnxruntime_old",
        "interop_onnxruntime_header",
        "interop_backends",
        "interop_real_ops",
        "interop_desktop",
    ],
    install: |setup| {
        let new = python_peers::python(setup)?;
        name(setup, "NEW", &new)?;
        let old = setup.pypi("onnxruntime-old", &["numpy==2.4.6", "onnxruntime==1.20.1"])?;
        name(setup, "OLD", &old)?;
        header(setup)?;

        python_peers::minilm(setup)?;
        let quantised = setup.hub_file(&HubFile {
            repository: "Xenova/all-MiniLM-L6-v2",
            path: "onnx/model_quantized.onnx",
            sha256: "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
        })?;
        setup.set("OPDOCK_TEST_MINILM_QUANTISED", quantised);
        Ok(())
    },
};

/// Installs the C API's header, which the wheels lack, and names its folder in
/// `OPDOCK_TEST_ORT_INCLUDE`.
pub(super) fn header(setup: &mut Setup) -> Result<()> {
    let specs = ["--no-deps", "onnxruntime-cpp=1.24.2=*cpu"];
    let prefix = setup.conda("onnxruntime-header", &specs)?;
    let folder = prefix.join("include/onnxruntime/core/session");
    setup.set("OPDOCK_TEST_ORT_INCLUDE", folder);
    Ok(())
}

/// Names an environment's interpreter and its ONNX Runtime library to the tests.
fn name(setup: &mut Setup, age: &str, python: &Python) -> Result<()> {
    setup.set(&format!("OPDOCK_TEST_ORT_{age}"), library(python)?);
    setup.set(
        &format!("OPDOCK_TEST_ORT_{age}_PYTHON"),
        &python.interpreter,
    );
    Ok(())
}

/// The ONNX Runtime library in an environment's wheel.
pub(super) fn library(python: &Python) -> Result<PathBuf> {
    let mut files = python
        .site_packages
        .join("onnxruntime/capi")
        .read_dir()?
        .flatten();
    let library = files.find(|file| {
        file.file_name()
            .to_string_lossy()
            .starts_with("libonnxruntime.")
    });
    Ok(library.context("the wheel has no library")?.path())
}
