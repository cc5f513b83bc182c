//! Runs the tests of `unsafe` and concurrent code under AddressSanitizer and ThreadSanitizer.

use anyhow::Result;
use clap::ValueEnum;

use crate::interop::tools;
use crate::process::{cargo_at, run};
use crate::workspace::Workspace;

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// Some tests ask for more memory than exists, and some check by which signal a library crashes.
const OPTIONS: &str = "allocator_may_return_null=1:handle_segv=0:handle_sigbus=0:handle_sigfpe=0";
/// Some tests leak on purpose. `cargo xtask valgrind` knows which, and checks the others.
const ADDRESS_OPTIONS: &str = "detect_leaks=0";
/// Plugins are built without the sanitizer, so it cannot see their locks. Forked children start threads.
const THREAD_OPTIONS: &str = "ignore_noninstrumented_modules=1:die_after_fork=0";

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Sanitizer {
    Address,
    Thread,
}

/// The arguments of `sanitize`.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// The sanitizers to use, one after the other.
    #[arg(default_values = ["address", "thread"])]
    sanitizers: Vec<Sanitizer>,
}

/// Each package, and its test targets.
const TESTS: &[(&str, &[&str])] = &[
    ("opdock", &["devices", "kernels", "models", "runtime"]),
    ("opdock-device", &["device"]),
    ("opdock-dynlib", &["loader"]),
    ("opdock-fallback", &["selection"]),
    ("opdock-graph", &["graph"]),
    ("opdock-once", &["once", "fork_mutex"]),
    ("opdock-registry", &["registry"]),
    ("opdock-tensor", &["tensors"]),
    ("opdock-tvm-ffi", &["double"]),
];

impl Sanitizer {
    /// The loader's tests that are left out, by part of their names.
    fn skipped(self) -> Vec<&'static str> {
        // A sanitizer ends a process that uses `RTLD_DEEPBIND`. The sweep over the system's
        // libraries takes minutes, and reaches no `unsafe` code that the other tests do not.
        let mut names = vec!["deep_binding", "dependencies_resolve_as_in_ldd"];
        if self == Self::Thread {
            // It adds its own report to the output of a constructor that calls `exit`.
            names.push("faults_in_start_up_code");
        }
        names
    }
}

pub fn check(options: &Options) -> Result<()> {
    let tools = tools::rust_for(&[])?;
    let target_dir = Workspace::read()?.target_dir.join("sanitize");
    for sanitizer in &options.sanitizers {
        let name = format!("{sanitizer:?}").to_lowercase();
        let mut command = cargo_at(tools.join("cargo"));
        command
            .args(["test", "--locked", "--no-fail-fast", "--target", TARGET])
            .arg("--target-dir")
            .arg(&target_dir)
            // A stable toolchain takes `-Z` options only with this variable set.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("ASAN_OPTIONS", format!("{OPTIONS}:{ADDRESS_OPTIONS}"))
            .env("TSAN_OPTIONS", format!("{OPTIONS}:{THREAD_OPTIONS}"));
        // These are not variables, because the tests run cargo themselves to build plugins.
        for setting in [
            format!("build.rustc = {:?}", tools.join("rustc")),
            format!("target.{TARGET}.rustflags = ['-Zsanitizer={name}']"),
            format!("target.{TARGET}.runner = ['env', '-u', 'RUSTC_BOOTSTRAP']"),
            // Optimising it would take longer than these tests save.
            "profile.dev.package.rten-gemm.opt-level = 0".to_owned(),
        ] {
            command.args(["--config", &setting]);
        }
        if *sanitizer == Sanitizer::Thread {
            // It sees the locks and channels of `std` only if `std` is instrumented too.
            command.arg("-Zbuild-std");
        }
        for (package, tests) in TESTS {
            command.args(["--package", package]);
            command.args(tests.iter().flat_map(|test| ["--test", test]));
        }
        let skips = sanitizer
            .skipped()
            .into_iter()
            .flat_map(|name| ["--skip", name]);
        run(command.arg("--").args(skips))?;
    }
    Ok(())
}
