//! Development tasks, run as `cargo xtask TASK`.

#![forbid(unsafe_code)]

mod codegen;
mod fuzz;
pub mod interop;
mod layers;
mod lint;
mod process;
mod workspace;

use anyhow::Result;

use crate::process::{cargo, run};

/// Development tasks for opdock.
#[derive(Debug, clap::Parser)]
#[command(bin_name = "cargo xtask")]
pub enum Task {
    /// Build two sample plugins, call an op from each, and run a small ONNX model.
    Demo,
    /// Build every fixture and run every test that needs only Rust and a C and C++ compiler.
    TestFixtures,
    /// Install pinned third-party binaries and models under target/interop, and test against them.
    TestInterop(interop::Options),
    /// Check formatting, clippy, the documentation, the layers and generated files.
    Lint,
    /// Check that each crate depends only on what its layer allows.
    Layers,
    /// Write opdock.h from the opdock-abi crate.
    Codegen {
        /// Write nothing, and fail if the header is out of date.
        #[arg(long)]
        check: bool,
    },
    /// Fuzz the parsers with libFuzzer.
    Fuzz(fuzz::Options),
}

impl Task {
    /// Does the task.
    pub fn run(self) -> Result<()> {
        match self {
            Self::Demo => run(cargo().args(["run", "--package", "opdock", "--example", "demo"])),
            Self::TestFixtures => run(cargo().args(["test", "--workspace", "--no-fail-fast"])),
            Self::TestInterop(options) => interop::test(&options),
            Self::Lint => lint::lint(),
            Self::Layers => layers::check(),
            Self::Codegen { check: true } => codegen::check(),
            Self::Codegen { check: false } => codegen::write(),
            Self::Fuzz(options) => fuzz::fuzz(&options),
        }
    }
}
