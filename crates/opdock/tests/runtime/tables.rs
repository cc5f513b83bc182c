//! Plugins from older and newer headers, and plugins that get their tables wrong.

use opdock_fixtures::{Cc, Folder, c_variant, source};

use crate::plugins::{add, bare, load, state};

#[test]
fn tables_may_be_shorter_or_longer_than_the_hosts() {
    for tables in ["SHORT_TABLES", "LONG_TABLES"] {
        let (runtime, folder) = (bare(), Folder::new());
        load(
            &runtime,
            folder.copy(
                c_variant(&[tables, "MARK=7", "SECOND_OP=second::state"]),
                "a.so",
            ),
        )
        .unwrap();
        assert_eq!(
            [state(&runtime, "variant"), state(&runtime, "second")],
            [[1, 7]; 2],
            "{tables}"
        );
    }
}

#[test]
fn a_newer_abi_is_refused_at_discovery_with_both_versions() {
    for (macros, version) in [
        (&["ABI=1.7"][..], "1.7"),
        (&["ABI=2.0"], "2.0"),
        (&["ABI=2.0", r#"EXTRA="op[cpu]: new syntax!""#], "2.0"),
    ] {
        let error = add(&bare(), c_variant(macros)).unwrap_err().to_string();
        assert!(
            error.contains(&format!(
                "it needs plugin ABI {version}, but this host has ABI 1.1\nhelp: upgrade"
            )),
            "{error}"
        );
    }
}

#[test]
fn each_mistake_in_the_tables_is_named_and_registers_nothing() {
    let cases = [
        ("NO_ENTRY", "does not export opdock_plugin_variant"),
        ("NULL_DESCRIPTOR", "its entry function returned null"),
        ("TINY_DESCRIPTOR", "its descriptor's `size` is 8"),
        ("MAJOR=3", "it needs plugin ABI 3.1"),
        ("OTHER_MANIFEST", "manifest is not the one that was read"),
        ("NULL_RUN", "the kernel variant::state for cpu has no `run`"),
        ("BAD_STRIDE", "a stride of 3"),
        (
            "UNLISTED_KERNEL",
            "the kernel variant::unlisted for cpu is not in the manifest",
        ),
        (
            r#"EXTRA="op[cuda]: variant::state() -> (y: i64[2])""#,
            "the kernel variant::state for cuda is in the manifest, but has no table",
        ),
        (
            r#"EXTRA="op[cpu]: variant::broken(x: f33[n]) -> ()""#,
            "f33",
        ),
    ];
    for (definition, expected) in cases {
        let runtime = bare();
        let error = load(&runtime, c_variant(&[definition]))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("cannot load ") && error.contains(expected),
            "{definition}: {error}"
        );
        assert!(runtime.ops().is_empty() && runtime.modules().is_empty());
    }
}

#[test]
fn a_library_without_a_manifest_is_not_a_plugin() {
    let folder = Folder::new();
    let library =
        Cc::new(folder.write("plain.c", "int plain(void) { return 1; }")).library("plain");
    assert!(
        add(&bare(), library)
            .unwrap_err()
            .to_string()
            .contains("not an opdock plugin")
    );
}

#[test]
fn an_unknown_status_without_a_message_is_still_an_error() {
    let runtime = bare();
    add(&runtime, c_variant(&["SILENT_FAILURE"])).unwrap();
    let error = runtime.call("variant::state").unwrap().run().unwrap_err();
    assert_eq!(
        error.to_string(),
        "variant::state failed: status 9999, with no message"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_manifest_survives_strip_lto_and_garbage_collection_in_c_and_cxx() {
    let squeeze = [
        "-O2",
        "-flto",
        "-s",
        "-fvisibility=hidden",
        "-ffunction-sections",
        "-fdata-sections",
        "-Wl,--gc-sections",
    ];
    let c = Cc::new(source("c/sample.c")).args(squeeze);
    for library in [
        c.clone().library("c"),
        c.cxx().args(["-std=c++20"]).library("cxx"),
    ] {
        assert_eq!(load(&bare(), library).unwrap().ops().len(), 2);
    }
}
