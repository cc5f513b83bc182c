use opdock_fixtures::{c_device, rust_probe};

use crate::driver::{Run, echo, opdock};

fn selftest(macros: &[&str]) -> std::process::Command {
    let mut command = opdock();
    command.args(["selftest", "--device", "npu:1", "--plugin"]);
    command.arg(c_device("npu", macros));
    command
}

#[test]
fn a_sound_device_passes_every_check() {
    let report = selftest(&[]).arg("--json").succeeds().json();
    assert_eq!(report["device"], "npu:1");
    let checks = report["checks"].as_array().unwrap();
    assert_eq!(checks.len(), 5);
    assert!(checks.iter().all(|check| check["status"] == "passed"));
    assert_eq!(checks[4]["detail"], "13 cases match the CPU");
}

#[test]
fn a_kernel_with_lists_and_host_tensors_gets_the_cases_that_its_constraint_allows() {
    let printed = selftest(&[]).arg("--plugin").arg(rust_probe()).succeeds();
    let expected = "passed  probe::measure: 4 cases match the CPU";
    assert!(printed.stdout.contains(expected), "{}", printed.stdout);
}

#[test]
fn every_element_type_gets_made_up_values() {
    let mut command = opdock();
    command.args(["selftest", "--device", "cpu", "--plugin"]);
    let stdout = command.arg(echo()).succeeds().stdout;
    assert!(stdout.contains("passed  echo::copy: 220 cases"), "{stdout}");
}

#[test]
fn a_wrong_kernel_fails_with_its_inputs_and_the_element() {
    let printed = selftest(&["WRONG_SUM"]).fails();
    let expected =
        "failed  base::add: with inputs (f32[2, 3, 257], f32[2, 3, 257]), y: element 300 is";
    assert!(printed.stdout.contains(expected), "{}", printed.stdout);
    assert!(printed.stderr.contains("npu:1 failed 1 of 5 checks"));
}

#[test]
fn an_unusable_device_fails_with_its_reason() {
    assert!(
        selftest(&["DEVICES=0"])
            .fails()
            .stderr
            .contains("no devices")
    );
    assert!(selftest(&["CRASHES"]).fails().stderr.contains("SIGABRT"));
}

#[test]
fn the_device_must_be_named() {
    assert!(
        opdock()
            .arg("selftest")
            .exits(2)
            .stderr
            .contains("--device")
    );
}

#[test]
fn the_cpu_passes() {
    let printed = opdock().args(["selftest", "--device", "cpu"]).succeeds();
    assert!(printed.stdout.contains("passed  base::softmax: 26 cases"));
}
