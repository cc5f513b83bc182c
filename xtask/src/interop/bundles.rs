//! Real wheels for other platforms, which `opdock check` reads as bundles.

use super::{Group, onnxruntime, python_peers};

/// Each wheel's name, platform and package.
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
        for [name, platform, package] in WHEELS {
            let dir = setup.foreign_wheel(&format!("wheel-{name}"), platform, package)?;
            setup.set(&format!("OPDOCK_TEST_WHEEL_{}", name.to_uppercase()), dir);
        }
        Ok(())
    },
};
