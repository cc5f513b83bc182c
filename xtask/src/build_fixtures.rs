//! Builds every fixture plugin, for use outside the tests.

use anyhow::Result;

use crate::process::{cargo, run};
use crate::workspace::Workspace;

/// The work is an example of `opdock-fixtures`, because `cargo package --workspace` refuses a crate
/// that depends on an unpublished one.
pub fn build() -> Result<()> {
    let packages = Workspace::read()?.packages.into_iter();
    let in_rust =
        packages.filter(|package| package.dir.starts_with("fixtures") && package.is_shared_library);
    run(cargo()
        .args(["run", "--quiet", "--package", "opdock-fixtures"])
        .args(["--example", "build_plugins", "--"])
        .args(in_rust.map(|package| package.name)))
}
