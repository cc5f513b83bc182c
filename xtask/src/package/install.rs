//! Installs the command line as a user would, and uses it.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::scratch::Scratch;
use crate::process::{cargo, output, run};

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

    run(cargo()
        .args([
            "run",
            "--quiet",
            "--package",
            "opdock-fixtures",
            "--example",
            "affine",
        ])
        .arg(home.join("affine.onnx")))?;
    gives(
        home,
        &["run", "affine.onnx", "-i", "x=[[1,2]]"],
        &[3.0, 7.0],
    )?;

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
