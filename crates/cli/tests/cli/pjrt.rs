//! PJRT plugins that never get as far as a program. `interop_pjrt` has the real ones.

use std::path::Path;
use std::process::Command;

use opdock_fixtures::{Folder, pjrt_proxy};

use crate::driver::{Run, opdock};

fn run(folder: &Folder, plugin: &Path) -> Command {
    let mut command = opdock();
    let model = folder.write("model.mlir", "func.func @main() { return }");
    command.arg("run").arg(model).arg("--plugin").arg(plugin);
    command.env("PJRT_PROXY_LOG", folder.path().join("log"));
    command
}

#[test]
fn inspect_tells_the_kind_from_the_file() {
    let plugin = pjrt_proxy("proxy", &["ABORTS"]);
    let report = opdock().args(["inspect", "--json"]).arg(plugin).succeeds();
    assert_eq!(report.json()["library_kind"], "pjrt");
}

#[test]
fn a_table_that_no_run_could_use_is_refused_with_what_it_lacks() {
    for (fault, words) in [
        ("COUNT=0", "has no PJRT_Error_Destroy"),
        ("COUNT=21", "has no PJRT_Client_BufferFromHostBuffer"),
        (
            "MISSING=55",
            "of PJRT API 0.81, has no PJRT_LoadedExecutable_Execute",
        ),
        ("MAJOR=1", "version 1.81 of the PJRT API"),
    ] {
        let said = run(&Folder::new(), &pjrt_proxy("proxy", &[fault])).fails();
        assert!(said.stderr.contains(words), "{}", said.stderr);
    }
}

#[test]
fn an_unimplemented_function_is_an_error() {
    let said = run(&Folder::new(), &pjrt_proxy("proxy", &[]))
        .fails()
        .stderr;
    assert!(
        said.contains("PJRT_Client_Create is unimplemented"),
        "{said}"
    );
    assert!(said.contains("the proxy does not do this"), "{said}");
}

#[test]
fn a_client_that_aborts_is_caught_by_the_trial_and_is_in_the_report() {
    let (folder, plugin) = (Folder::new(), pjrt_proxy("proxy", &["ABORTS"]));
    let said = run(&folder, &plugin).fails().stderr;
    assert!(
        said.contains("SIGABRT") && said.contains("the proxy gives up"),
        "{said}"
    );
    let log = std::fs::read_to_string(folder.path().join("log")).unwrap();
    assert_eq!(log, "client\n");
    let said = run(&folder, &plugin)
        .args(["--device", "cpu"])
        .fails()
        .stderr;
    assert!(said.contains("SIGABRT"), "{said}");

    let mut doctor = opdock();
    let report = doctor.args(["doctor", "--json", "--plugin"]).arg(plugin);
    let backends = report.succeeds().json()["backends"].take();
    let pjrt = backends.as_array().unwrap().last().unwrap();
    assert!(
        pjrt["providers"][0]["error"]
            .to_string()
            .contains("SIGABRT"),
        "{pjrt}"
    );
}

#[test]
fn no_client_starts_for_a_device_that_the_policy_rules_out() {
    let (folder, plugin) = (Folder::new(), pjrt_proxy("xla_cuda12_plugin", &[]));
    run(&folder, &plugin).args(["--device", "cpu"]).fails();
    assert!(!folder.path().join("log").exists());

    let said = run(&folder, &plugin).arg("--require-gpu").fails().stderr;
    assert!(
        said.contains("pjrt on cuda:0") && !said.contains("on cpu"),
        "{said}"
    );
    assert!(folder.path().join("log").exists());
}
