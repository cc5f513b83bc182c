//! Other projects' kernels and tensors: TVM FFI, TVM, NumPy's DLPack and candle.

use std::env::consts::EXE_SUFFIX;
use std::process::Command;
use std::{env, fs, io};

use anyhow::Result;

use super::python_peers::python;
use super::{Group, Setup};
use crate::process::{cargo, run};
use crate::workspace::root;

pub(super) const TVM: Group = Group {
    name: "tvm",
    tests: &["interop_tvm_ffi", "interop_tvm_commands"],
    install: tvm,
};

pub(super) const DLPACK: Group = Group {
    name: "dlpack",
    tests: &["interop_dlpack"],
    install: |setup| {
        python(setup)?;
        lint_python(setup)
    },
};

pub(super) const CANDLE: Group = Group {
    name: "candle",
    tests: &["interop_candle"],
    install: candle,
};

/// It is outside the workspace.
pub(crate) const CANDLE_MANIFEST: &str = "fixtures/apps/candle/Cargo.toml";

/// Builds one library with TVM FFI's headers, and two with the TVM compiler.
fn tvm(setup: &mut Setup) -> Result<()> {
    let onnxruntime = super::onnxruntime::library(&python(setup)?)?;
    setup.set("OPDOCK_TEST_TVM_ONNXRUNTIME", onnxruntime);

    let python = setup.pypi(
        "tvm",
        &[
            "apache-tvm==0.27.0.post1",
            "apache-tvm-ffi==0.1.16",
            "numpy==2.4.6",
        ],
    )?;
    let (wheel, sources) = (
        python.site_packages.join("tvm_ffi"),
        root().join("fixtures/tvm-ffi"),
    );
    let built = setup.root.join("tvm-built");
    fs::create_dir_all(&built)?;
    run(
        Command::new(env::var_os("CXX").unwrap_or_else(|| "c++".into()))
            .args([
                "-std=c++17",
                "-shared",
                "-fPIC",
                "-fvisibility=hidden",
                "-DTVM_FFI_DLL_EXPORT_INCLUDE_METADATA=1",
                "-I",
            ])
            .arg(wheel.join("include"))
            .arg(sources.join("kernels.cpp"))
            .arg("-L")
            .arg(wheel.join("lib"))
            .args(["-ltvm_ffi", "-o"])
            .arg(built.join("cpp.so")),
    )?;
    run(Command::new(&python.interpreter)
        .arg(sources.join("compile.py"))
        .arg(&built)
        .stdout(io::stderr()))?;

    setup.set("OPDOCK_TEST_TVM_KERNELS", built);
    setup.set("OPDOCK_TEST_TVM_FFI", wheel.join("lib/libtvm_ffi.so"));
    setup.set(
        "OPDOCK_TEST_TVM_ENV",
        python
            .interpreter
            .ancestors()
            .nth(2)
            .expect("it is ENV/bin/python"),
    );
    Ok(())
}

/// Here and not in `lint`, which needs no Python.
fn lint_python(setup: &Setup) -> Result<()> {
    let tools = setup.pypi("python-lints", &["mypy==2.5.0", "ruff==0.17.8"])?;
    let scripts = [
        "benches/peers/jax_block.py",
        "fixtures/pjrt/cases.py",
        "fixtures/rust/dlpack/round_trip.py",
        "fixtures/torch/reference.py",
        "fixtures/tvm-ffi/compile.py",
        "benches/peers/nms.py",
    ];
    let tool = |arguments: &[&str]| {
        run(Command::new(&tools.interpreter)
            .arg("-m")
            .args(arguments)
            .args(scripts)
            .current_dir(root())
            .env("MYPY_CACHE_DIR", setup.root.join("mypy-cache"))
            .stdout(io::stderr()))
    };
    tool(&["ruff", "check", "--no-cache"])?;
    tool(&["ruff", "format", "--no-cache", "--check"])?;
    tool(&["mypy", "--strict", "--ignore-missing-imports"])
}

/// Its lock file pins candle. It is not `--locked`, so that opdock's own dependencies can change.
fn candle(setup: &mut Setup) -> Result<()> {
    let target = setup.root.join("candle");
    for task in ["build", "test"] {
        run(cargo()
            .args([
                task,
                "--quiet",
                "--manifest-path",
                CANDLE_MANIFEST,
                "--target-dir",
            ])
            .arg(&target)
            .stdout(io::stderr()))?;
    }
    setup.set(
        "OPDOCK_TEST_CANDLE_APP",
        target.join(format!("debug/candle-app{EXE_SUFFIX}")),
    );
    Ok(())
}
