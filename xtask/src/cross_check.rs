//! Type-checks every shipped crate for the systems on which no test runs.

use std::fs;

use anyhow::Result;

use crate::interop::tools;
use crate::process::{cargo, run, write_script};
use crate::workspace::Workspace;

pub const TARGETS: [&str; 2] = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"];

/// Stands in for the targets' C compiler, assembler and archiver, which ring, blake3 and psm call
/// from their build scripts. A type-check links nothing, but the cc crate looks for MSVC's archive.
const NO_TOOL: &str = r#"for argument; do
    case "$argument" in -out:*) : > "${argument#-out:}" ;; esac
done"#;

pub fn check() -> Result<()> {
    let workspace = Workspace::read()?;
    let dir = workspace.target_dir.join("cross");
    let mut command = cargo();
    command
        .args(["check", "--all-features", "--locked", "--keep-going"])
        .arg("--target-dir")
        .arg(&dir)
        .env("RUSTC", tools::rust_for(&TARGETS)?.join("rustc"))
        .env("RUSTFLAGS", "-D warnings")
        .env("CARGO_INCREMENTAL", "0");
    for package in workspace.shipped() {
        command.args(["--package", &package.name]);
    }
    let no_tool = dir.join("no-tool");
    fs::create_dir_all(&dir)?;
    write_script(&no_tool, NO_TOOL)?;
    for target in TARGETS {
        command.args(["--target", target]);
        for tool in ["CC", "AR", "CC_MASM_ASM"] {
            command.env(format!("{tool}_{target}"), &no_tool);
        }
    }
    run(&mut command)
}
