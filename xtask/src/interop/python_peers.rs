//! The command line against NumPy, safetensors and ONNX Runtime in Python.

use anyhow::Result;

use super::{Group, HubFile, Python, Setup};

pub(super) const NUMPY: Group = Group {
    name: "numpy",
    tests: &["interop_numpy", "interop_roi_align"],
    install: |setup| python(setup).map(drop),
};

pub(super) const MINILM: Group = Group {
    name: "minilm",
    tests: &["interop_minilm"],
    install: |setup| {
        python(setup)?;
        minilm(setup)
    },
};

/// Installs the reference implementations, and names the interpreter in `OPDOCK_TEST_PYTHON`.
pub(crate) fn python(setup: &mut Setup) -> Result<Python> {
    let python = setup.pypi(
        "python",
        &["numpy==2.4.6", "onnxruntime==1.32.0", "safetensors==0.8.0"],
    )?;
    setup.set("OPDOCK_TEST_PYTHON", &python.interpreter);
    setup.set("ORT_DISABLE_TELEMETRY", "1");
    Ok(python)
}

/// Downloads a sentence encoder, and names its file in `OPDOCK_TEST_MINILM`.
pub(crate) fn minilm(setup: &mut Setup) -> Result<()> {
    let model = setup.hub_file(&HubFile {
        repository: "Xenova/all-MiniLM-L6-v2",
        path: "onnx/model.onnx",
        sha256: "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
    })?;
    setup.set("OPDOCK_TEST_MINILM", model);
    Ok(())
}
