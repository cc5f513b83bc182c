//! Every check that runs no test.

use anyhow::Result;

use crate::process::{cargo, run};
use crate::{bench, codegen, fuzz, interop, layers, pins};

pub fn lint() -> Result<()> {
    layers::check()?;
    pins::check()?;
    codegen::check()?;
    interop::check_groups()?;
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(cargo().args(["fmt", "--check", "--manifest-path", fuzz::MANIFEST]))?;
    let candle = interop::ecosystem::CANDLE_MANIFEST;
    run(cargo().args(["fmt", "--check", "--manifest-path", candle]))?;
    run(cargo()
        .args([
            "clippy",
            "--workspace",
            "--all-targets",
            "--all-features",
            "--locked",
        ])
        .args(["--", "-D", "warnings"]))?;
    bench::lint()?;
    run(cargo()
        .args(["doc", "--workspace", "--all-features", "--no-deps"])
        .env("RUSTDOCFLAGS", "-D warnings"))
}
