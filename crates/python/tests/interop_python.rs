//! Runs the package's pytest files, on the module that Cargo has built beside this test.
#![cfg(unix)]

use std::env::consts::DLL_SUFFIX;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use opdock_fixtures::{c_sample, cpp_plugin, installed, onnx, output_dir, rust_probe, rust_sample};

/// A folder with the package as a wheel lays it out, and with the fixtures. It is kept, so that
/// pytest can be run on it by hand.
fn stage(name: &str) -> PathBuf {
    let folder = output_dir().join(name);
    let _ = fs::remove_dir_all(&folder);
    let package = folder.join("opdock");
    fs::create_dir_all(&package).unwrap();
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("python/opdock");
    for file in fs::read_dir(sources).unwrap().map(Result::unwrap) {
        if file.path().is_file() {
            symlink(file.path(), package.join(file.file_name())).unwrap();
        }
    }
    let module =
        (env::current_exe().unwrap()).with_file_name(format!("libopdock_python{DLL_SUFFIX}"));
    for (file, name) in [
        (module, "opdock/_native.abi3.so"),
        (rust_sample(), "libdemo.so"),
        (rust_probe(), "libprobe.so"),
        (c_sample(), "libcdemo.so"),
        (cpp_plugin("forms"), "libforms.so"),
        (cpp_plugin("probe"), "libprobe_cpp.so"),
    ] {
        symlink(file, folder.join(name)).unwrap();
    }
    fs::write(folder.join("affine.onnx"), onnx::affine()).unwrap();
    fs::write(folder.join("looping.onnx"), onnx::looping()).unwrap();
    folder
}

/// `fallback` is searched after the interpreter's own packages, so that it hides none of them.
fn pytest(interpreter: &str, folder: &Path, fallback: Option<OsString>, which: &str) {
    let script = "import sys; sys.path += sys.argv[2:]; import pytest; \
                  sys.exit(pytest.main(['-q', '-p', 'no:cacheprovider', sys.argv[1]]))";
    let status = Command::new(installed(interpreter))
        .args(["-c", script, which])
        .args(fallback)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("PYTHONPATH", folder)
        .env("PYTHONPYCACHEPREFIX", output_dir().join("pycache"))
        .env("OPDOCK_TEST_FIXTURES", folder)
        .status();
    assert!(status.unwrap().success());
}

#[test]
#[ignore = "needs NumPy and pytest; run by cargo xtask test-interop"]
fn the_package_passes_its_tests() {
    let which = "--ignore=tests/test_torch.py";
    pytest("PYTEST", &stage("python"), None, which);
}

#[test]
#[ignore = "needs PyTorch; run by cargo xtask test-interop"]
fn the_package_works_with_pytorch() {
    let (folder, more) = (stage("python-torch"), installed("TORCH_PATH"));
    pytest(
        "TORCH_PYTHON",
        &folder,
        Some(more.into()),
        "tests/test_torch.py",
    );
}
