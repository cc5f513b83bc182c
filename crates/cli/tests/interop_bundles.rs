//! Real wheels for Windows, macOS and other Linux systems as bundles, and an application that moves.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "no Python runs here")]
mod peers;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use opdock_fixtures::broken::Workshop;
use opdock_fixtures::{Folder, installed, onnx, printed_by};
use peers::driver::{Run, opdock};
use serde_json::Value;

/// A copy of an unpacked wheel, for a test to damage.
fn wheel(name: &str) -> (Folder, Workshop) {
    let folder = Folder::new();
    let source = installed(&format!("WHEEL_{}", name.to_uppercase())).join(".");
    printed_by(Command::new("cp").arg("-r").arg(source).arg(folder.path()));
    let shop = Workshop::new(folder.path());
    (folder, shop)
}

fn check(folder: &Folder) -> Command {
    let mut command = opdock();
    command.arg("check").arg(folder.path());
    command
}

fn outside(report: &Value) -> Vec<String> {
    let all = report["outside"].as_array().unwrap().iter();
    all.map(|it| format!("{} {}", it["name"], it["provider"]).replace('"', ""))
        .collect()
}

fn only_file(dir: &Path, prefix: &str) -> PathBuf {
    let mut paths = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .find(|path| {
            path.file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .starts_with(prefix)
        })
        .unwrap()
}

#[test]
#[ignore = "needs real wheels; run by cargo xtask test-interop"]
fn a_windows_wheel_passes_and_each_damage_to_it_is_named_with_advice_for_windows() {
    let (folder, shop) = wheel("windows");
    let report = check(&folder).arg("--json").succeeds().json();
    let taken = outside(&report);
    for wanted in [
        "KERNEL32.dll the system",
        "VCRUNTIME140.dll the Visual C++ Redistributable",
        "python312.dll Python",
    ] {
        assert!(taken.contains(&wanted.to_owned()), "{taken:?}");
    }
    assert!(
        !taken
            .iter()
            .any(|name| name.contains("openblas") || name.ends_with("null")),
        "{taken:?}"
    );

    let blas = only_file(&shop.path("numpy.libs"), "libscipy_openblas");
    let shouted = blas.with_file_name(blas.file_name().unwrap().to_ascii_uppercase());
    fs::rename(&blas, &shouted).unwrap();
    check(&folder).succeeds();

    let fails_with = |words: &[&str]| {
        let text = check(&folder).fails().stderr;
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
        assert!(
            ["LD_LIBRARY_PATH", "rpath", "-Wl", "chmod"]
                .iter()
                .all(|word| !text.contains(word)),
            "{text}"
        );
    };
    fs::rename(
        &shouted,
        shop.path("aside/other")
            .with_file_name(blas.file_name().unwrap()),
    )
    .unwrap();
    fails_with(&[
        "it needs libscipy_openblas",
        "present, but not searched",
        "beside",
    ]);
    fs::copy(only_file(&shop.path("numpy.libs"), "msvcp140"), &blas).unwrap();
    fails_with(&["uses the undefined symbol scipy_", "would serve, but"]);
    let name = blas.strip_prefix(folder.path()).unwrap().to_str().unwrap();
    shop.halve(name);
    fails_with(&["its dependency", "is truncated"]);
}

#[test]
#[ignore = "needs real wheels; run by cargo xtask test-interop"]
fn a_macos_wheel_is_resolved_through_its_loader_paths() {
    let (folder, shop) = wheel("macos");
    let report = check(&folder).arg("--json").succeeds().json();
    let taken = outside(&report);
    assert!(
        !taken.is_empty() && taken.iter().all(|name| name.ends_with("the system")),
        "{taken:?}"
    );
    assert_eq!(report["needed_versions"][0], "macOS_11.0");

    let extension = only_file(&shop.path("PIL"), "_imagingft");
    let listing = opdock().arg("inspect").arg(extension).succeeds().stdout;
    let resolved = format!(
        "=> {} (through libfreetype",
        shop.path("PIL/.dylibs/libbrotlidec.1.2.0.dylib").display()
    );
    assert!(listing.contains(&resolved), "{listing}");

    let lzma = shop.path("PIL/.dylibs/liblzma.5.dylib");
    fs::copy(shop.path("PIL/.dylibs/libXau.6.dylib"), &lzma).unwrap();
    let text = check(&folder).fails().stderr;
    assert!(text.contains("uses the undefined symbol _lzma_"), "{text}");
    fs::remove_file(lzma).unwrap();
    let text = check(&folder).fails().stderr;
    assert!(
        text.contains("liblzma.5.dylib (through libtiff.6.dylib)"),
        "{text}"
    );
}

#[test]
#[ignore = "needs real wheels; run by cargo xtask test-interop"]
fn each_slice_of_a_universal_binary_is_resolved_through_its_run_path() {
    let (folder, shop) = wheel("universal");
    let report = check(&folder).arg("--json").succeeds().json();
    assert_eq!(report["files"][0]["platforms"].as_array().unwrap().len(), 2);

    // Keep only the first slice of a library that another finds through `@rpath`.
    shop.edit("shiboken6/libshiboken6.abi3.6.11.dylib", |bytes| {
        bytes[7] = 1
    });
    let text = check(&folder).fails().stderr;
    assert!(
        text.contains("it needs @rpath/") && text.contains("lipo"),
        "{text}"
    );
}

#[test]
#[ignore = "needs real wheels; run by cargo xtask test-interop"]
fn a_wheel_for_another_processor_gives_the_glibc_of_its_tag() {
    let (folder, _) = wheel("aarch64");
    let text = check(&folder).succeeds().stdout;
    assert!(
        text.contains("oldest glibc: 2.27") && text.contains("libz.so.1"),
        "{text}"
    );
}

#[test]
#[ignore = "needs ONNX Runtime; run by cargo xtask test-interop"]
fn an_application_with_its_own_onnx_runtime_runs_after_a_move_with_no_environment() {
    let engine = installed("ORT_NEW");
    for (program, libraries) in [("opdock", "."), ("opdock", "lib"), ("bin/opdock", "lib")] {
        let folder = Folder::new();
        let shop = Workshop::new(&folder.path().join("built"));
        // A file that this process writes may still be open in another test's fork when it is run.
        printed_by(
            Command::new("cp")
                .arg(env!("CARGO_BIN_EXE_opdock"))
                .arg(shop.path(program)),
        );
        let name = engine.file_name().unwrap().to_str().unwrap();
        fs::copy(&engine, shop.path(&format!("{libraries}/{name}"))).unwrap();
        shop.write("model.onnx", onnx::affine());
        let moved = folder.path().join("moved here");
        fs::rename(folder.path().join("built"), &moved).unwrap();

        let run = |arguments: &[&str]| {
            let mut command = Command::new(moved.join(program));
            command
                .env_clear()
                .current_dir(&moved)
                .args(arguments)
                .arg("--json")
                .succeeds()
                .json()
        };
        let report = run(&[
            "run",
            "model.onnx",
            "--backend",
            "onnxruntime",
            "-i",
            "x=[[1.5,-2]]",
        ]);
        assert_eq!(report["outputs"][0]["data"], serde_json::json!([4.0, -5.0]));
        assert!(run(&["check", "."])["oldest_glibc"].is_string());
    }
}
