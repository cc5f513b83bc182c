//! Running the targets in `fixtures/fuzz` on a stable toolchain.

use std::fs;
use std::process::Command;

use anyhow::Result;
use clap::builder::PossibleValuesParser;

use crate::process::{cargo, output, run};
use crate::workspace::root;

pub const MANIFEST: &str = "fixtures/fuzz/Cargo.toml";

const TARGETS: [&str; 2] = ["signature", "manifest"];

/// Coverage for libFuzzer, without a sanitizer: those need nightly. The parsers have no `unsafe`, and
/// the compiled check tests its own bounds when debug assertions are on.
const RUSTFLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The targets to run, one after the other.
    #[arg(default_values = TARGETS, value_parser = PossibleValuesParser::new(TARGETS))]
    targets: Vec<String>,
    /// How long to run each; with 0 they only replay their corpus.
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

pub fn fuzz(options: &Options) -> Result<()> {
    let dir = root().join("fixtures/fuzz");
    let target_dir = dir.join("target");
    // With an explicit `--target`, cargo keeps RUSTFLAGS away from build scripts and macros.
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    run(cargo()
        .args([
            "build",
            "--release",
            "--manifest-path",
            MANIFEST,
            "--target",
            &host,
            "--target-dir",
        ])
        .arg(&target_dir)
        .env("RUSTFLAGS", RUSTFLAGS))?;

    for target in &options.targets {
        let corpus = target_dir.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        run(
            Command::new(target_dir.join(&host).join("release").join(target))
                .current_dir(&dir)
                .arg(match options.seconds {
                    0 => "-runs=0".to_owned(),
                    seconds => format!("-max_total_time={seconds}"),
                })
                .args([
                    "-max_len=20000",
                    "-timeout=10",
                    "-malloc_limit_mb=16",
                    "-print_final_stats=1",
                ])
                .args(["-dict=tokens.dict", "-artifact_prefix=target/"])
                .arg(corpus)
                .arg(format!("seeds/{target}")),
        )?;
    }
    Ok(())
}
