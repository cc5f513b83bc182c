//! Runs the tests that cross the C boundary or use `unsafe` under valgrind's memcheck.

use anyhow::Result;

use crate::process::{cargo, run};

/// The loader's tests are left out, as valgrind itself aborts on their damaged libraries.
const TESTS: &[&str] = &[
    "device",
    "devices",
    "double",
    "graph",
    "models",
    "once",
    "registry",
    "runtime",
    "selection",
    "tensors",
    "wrappers",
];

/// These leak on purpose: a child forgets its parent's memory, and a kernel keeps a TVM FFI tensor.
const LEAKING: &[&str] = &["fork", "keeps_a_tensor"];

pub fn check() -> Result<()> {
    let skips = LEAKING.iter().flat_map(|name| ["--skip", name]);
    memcheck("--leak-check=full", skips)?;
    memcheck("--leak-check=no", LEAKING.iter().copied())
}

fn memcheck<'a>(leaks: &str, filter: impl Iterator<Item = &'a str>) -> Result<()> {
    let runner = [
        "valgrind",
        "--quiet",
        "--fair-sched=yes",
        "--error-exitcode=99",
        "--show-leak-kinds=definite",
        "--errors-for-leak-kinds=definite",
        leaks,
    ];
    run(cargo()
        .args(["test", "--workspace", "--no-fail-fast", "--config"])
        .arg(format!("target.'cfg(unix)'.runner = {runner:?}"))
        .args(TESTS.iter().flat_map(|name| ["--test", name]))
        .arg("--")
        .args(filter))
}
