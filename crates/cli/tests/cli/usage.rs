use std::io;

use opdock_fixtures::rust_probe;

use crate::driver::{Run, opdock};

#[test]
fn help_and_the_version_are_results() {
    assert!(
        opdock()
            .arg("--help")
            .succeeds()
            .stdout
            .starts_with("Load, diagnose and run")
    );
    assert!(
        opdock()
            .args(["call", "--help"])
            .succeeds()
            .stdout
            .contains("--no-trial")
    );
    let version = opdock().arg("--version").succeeds().stdout;
    assert_eq!(version, format!("opdock {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn wrong_usage_exits_with_2_and_prints_no_result() {
    for (arguments, message) in [
        ("", "Usage"),
        ("docter", "doctor"),
        ("ops --\x07bell", "bell"),
        ("ops --device cuda:x", "KIND:N"),
        ("call", "<OP>"),
        ("call base::silu -i x.npy", "NAME=VALUE"),
        ("call base::silu --threads 0", "--threads"),
        ("call base::silu -i x=1 -i x=2", "input `x` is given twice"),
        (
            "call base::rms_norm -a eps=1 -a eps=2",
            "attribute `eps` is given twice",
        ),
    ] {
        let printed = opdock().args(arguments.split_whitespace()).exits(2);
        assert!(
            printed.stderr.contains(message),
            "{arguments}: {}",
            printed.stderr
        );
        assert_eq!(printed.stdout, "");
    }
    for variable in ["OPDOCK_DEVICE", "OPDOCK_LOG"] {
        assert!(
            opdock()
                .arg("doctor")
                .env(variable, "?")
                .exits(2)
                .stderr
                .contains(variable)
        );
    }
}

#[test]
fn each_shells_completions_have_the_commands_and_the_shared_options() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let output = opdock().args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{shell}");
        assert!(
            script.contains("doctor") && script.contains("no-trial"),
            "{shell}"
        );
    }
    let closed = io::pipe().unwrap().1;
    opdock()
        .args(["completions", "bash"])
        .stdout(closed)
        .succeeds();
    opdock().args(["completions", "csh"]).exits(2);
}

#[test]
fn the_device_option_outranks_the_variable() {
    let mut command = opdock();
    command
        .args(["call", "base::silu", "-i", "x=0"])
        .env("OPDOCK_DEVICE", "tpu");
    assert!(command.fails().stderr.contains("tpu"));
    command.args(["--device", "cpu"]).succeeds();
}

#[test]
fn a_plugins_log_reaches_stderr_at_the_chosen_level() {
    let mut command = opdock();
    command
        .args(["call", "probe::log", "-a", "text=hello\x1b", "--plugin"])
        .arg(rust_probe());
    assert!(
        command
            .env("OPDOCK_LOG", "trace")
            .succeeds()
            .stderr
            .contains(r"hello\u{1b}")
    );
    assert_eq!(command.env("OPDOCK_LOG", "off").succeeds().stderr, "");
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let closed = || io::pipe().unwrap().1;
    assert_eq!(opdock().arg("ops").stdout(closed()).succeeds().stderr, "");
    opdock().arg("--help").stdout(closed()).succeeds();
    opdock()
        .args(["call", "no::such"])
        .stdout(closed())
        .stderr(closed())
        .fails();
}

#[cfg(target_os = "linux")]
#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let full = std::fs::File::options()
        .write(true)
        .open("/dev/full")
        .unwrap();
    assert!(
        opdock()
            .arg("ops")
            .stdout(full)
            .fails()
            .stderr
            .contains("cannot write to stdout")
    );
}
