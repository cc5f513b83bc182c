//! Libraries of PyTorch ops, on a fixture that needs none of PyTorch's headers.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::process::Command;

use opdock_fixtures::Folder;
use opdock_fixtures::torch::bare;
use serde_json::{Value, json};

use crate::driver::{Run, opdock};

fn with(macros: &[&str], arguments: &[&str]) -> Command {
    let mut command = opdock();
    command
        .args(arguments)
        .arg(bare(macros, &["libtorch_cpu.so"]));
    command
}

#[test]
fn results_and_changed_arguments_have_their_names() {
    for (op, name, data) in [
        ("transpose", "result0", json!([1, 3, 2, 4])),
        ("zero", "x", json!([0, 0, 0, 0])),
    ] {
        let op = format!("bare::{op}");
        let report = with(
            &[],
            &[
                "call",
                &op,
                "-i",
                "x=i64:[[1,2],[3,4]]",
                "--json",
                "--plugin",
            ],
        )
        .succeeds()
        .json();
        assert_eq!(
            (&report["outputs"][0]["name"], &report["outputs"][0]["data"]),
            (&json!(name), &data)
        );
    }
}

#[test]
fn an_op_that_cannot_be_called_is_listed_with_the_reason() {
    let reason = "its argument `generator` has the type Generator?";
    let listed = with(&[], &["ops", "bare::", "--plugin"]).succeeds().stdout;
    assert!(
        listed.contains(&format!("bare::random\n    unavailable: {reason}")),
        "{listed}"
    );
    assert!(
        listed.contains("bare::transpose(strided x: _[..]) -> (result0: ?[..?])"),
        "{listed}"
    );
    assert!(
        with(&[], &["call", "bare::random", "--plugin"])
            .fails()
            .stderr
            .contains(reason)
    );
}

#[test]
fn a_stricter_signature_checks_calls_and_types_wrappers() {
    let signature = "bare::transpose(x: f32[n, 2]) -> (y: f32[2, n])";
    let call = |input| {
        with(
            &[],
            &[
                "call",
                "bare::transpose",
                "--signature",
                signature,
                "-i",
                input,
                "--plugin",
            ],
        )
    };
    assert!(
        call("x=[[1,2]]")
            .succeeds()
            .stdout
            .starts_with("y: f32[2, 1]")
    );
    assert!(
        call("x=[[1,2,3]]")
            .fails()
            .stderr
            .contains("but must have 2")
    );
    let module = with(&[], &["bindgen", "--signature", signature])
        .succeeds()
        .stdout;
    for expected in ["x: &typed::RefOf<f32>", "x: &::opdock::TensorRef"] {
        assert!(module.contains(expected), "{module}");
    }
}

#[test]
fn a_library_that_cannot_be_used_says_why_and_does_not_end_the_process() {
    for (fault, code, expected) in [
        ("CRASH", "crashed", "SIGABRT"),
        ("UNSTABLE", "unsupported", "it imports c10::warn()"),
    ] {
        let error = &with(&[fault], &["ops", "--json", "--plugin"])
            .fails()
            .json()["error"];
        assert_eq!(error["code"], code);
        assert!(
            error["message"].as_str().unwrap().contains(expected),
            "{error}"
        );
    }
    for (macros, kind) in [(&[][..], "torch"), (&["UNSTABLE"], "torch-unstable")] {
        assert_eq!(
            with(macros, &["inspect", "--json"]).succeeds().json()["library_kind"],
            kind
        );
    }
}

#[test]
fn check_does_not_ask_for_a_pytorch_that_is_not_needed() {
    let printed = with(&[], &["check"]).succeeds().stdout;
    assert!(printed.contains("standing in for PyTorch"), "{printed}");
    let crashed = with(&["CRASH"], &["check", "--json"]).fails().json();
    assert_eq!(crashed["error"]["code"], "crashed");
}

#[test]
fn check_of_a_folder_does_not_ask_for_pytorch_either() {
    let check = |macros, needed| {
        let folder = Folder::new();
        folder.copy(bare(macros, needed), "ops.so");
        let output = opdock()
            .args(["check", "--json"])
            .arg(folder.path())
            .output();
        let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
        report["files"][0].clone()
    };
    let sound = check(&[], &["libtorch_cpu.so"]);
    assert_eq!(
        (&sound["ok"], &sound["loaded"]),
        (&json!(true), &json!(true))
    );
    assert_eq!(
        check(&["CRASH"], &["libtorch_cpu.so"])["error"]["code"],
        "crashed"
    );
    let lacking = &check(&[], &["libtorch_cpu.so", "libjpeg_of_its_own.so"])["error"];
    assert_eq!(lacking["code"], "missing_dependency");
    let message = lacking["message"].as_str().unwrap();
    assert!(message.contains("needs libjpeg_of_its_own.so"), "{message}");
}
