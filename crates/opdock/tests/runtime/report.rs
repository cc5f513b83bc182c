//! What a runtime reports about itself.

use opdock::{AddOptions, DeviceKind, DevicePolicy, Origin, Problem, Runtime};
use opdock_fixtures::{Folder, c_device, c_sample, c_variant};

use crate::plugins::{add_dir, logged};

/// A plugin that works and its duplicate, one whose `init` fails, a GPU without devices, and rten.
fn mixed(policy: DevicePolicy) -> (Runtime, Folder) {
    let folder = Folder::new();
    folder.copy(c_sample(), "a.so");
    folder.copy(c_sample(), "b.so");
    folder.copy(c_variant(&["INIT_FAILS=99"]), "c.so");
    folder.copy(c_device("cuda", &["DEVICES=0"]), "d.so");
    let builder = Runtime::builder().built_ins(false).device_policy(policy);
    let runtime = builder.build().unwrap();
    add_dir(&runtime, folder.path(), &AddOptions::new());
    runtime.link(opdock_plugin_rten::PLUGIN).unwrap();
    (runtime, folder)
}

#[test]
fn every_library_driver_and_backend_is_accounted_for() {
    let (runtime, folder) = mixed(DevicePolicy::new());
    let file = |name| Origin::File(folder.path().join(name));
    let (report, log) = logged(|| runtime.report());
    assert!(!log.contains("WARN"), "{log}");

    let names: Vec<_> = report
        .libraries
        .iter()
        .map(|library| library.manifest.name())
        .collect();
    assert_eq!(names, ["sample-c", "standin_cuda", "rten"]);
    assert_eq!(report.failed[0].origin, file("c.so"));
    assert_eq!(Problem::of(&report.failed[0].error).code(), "init_failed");
    assert_eq!(report.shadowed[0].origin, file("b.so"));
    assert_eq!(report.drivers[0].kind, DeviceKind::CUDA);
    assert_eq!(report.selection.as_ref().unwrap().name(), "cpu");
    assert!(report.backends[0].name == "rten" && report.backends[0].version.is_ok());

    let text = report.to_string();
    for expected in [
        "a.so): 2 ops\n",
        "c.so\n    its init failed: the licence server is down\n\nDuplicates\n",
        "\n  cuda: no devices\n    help: ",
        "\n  cpu: chosen, with 1 device\n",
        "\n  rten (onnx): ready, version ",
    ] {
        assert!(text.contains(expected), "{expected:?} in:\n{text}");
    }
}

#[test]
fn the_choice_of_device_follows_the_policy() {
    let (runtime, _folder) = mixed(DevicePolicy::new().require_gpu(true));
    let report = runtime.report();
    assert!(report.selection.is_err());
    assert!(
        report
            .to_string()
            .contains("cpu: not tried: a GPU is required")
    );
}
