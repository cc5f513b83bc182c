//! What a command that fails prints with `--json`.

use opdock_fixtures::{Cc, Folder, c_device, c_sample, c_variant, onnx};
use serde_json::json;

use crate::driver::{Printed, Run, opdock};

#[track_caller]
fn run(folder: &Folder, status: i32, arguments: &str) -> Printed {
    opdock()
        .env_clear()
        .current_dir(folder.path())
        .arg("--json")
        .args(arguments.split(' '))
        .exits(status)
}

#[test]
fn a_failure_without_a_report_is_only_an_error_that_says_what_stderr_does() {
    let folder = Folder::new();
    folder.write("text.so", "text");
    folder.write("m.onnx", onnx::affine());
    folder.write("cut.onnx", &onnx::affine()[..40]);
    folder.copy(c_variant(&["INIT_FAILS=9"]), "fails.so");
    folder.copy(c_variant(&["NAME=rival", "SPACE=variant"]), "rival.so");
    folder.copy(c_sample(), "sample.so");
    for (status, arguments, code) in [
        (2, "docter", "usage"),
        (2, "call", "usage"),
        (2, "call base::silu -i x=1 -i x=2", "usage"),
        (2, "selftest", "usage"),
        (2, "completions bash", "usage"),
        (2, "fs cat m.onnx", "usage"),
        (1, "inspect text.so", "not_a_library"),
        (1, "bindgen absent.so", "not_found"),
        (1, "ops --plugin text.so", "not_a_library"),
        (1, "ops --plugin fails.so --plugin rival.so", "conflict"),
        (1, "call base::sofmax", "unknown_op"),
        (1, "call variant::state --plugin fails.so", "init_failed"),
        (1, "call base::silu -i x=absent.npy", "not_found"),
        (1, "call base::silu -i x=odd://x.npy", "unsupported"),
        (1, "call base::silu -i x=1 --device tpu", "no_usable_device"),
        (1, "call base::silu", "other"),
        (1, "run absent.onnx", "not_found"),
        (1, "run cut.onnx", "no_usable_backend"),
        (1, "run m.onnx --backend rtne", "no_usable_backend"),
        (1, "selftest --device tpu", "no_usable_device"),
    ] {
        let printed = run(&folder, status, arguments);
        let report = printed.json();
        let [message, help] = ["message", "help"].map(|key| &report["error"][key]);
        assert_eq!(
            report,
            json!({ "error": { "code": code, "message": message, "help": help } }),
            "{arguments}"
        );
        let mut text = format!("error: {}\n", message.as_str().unwrap());
        assert!(!text.contains("\nhelp: "), "{text}");
        for line in help.as_str().unwrap_or_default().lines() {
            text += &format!("help: {line}\n");
        }
        assert!(printed.stderr.ends_with(&text), "{}", printed.stderr);
    }
}

#[test]
fn a_report_stays_beside_its_error() {
    let folder = Folder::new();
    folder.write("file", "text");
    folder.copy(c_device("npu", &["WRONG_SUM"]), "npu.so");
    let fails = |arguments, code| {
        let report = run(&folder, 1, arguments).json();
        assert_eq!(report["error"]["code"], code, "{report}");
        report
    };
    let doctor = fails("doctor --plugin absent.so", "not_found");
    assert_eq!(doctor["plugins"][0]["name"], "cpu");
    let selftest = fails("selftest --device npu --plugin npu.so", "checks_failed");
    assert_eq!(selftest["ok"], false);
    assert_eq!(selftest["checks"][4]["status"], "failed");
    let copy = fails("fs cp file absent folder/", "not_found");
    assert_eq!(copy["copied"][0]["to"], "folder/file");
    let list = fails("fs ls absent file odd://x", "not_found");
    assert_eq!(list["entries"][0]["type"], "file");
    assert_eq!(list["failed"][1]["location"], "odd://x");
    assert_eq!(list["failed"][1]["error"]["code"], "unsupported");
}

#[test]
fn wrong_usage_shows_no_secret_of_a_uri() {
    let printed = run(&Folder::new(), 2, "check odd://me:hunter2@host/a.so");
    assert!(printed.stdout.contains("odd://") && !printed.stdout.contains("hunter2"));
}

#[test]
fn json_after_the_end_of_the_options_is_only_an_argument() {
    let printed = opdock().args(["ops", "a", "--", "--json"]).exits(2);
    assert_eq!(printed.stdout, "");
}

#[test]
fn a_backend_that_does_not_load_has_the_same_reason_in_run_and_doctor() {
    let folder = Folder::new();
    folder.write("program", "1");
    folder.copy(Cc::new("c/backend.c").library("offset"), "offset.so");
    let broken = c_variant(&["INIT_FAILS=9", r#"EXTRA="backend: broken offset""#]);
    folder.copy(broken, "broken.so");
    for (arguments, list, name, problem) in [
        (
            "run program --format offset -i x=[1]",
            "passed_over",
            "backend",
            "reason",
        ),
        ("doctor", "backends", "name", "error"),
    ] {
        let report = run(&folder, 0, &format!("{arguments} --plugin .")).json();
        let mut backends = report[list].as_array().unwrap().iter();
        let broken = backends.find(|backend| backend[name] == "broken");
        let broken = broken.unwrap_or_else(|| panic!("{report}"));
        assert_eq!(broken[problem]["code"], "unavailable");
    }
}

#[test]
fn a_cause_is_printed_even_if_the_files_name_has_the_same_words() {
    let folder = Folder::new();
    folder.write("it is empty", "");
    let report = opdock()
        .current_dir(folder.path())
        .args(["--json", "call", "base::silu", "-i", "x=it is empty"])
        .fails()
        .json();
    let message = report["error"]["message"].as_str().unwrap();
    assert!(message.ends_with("it is empty: it is empty"), "{message}");
}
