//! The Python package's tests, and its lints.

use std::process::Command;
use std::{env, io};

use anyhow::Result;

use super::{Group, Python, Setup, devices, python_peers, torch};
use crate::process::run;
use crate::workspace::root;

pub(crate) const NUMPY: &str = "numpy==2.4.6";
const PYTEST: &str = "pytest==9.2.0";
const TVM_FFI: &str = "apache-tvm-ffi==0.1.16";

pub(super) const PYTHON: Group = Group {
    name: "python",
    tests: &["interop_python"],
    install: |setup| {
        let tools = ["mypy==2.5.0", "ruff==0.17.8", PYTEST];
        let peers = [NUMPY, TVM_FFI, "onnxruntime==1.32.0"];
        let python = setup.pypi("python-package", &[tools, peers].concat())?;
        setup.set("OPDOCK_TEST_PYTEST", &python.interpreter);
        setup.set("ORT_DISABLE_TELEMETRY", "1");
        python_peers::minilm(setup)?;
        devices::cuda_double(setup)?;

        let prefix = torch::pytorch(setup)?;
        setup.set("OPDOCK_TEST_TORCH_PYTHON", prefix.join("bin/python"));
        let pytest = setup.pypi("pytest", &[PYTEST])?.site_packages;
        setup.set("OPDOCK_TEST_TORCH_PATH", pytest);
        lint(setup, &python)
    },
};

fn lint(setup: &Setup, python: &Python) -> Result<()> {
    let benchmark = "../../benches/python";
    for arguments in [
        &["ruff", "check", "--no-cache", "."][..],
        &["ruff", "format", "--no-cache", "--check", "."],
        &["mypy", "python"],
    ] {
        run(Command::new(&python.interpreter)
            .arg("-m")
            .args(arguments)
            .arg(benchmark)
            .current_dir(root().join("crates/python"))
            .env("MYPY_CACHE_DIR", setup.root.join("mypy-cache"))
            .stdout(io::stderr()))?;
    }
    Ok(())
}

/// The command that runs the benchmark's row, on a release build of the package.
pub(crate) fn benchmark(setup: &Setup) -> Result<Command> {
    let python = setup.pypi("python-bench", &[NUMPY, TVM_FFI])?;
    run(Command::new(&python.interpreter)
        .args(["-m", "pip", "install", "--quiet", "--force-reinstall"])
        .arg(root().join("crates/python")))?;

    let (sources, wheel) = (
        root().join("benches/python"),
        python.site_packages.join("tvm_ffi"),
    );
    let [ours, theirs] = ["ours.so", "theirs.so"].map(|name| python.site_packages.join(name));
    let compile = |library| {
        let mut command = Command::new(env::var_os("CXX").unwrap_or_else(|| "c++".into()));
        command
            .args(["-std=c++17", "-O3", "-shared", "-fPIC", "-o"])
            .arg(library);
        command.arg(sources.join("kernels.cpp"));
        command
    };
    run(compile(&ours)
        .arg("-I")
        .arg(root().join("crates/abi/include")))?;
    run(compile(&theirs)
        .args(["-DPEER", "-ltvm_ffi", "-I"])
        .arg(wheel.join("include"))
        .arg("-L")
        .arg(wheel.join("lib")))?;
    let mut command = Command::new(&python.interpreter);
    command.arg(sources.join("calls.py")).args([ours, theirs]);
    Ok(command)
}
