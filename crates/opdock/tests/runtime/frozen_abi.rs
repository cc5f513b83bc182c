//! A plugin that was written for ABI 1.0, against today's host.

use opdock::{AddOptions, DeviceId, DeviceKind, ModelSpec, View};
use opdock_fixtures::{Cc, Folder};

use crate::plugins::{add, add_with, bare, logged};

#[test]
fn a_plugin_built_with_the_frozen_header_works_through_every_table() {
    let (runtime, folder) = (bare(), Folder::new());
    // The compiler finds the header beside the source before today's.
    let plugin = folder.copy(
        Cc::new("abi-1.0/every_table.c").library("frozen"),
        "frozen.so",
    );
    let options = AddOptions::new().option("greeting", "hello").load_now(true);
    let (_, log) = logged(|| add_with(&runtime, plugin, &options).unwrap());
    assert!(log.contains("greeting: hello"), "{log}");

    let (x, kind) = (
        View::new(&[1.0f32, 2.0], &[2]).unwrap(),
        DeviceKind::named("frozen"),
    );
    let devices = runtime.devices();
    assert_eq!(
        devices.device(kind).unwrap().info().unwrap().name,
        "Glacier"
    );
    let on_device = devices
        .copy(&devices.copy(&x, kind).unwrap(), kind)
        .unwrap();
    let y = runtime
        .call("frozen::double")
        .unwrap()
        .input(&on_device)
        .run_one()
        .unwrap();
    assert_eq!(
        devices
            .copy(&y, DeviceId::CPU)
            .unwrap()
            .as_slice::<f32>()
            .unwrap(),
        [2.0, 4.0]
    );

    runtime
        .filesystems()
        .write("frozen://models/thrice", "3")
        .unwrap();
    let spec = ModelSpec::file("frozen://models/thrice")
        .format("frozen")
        .device(DeviceId::CPU);
    let outputs = runtime
        .load_model_with(&spec)
        .unwrap()
        .run(&[("x", &x)])
        .unwrap();
    assert_eq!(
        outputs["y"].as_slice::<f32>().unwrap(),
        [1.0, 2.0, 1.0, 2.0, 1.0, 2.0]
    );
}

#[test]
fn a_conflict_in_any_registry_leaves_all_of_them_as_they_were() {
    for taken in [
        "device: frozen",
        "backend: frozen frozen",
        "filesystem: frozen",
    ] {
        let runtime = bare();
        add(
            &runtime,
            opdock_fixtures::c_variant(&[&format!("EXTRA={taken:?}")]),
        )
        .unwrap();
        let counts = || {
            let (kinds, schemes) = (runtime.devices().kinds(), runtime.filesystems().schemes());
            [
                runtime.ops().len(),
                kinds.len(),
                runtime.backends_in_order().len(),
                schemes.len(),
            ]
        };
        let before = counts();
        let error = add(&runtime, Cc::new("abi-1.0/every_table.c").library("frozen"))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("libvariant") && error.contains("libfrozen"),
            "{error}"
        );
        assert_eq!(counts(), before, "{taken}");
    }
}
