//! What the tests against Python's libraries share.

#[path = "../cli/driver.rs"]
#[allow(dead_code, reason = "each test target uses a part of the driver")]
pub mod driver;

use std::path::{Path, PathBuf};
use std::process::Command;

/// A path that `cargo xtask test-interop` provides.
pub fn installed(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable);
    path.unwrap_or_else(|| panic!("{variable} is not set; run `cargo xtask test-interop`"))
        .into()
}

/// Runs a script in `dir`, with NumPy as `np`, and returns what it printed.
#[track_caller]
pub fn python(dir: &Path, script: &str) -> String {
    opdock_fixtures::printed_by(
        Command::new(installed("OPDOCK_TEST_PYTHON"))
            .args(["-c", &format!("import numpy as np\n{script}")])
            .env("ORT_DISABLE_TELEMETRY", "1")
            .env_remove("PYTHONOPTIMIZE")
            .current_dir(dir),
    )
}
