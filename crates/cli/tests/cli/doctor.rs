use opdock_fixtures::{Folder, c_sample, c_variant};

use crate::driver::{Run, opdock};

#[test]
fn with_no_plugin_files_it_reports_the_built_ins() {
    let report = opdock()
        .args(["doctor", "--json", "--device", "cpu"])
        .succeeds()
        .json();
    assert_eq!(report["plugins"][0]["name"], "cpu");
    assert_eq!(report["selection"]["device"], "cpu");
    let backends = report["backends"].as_array().unwrap();
    assert!(
        backends
            .iter()
            .any(|backend| backend["name"] == "rten" && backend["error"].is_null())
    );
    let attempts = report["selection"]["attempts"].as_array().unwrap();
    assert!(
        attempts
            .iter()
            .all(|attempt| attempt["reason"].is_null() == (attempt["kind"] == "cpu"))
    );
}

#[test]
fn every_file_in_a_folder_is_accounted_for() {
    let folder = Folder::new();
    folder.write("liba\x1b[2J.so", "");
    folder.copy(c_variant(&["INIT_CRASHES"]), "libcrashes.so");
    folder.copy(c_sample(), "libgood.so");
    folder.copy(c_sample(), "libsame.so");
    let mut command = opdock();
    command
        .args(["doctor", "--plugin", "."])
        .current_dir(folder.path());

    let printed = command.succeeds();
    for expected in [
        "sample-c 1.0.0 (./libgood.so): 2 ops",
        r"liba\u{1b}[2J.so",
        "empty",
        "SIGSEGV",
        "./libsame.so is shadowed by ./libgood.so",
    ] {
        assert!(
            printed.stdout.contains(expected),
            "{expected}: {}",
            printed.stdout
        );
    }
    let report = command.arg("--json").succeeds().json();
    let failed: Vec<_> = report["failed"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| &entry["path"])
        .collect();
    assert_eq!(failed, ["./liba\x1b[2J.so", "./libcrashes.so"]);
}

#[test]
fn it_still_reports_but_fails_when_what_was_named_cannot_be_had() {
    let failing = c_variant(&["INIT_FAILS=9"]);
    for (option, value, expected) in [
        ("--plugin", "absent.so", "absent.so"),
        (
            "--plugin",
            failing.to_str().unwrap(),
            "the licence server is down",
        ),
        ("--device", "tpu", "tpu"),
    ] {
        let stdout = opdock().args(["doctor", option, value]).fails().stdout;
        assert!(
            stdout.contains(expected) && stdout.contains("Backends"),
            "{stdout}"
        );
    }
}

#[test]
fn a_plugin_with_several_builds_is_described_by_the_one_in_use() {
    let folder = Folder::new();
    let level = opdock::dynlib::cpu::level();
    folder.copy(c_variant(&[]), "a.so");
    folder.copy(c_variant(&[&format!("CPU={level}")]), "b.so");
    let report = opdock()
        .args(["doctor", "--json", "--plugin", "."])
        .current_dir(folder.path())
        .succeeds()
        .json();
    let mut plugins = report["plugins"].as_array().unwrap().iter();
    let plugin = plugins.find(|plugin| plugin["name"] == "variant").unwrap();
    assert_eq!(plugin["path"], "./b.so");
    assert_eq!(plugin["cpu_features"][0], level);
    assert_eq!(plugin["passed_over"][0]["path"], "./a.so");
    assert_eq!(plugin["passed_over"][0]["reason"]["code"], "not_tried");
}
