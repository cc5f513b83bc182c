use opdock_fixtures::{c_device, cpp_plugin, rust_probe};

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
    assert_eq!(checks[4]["detail"], "14 cases match the CPU");
}

#[test]
fn a_kernel_with_lists_and_host_tensors_gets_cases_that_fit_its_constraint() {
    let printed = selftest(&[]).arg("--plugin").arg(rust_probe()).succeeds();
    let expected = "passed  probe::measure: 12 cases match the CPU";
    assert!(printed.stdout.contains(expected), "{}", printed.stdout);
}

#[test]
fn every_element_type_gets_made_up_values() {
    let mut command = opdock();
    command.args(["selftest", "--device", "cpu", "--plugin"]);
    let stdout = command.arg(echo()).succeeds().stdout;
    // That is 12 for each of 22 types, but for the one whose values f4e2m1 cannot hold.
    assert!(stdout.contains("passed  echo::copy: 263 cases"), "{stdout}");
}

#[test]
fn a_wrong_kernel_fails_with_its_inputs_and_the_element() {
    let printed = selftest(&["WRONG_SUM"]).fails();
    let expected =
        "failed  base::add: with inputs (f32[2, 3, 257], f32[2, 3, 257]), y: element 300 is";
    assert!(printed.stdout.contains(expected), "{}", printed.stdout);
    assert!(printed.stderr.contains("npu:1 failed 1 of 5 checks"));
}

/// Each op of `fixtures/cpp/slips.cpp` that needs no samples, and a part of how its failure reads.
const SLIPS: [(&str, &str); 24] = [
    (
        "before_the_start",
        "y: the kernel wrote up to 4 bytes before its start",
    ),
    ("changes_input", "x: the kernel changed it"),
    ("column_major", "y: element"),
    ("default_attribute", ", alpha="),
    ("dirty_scratch", "poison"),
    ("ignored_strides", "poison"),
    ("last_of_equals", "(f32[100]), y: element"),
    ("narrow_index", "(f32[70001], i64[2]), y: element"),
    ("narrow_integer", "y: element"),
    ("no_broadcast", ", f32[1]), y: element 1"),
    ("one_block", "y: element 1024"),
    ("optional_input", "(f32[1]), y: element 0"),
    ("overflow", "is NaN"),
    (
        "past_the_end",
        "y: the kernel wrote up to 12 bytes past its end",
    ),
    ("reads_too_far", "poison"),
    ("required_attribute", ", by="),
    ("signed_byte", "is -"),
    ("single_precision", "y: element"),
    ("swapped_letters", "y: element"),
    ("unchecked_byte", "y: element"),
    ("unchecked_index", "y: element"),
    (
        "unwritten_zeros",
        "but the CPU's is 0.0; that is the poison",
    ),
    ("wrong_count", "y has shape"),
    ("zero_is_positive", "(f32[100]), y: element"),
];

fn with_slips(arguments: &str) -> std::process::Command {
    let mut command = selftest(&[]);
    command.arg("--plugin").arg(cpp_plugin("slips"));
    command.args(arguments.split(' ')).env_remove("SLIPS_ON");
    command
}

#[test]
fn each_slip_fails_and_its_right_twin_passes() {
    let right = with_slips("--json").succeeds().json();
    let wrong = with_slips("--json").env("SLIPS_ON", "npu").fails().json();
    let find = |report: &serde_json::Value, op: &str| {
        let mut checks = report["checks"].as_array().unwrap().iter();
        let check = checks.find(|check| check["name"] == format!("slip::{op}"));
        check.unwrap().clone()
    };
    for (op, symptom) in SLIPS {
        let (right, wrong) = (find(&right, op), find(&wrong, op));
        assert_eq!(right["status"], "passed", "{right}");
        assert_eq!(wrong["status"], "failed", "{wrong}");
        assert!(
            wrong["detail"].as_str().unwrap().contains(symptom),
            "{wrong}"
        );
    }
    assert_eq!(find(&right, "segments")["status"], "skipped");
    for op in ["unchecked_byte", "unchecked_index"] {
        let check = find(&right, op).to_string();
        assert!(check.contains("with small integers only"), "{check}");
    }
}

#[test]
#[cfg(unix)]
fn a_crash_names_its_op_device_and_case() {
    for (kind, device) in [("npu", "npu:1"), ("cpu", "cpu")] {
        let mut command = with_slips("slip::crash");
        command.envs([("SLIPS_ON", kind), ("SLIPS_CRASH", "1")]);
        let stderr = command.exits(1).stderr;
        let expected = format!("error: slip::crash crashed on {device} with inputs (f32[5])\n");
        assert!(stderr.ends_with(&expected), "{stderr}");
    }
}

#[test]
fn slips_with_memory_show_on_the_cpu_with_no_other_kernel_to_compare() {
    let ops = [
        "past_the_end",
        "unwritten_zeros",
        "ignored_strides",
        "changes_input",
    ];
    let mut command = opdock();
    command.args(["selftest", "--device", "cpu", "--plugin"]);
    command.arg(cpp_plugin("slips")).env("SLIPS_ON", "cpu");
    let stderr = command
        .args(ops.map(|op| format!("slip::{op}")))
        .fails()
        .stderr;
    assert!(stderr.contains("cpu failed 4 of 4 checks"), "{stderr}");
}

#[test]
fn an_op_whose_values_matter_takes_samples_and_attributes() {
    let given = "slip::segments -a mode=sum -i ends=[2,2,40]";
    let stdout = with_slips(given).succeeds().stdout;
    assert!(
        stdout.contains("passed  slip::segments: 6 cases"),
        "{stdout}"
    );
    let stdout = with_slips(given).env("SLIPS_ON", "npu").fails().stdout;
    assert!(
        stdout.contains(r#"i32[3]), mode="sum", y: element 1"#),
        "{stdout}"
    );
}

#[test]
fn what_was_asked_for_is_never_passed_over() {
    let stdout = with_slips("slip::segments").fails().stdout;
    assert!(stdout.contains("the mode is unknown; give it valid arguments"));
    let stdout = with_slips("slip::segments -i ends=[0.5]").fails().stdout;
    assert!(stdout.contains("0.5 is a float, not i32"), "{stdout}");
    for (arguments, message) in [
        ("-a mod=sum", "has the attribute `mod`; did you mean `mode`"),
        ("base::add -i ends=[2]", "has the input `ends`"),
    ] {
        let stderr = with_slips(arguments).exits(2).stderr;
        assert!(stderr.contains(message), "{stderr}");
    }
    let stderr = with_slips("base::silu").fails().stderr;
    assert!(stderr.contains("base::silu"), "{stderr}");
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
    assert!(printed.stdout.contains("passed  base::softmax: 28 cases"));
}
