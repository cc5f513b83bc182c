//! Installs the command line as a user would, and uses it.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::scratch::Scratch;
use crate::interop::bench_peers;
use crate::process::{output, run};

const CLI: &str = "opdock-cli";

pub fn from_git(scratch: &Scratch) -> Result<()> {
    let home = scratch.empty_folder("from-git")?;
    run(install(scratch, &home).args(["--git", &scratch.url(), CLI]))?;
    let sdk = format!("git = {}, rev = ", json!(scratch.url()));
    exercise(scratch, &home, &sdk)
}

pub fn from_packages(scratch: &Scratch) -> Result<()> {
    let home = scratch.empty_folder("from-crates")?;
    run(scratch.package().args(["--no-verify", "--quiet"]))?;

    // Stands in for a registry, for the install and for every project under this folder.
    let mut config = String::from("[patch.crates-io]\n");
    let mut cli = None;
    for package in scratch.workspace.shipped() {
        let stem = format!("{}-{}", package.name, package.version);
        let archive = scratch.target.join(format!("package/{stem}.crate"));
        output(
            Command::new("tar")
                .current_dir(&home)
                .arg("-xzf")
                .arg(archive),
        )?;
        let unpacked = home.join(stem);
        if package.name == CLI {
            cli = Some(unpacked);
        } else {
            config += &format!("{} = {{ path = {} }}\n", package.name, json!(unpacked));
        }
    }
    fs::create_dir(home.join(".cargo"))?;
    fs::write(home.join(".cargo/config.toml"), config)?;

    let cli = cli.context("the command line is not among the packages")?;
    run(install(scratch, &home).arg("--path").arg(cli))?;
    exercise(scratch, &home, "/from-crates/opdock-plugin-")
}

fn install(scratch: &Scratch, home: &Path) -> Command {
    let mut command = scratch.cargo(home, "install");
    command.args(["--debug", "--root"]).arg(home);
    command
}

/// `sdk` is a part of the entry that a new Rust project should have for the SDK.
fn exercise(scratch: &Scratch, home: &Path, sdk: &str) -> Result<()> {
    let doctor = opdock(home, &["doctor"])?;
    let built_in = doctor["plugins"].as_array().map_or(0, Vec::len);
    ensure!(
        built_in > 0 && doctor["failed"] == json!([]),
        "doctor gave {doctor}"
    );

    let softmax = ["call", "base::softmax", "-i", "x=[[1,1],[-1000,0]]"];
    gives(home, &softmax, &[0.5, 0.5, 0.0, 1.0])?;

    runs_minilm(home)?;

    opdock(home, &["new", "in_rust", "--lang", "rust"])?;
    let manifest = fs::read_to_string(home.join("in_rust/Cargo.toml"))?;
    ensure!(
        manifest.contains(sdk),
        "the SDK should come from `{sdk}`:\n{manifest}"
    );
    run(&mut scratch.cargo(&home.join("in_rust"), "build"))?;
    let built = scratch.target.join("debug").join(library("in_rust"));
    fs::copy(built, home.join("in_rust").join(library("in_rust")))?;

    let project = opdock(home, &["new", "in_c", "--lang", "c"])?;
    let build = project["build"].as_str().context("no build command")?;
    run(Command::new("sh")
        .current_dir(home.join("in_c"))
        .args(["-c", build]))?;

    for name in ["in_rust", "in_c"] {
        let plugin = format!("{name}/{}", library(name).display());
        let op = format!("{name}::scale");
        let call = [
            "call", "--plugin", &plugin, &op, "-i", "x=[1,2]", "-a", "by=10",
        ];
        gives(home, &call, &[10.0, 20.0])?;
    }
    Ok(())
}

fn runs_minilm(home: &Path) -> Result<()> {
    // What ONNX Runtime gives in Python for "hello world".
    const FIRST_VALUES: [f64; 3] = [0.176_444_52, 0.039_366_3, 0.077_902_03];
    let (_, minilm) = bench_peers::install(&[bench_peers::MINILM])?.remove(0);
    let inputs = [
        "-iinput_ids=[[101,7592,2088,102]]",
        "-iattention_mask=[[1,1,1,1]]",
        "-itoken_type_ids=[[0,0,0,0]]",
    ];
    let model = minilm.to_string_lossy();
    let result = opdock(home, &[&["run", &model][..], &inputs].concat())?;
    let hidden = &result["outputs"][0];
    ensure!(
        hidden["shape"] == json!([1, 4, 384]),
        "MiniLM gave {result}"
    );
    for (index, expected) in FIRST_VALUES.into_iter().enumerate() {
        let found = &hidden["data"][index];
        ensure!(
            found
                .as_f64()
                .is_some_and(|it| (it - expected).abs() < 1e-4),
            "MiniLM's value {index} is {found}, and not {expected}"
        );
    }
    Ok(())
}

fn gives(home: &Path, args: &[&str], expected: &[f64]) -> Result<()> {
    let result = opdock(home, args)?;
    ensure!(
        result["outputs"][0]["data"] == json!(expected),
        "expected {expected:?}, but got {result}"
    );
    eprintln!("{expected:?}");
    Ok(())
}

/// Runs the installed program with an empty environment: `cargo run` puts the checkout's target
/// folder on the library path.
fn opdock(home: &Path, args: &[&str]) -> Result<Value> {
    eprintln!("$ opdock {}", args.join(" "));
    let mut command = Command::new(home.join(format!("bin/opdock{EXE_SUFFIX}")));
    let json = output(
        command
            .current_dir(home)
            .env_clear()
            .arg("--json")
            .args(args),
    )?;
    Ok(serde_json::from_str(&json)?)
}

fn library(name: &str) -> PathBuf {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}").into()
}
