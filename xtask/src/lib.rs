//! Development tasks, run as `cargo xtask TASK`.

#![forbid(unsafe_code)]

mod bench;
mod build_fixtures;
mod codegen;
mod cross_check;
mod fuzz;
mod gpu_bundle;
pub mod interop;
mod layers;
mod lint;
mod old_rust;
mod onnx_cases;
mod package;
mod pins;
mod platforms;
mod process;
mod sanitize;
mod semver;
mod valgrind;
mod workspace;

use anyhow::Result;

use crate::process::{cargo, run};

/// Development tasks for opdock.
#[derive(Debug, clap::Parser)]
#[command(bin_name = "cargo xtask")]
pub enum Task {
    /// Build two sample plugins, call an op from each, and run a small ONNX model.
    Demo,
    /// Build every fixture plugin, and print where each is.
    BuildFixtures,
    /// Build every fixture and run every test that needs only Rust and a C and C++ compiler.
    TestFixtures,
    /// Install pinned third-party binaries and models under target/interop, and test against them.
    TestInterop(interop::Options),
    /// Install Wine, QEMU, musl and two versions of glibc under target/, and run tests on each.
    TestPlatforms(platforms::Options),
    /// Check formatting, clippy, the documentation, the layers and generated files.
    Lint,
    /// Type-check every shipped crate for Windows and macOS, with a toolchain from conda-forge.
    CrossCheck,
    /// Type-check the front-door crates and the SDK with Rust 1.88, from conda-forge.
    OldRust,
    /// Fail if the public Rust API has lost or changed anything since a commit.
    Semver(semver::Options),
    /// Package the crates, then install them and use them outside the checkout.
    Package(package::Options),
    /// Check that each crate depends only on what its layer allows.
    Layers,
    /// Check that a crate pins another exactly if, and only if, it uses its hidden items.
    Pins,
    /// Run a folder of ONNX test cases through the command line, on each backend.
    OnnxCases(onnx_cases::Options),
    /// Write opdock.h from the opdock-abi crate.
    Codegen {
        /// Write nothing, and fail if the header is out of date.
        #[arg(long)]
        check: bool,
    },
    /// Compile the GPU kernels to the PTX that the CUDA plugin ships.
    Ptx,
    /// Make target/gpu-bundle, which checks a real GPU on a machine with no Rust.
    GpuBundle,
    /// Install the peers, measure opdock beside each, and print the ratios.
    Bench(bench::Options),
    /// Run the tests of unsafe code under valgrind, which must be installed.
    Valgrind,
    /// Run the tests of unsafe and concurrent code under sanitizers, with a toolchain from conda-forge.
    Sanitize(sanitize::Options),
    /// Fuzz the parsers with libFuzzer.
    Fuzz(fuzz::Options),
}

impl Task {
    /// Does the task.
    pub fn run(self) -> Result<()> {
        match self {
            Self::Demo => run(cargo()
                .args(["run", "--package", "opdock", "--example", "demo"])
                .args(["--features", "cuda,hip,rten"])),
            Self::BuildFixtures => build_fixtures::build(),
            Self::TestFixtures => run(cargo().args(["test", "--workspace", "--no-fail-fast"])),
            Self::TestInterop(options) => interop::test(&options),
            Self::TestPlatforms(options) => platforms::test(&options),
            Self::Lint => lint::lint(),
            Self::OnnxCases(options) => onnx_cases::check(&options),
            Self::CrossCheck => cross_check::check(),
            Self::OldRust => old_rust::check(),
            Self::Semver(options) => semver::check(&options),
            Self::Package(options) => package::check(&options),
            Self::Layers => layers::check(),
            Self::Pins => pins::check(),
            Self::Codegen { check: true } => codegen::check(),
            Self::Codegen { check: false } => codegen::write(),
            Self::Ptx => interop::ptx::write(),
            Self::GpuBundle => gpu_bundle::make(),
            Self::Bench(options) => bench::bench(&options),
            Self::Valgrind => valgrind::check(),
            Self::Sanitize(options) => sanitize::check(&options),
            Self::Fuzz(options) => fuzz::fuzz(&options),
        }
    }
}
