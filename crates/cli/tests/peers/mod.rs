//! What the tests against Python's libraries share.

#[path = "../cli/driver.rs"]
#[allow(dead_code, reason = "each test target uses a part of the driver")]
pub mod driver;

use std::path::Path;
use std::process::Command;

use opdock_fixtures::installed;

/// Runs a script in `dir`, with NumPy as `np`, and returns what it printed.
#[track_caller]
pub fn python(dir: &Path, script: &str) -> String {
    opdock_fixtures::printed_by(
        Command::new(installed("PYTHON"))
            .args(["-c", &format!("import numpy as np\n{script}")])
            .env("ORT_DISABLE_TELEMETRY", "1")
            .env_remove("PYTHONOPTIMIZE")
            .current_dir(dir),
    )
}
