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

/// Tests that leak on purpose, by part of their names.
const LEAKING: &[&str] = &[
    // A child forgets its parent's memory.
    "fork",
    "the_stream_is_forgotten",
    "a_payload_that_panics_when_dropped",
    // The driver holds the registry that holds it.
    "an_init_that_uses_its_own_device",
    // Both run a kernel that keeps a reference.
    "a_function_that_keeps_a_tensor",
    "calls_leave_no_object_behind",
];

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
