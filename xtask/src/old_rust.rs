//! Checks the front-door crates and the SDK with the oldest Rust that they promise to build on.

use anyhow::Result;

use crate::interop::tools;
use crate::layers::{FRONT_DOOR, SDK};
use crate::process::{cargo_at, run};
use crate::workspace::Workspace;

const RUST: &str = "1.88.0";
const WINDOWS: &str = "x86_64-pc-windows-msvc";

pub fn check() -> Result<()> {
    let tools = tools::rust_of_version(RUST, &[WINDOWS])?;
    let dir = Workspace::read()?.target_dir.join("old-rust");
    let check = |packages: &[&str], args: &[&str]| {
        run(cargo_at(tools.join("cargo"))
            .args(["check", "--locked", "--all-features", "--keep-going"])
            .args(packages.iter().flat_map(|name| ["--package", name]))
            .args(args)
            .env("CARGO_TARGET_DIR", &dir)
            .env("RUSTC", tools.join("rustc")))
    };
    // Cargo also refuses any crate among their dependencies whose `rust-version` is higher.
    check(&[FRONT_DOOR, &[SDK]].concat(), &[])?;
    check(&["opdock-dynlib"], &["--target", WINDOWS])?;
    // What the SDK's macros write is compiled only in a plugin.
    check(
        &["fixture-probe", "fixture-guide"],
        &["--ignore-rust-version"],
    )
}
