//! Real wheels for other platforms, which `opdock check` reads as bundles.

use std::process::Command;

use super::{Group, onnxruntime, python_peers};
use crate::process::run;

/// Each wheel's folder, platform and package.
const WHEELS: [[&str; 3]; 4] = [
    ["windows", "win_amd64", "numpy==2.4.6"],
    ["macos", "macosx_11_0_arm64", "pillow==13.0.0"],
    ["universal", "macosx_13_0_universal2", "shiboken6==6.11.3"],
    ["aarch64", "manylinux_2_28_aarch64", "pillow==13.0.0"],
];

pub(super) const BUNDLES: Group = Group {
    name: "bundles",
    tests: &["interop_bundles"],
    install: |setup| {
        let python = python_peers::python(setup)?;
        setup.set("OPDOCK_TEST_ORT_NEW", onnxruntime::library(&python)?);
        let wheels = setup.cached("wheels", WHEELS.as_flattened(), |dir| {
            WHEELS
                .into_iter()
                .try_for_each(|[name, platform, package]| {
                    run(Command::new(&python.interpreter)
                        .args([
                            "-m",
                            "pip",
                            "install",
                            "--quiet",
                            "--no-deps",
                            "--no-compile",
                        ])
                        .args(["--only-binary", ":all:", "--python-version", "3.12"])
                        .args(["--platform", platform, package, "--target"])
                        .arg(dir.join(name))
                        .stdout(std::io::stderr()))
                })
        })?;
        setup.set("OPDOCK_TEST_WHEELS", wheels);
        Ok(())
    },
};
