//! Finding ONNX Runtime, with stand-ins for it. Each case needs a process of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use opdock_fixtures::{Cc, Folder, c_sample, onnx};

use crate::driver::{Run, opdock};

fn old_library() -> PathBuf {
    Cc::new("c/old_onnxruntime.c").library("old_onnxruntime")
}

/// Runs a model with nothing inherited from the developer's Python.
fn run(folder: &Folder) -> Command {
    let mut command = opdock();
    command.env_clear().env("HOME", folder.path());
    command
        .arg("run")
        .arg(folder.write("m.onnx", onnx::affine()))
        .args(["-i", "x=[[1,2]]"]);
    command
}

#[test]
fn a_library_that_does_not_work_is_a_reason_to_use_rten_unless_it_was_asked_for() {
    let folder = Folder::new();
    for (library, reason) in [
        (folder.path().join("absent.so"), "absent.so"),
        (folder.write("text.so", "not a library"), "text.so"),
        (c_sample(), "is not ONNX Runtime"),
        (old_library(), "and 1.18 or later is needed"),
    ] {
        let printed = run(&folder)
            .env("OPDOCK_ONNXRUNTIME_LIBRARY", &library)
            .arg("--json")
            .succeeds();
        let warning = printed
            .stderr
            .split_once("warning: falling back to rten on cpu");
        assert!(
            warning.is_some_and(|(_, rest)| rest.contains(reason)),
            "{}",
            printed.stderr
        );
        let report = printed.json();
        assert_eq!(report["backend"], "rten");
        assert!(
            report["passed_over"].to_string().contains(reason),
            "{report}"
        );

        let exact = run(&folder)
            .env("OPDOCK_ONNXRUNTIME_LIBRARY", &library)
            .args(["--backend", "onnxruntime"])
            .fails();
        assert!(exact.stderr.contains(reason), "{}", exact.stderr);
    }
}

#[test]
fn a_library_that_is_only_absent_gets_no_warning() {
    let folder = Folder::new();
    let printed = run(&folder).args(["--device", "cpu", "--json"]).succeeds();
    assert_eq!(printed.stderr, "");
    // The system's library path may have one, and then nothing is passed over.
    let report = printed.json();
    assert_eq!(
        report["passed_over"]
            .to_string()
            .contains("pip install onnxruntime"),
        report["backend"] == "rten",
        "{report}"
    );
}

#[test]
fn telemetry_is_off_before_the_library_loads_unless_the_user_turns_it_on() {
    let folder = Folder::new();
    for (setting, expected) in [
        (None, "silent"),
        (Some(""), "silent"),
        (Some("0"), "reporting"),
    ] {
        let mut command = run(&folder);
        command
            .env("OPDOCK_ONNXRUNTIME_LIBRARY", old_library())
            .args(["--backend", "onnxruntime"]);
        let printed = command
            .envs(setting.map(|value| ("ORT_DISABLE_TELEMETRY", value)))
            .fails();
        assert!(printed.stderr.contains(expected), "{}", printed.stderr);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_wheel_is_found_wherever_pip_puts_it() {
    for (site, python, variable) in [
        (".local/lib/python3.12/site-packages", None, None),
        (
            "usr/local/lib/python3.11/dist-packages",
            Some("usr/bin"),
            Some(("PATH", "usr/bin")),
        ),
        (
            "pyenv/versions/3.11.7/lib/python3.11/site-packages",
            Some("pyenv/shims"),
            Some(("PATH", "pyenv/shims")),
        ),
        ("target", None, Some(("PYTHONPATH", "target"))),
    ] {
        let home = Folder::new();
        let place = |folder: &Path, name| {
            std::fs::create_dir_all(home.path().join(folder)).unwrap();
            let file = home.path().join(folder).join(name);
            std::fs::copy(old_library(), &file).unwrap();
            file
        };
        let library = place(
            &Path::new(site).join("onnxruntime/capi"),
            "libonnxruntime.so.1.12.0",
        );
        python.map(|bin| place(Path::new(bin), "python3"));

        let mut command = run(&home);
        command.envs(variable.map(|(name, folder)| (name, home.path().join(folder))));
        let printed = command.args(["--backend", "onnxruntime"]).fails();
        assert!(
            printed.stderr.contains(library.to_str().unwrap()),
            "{}",
            printed.stderr
        );
    }
}
