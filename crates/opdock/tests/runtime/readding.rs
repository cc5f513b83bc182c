//! Adding a plugin again: overriding, new options, and files that change.

use std::sync::Barrier;
use std::thread;

use opdock::{AddError, AddOptions, Runtime};
use opdock_fixtures::{Folder, c_variant, rust_probe};

use crate::plugins::{add, add_with, bare, load, logged, state};

#[test]
fn overriding_can_go_back_and_each_module_keeps_its_own_kernels() {
    for second in [&["MARK=2"][..], &["MARK=2", "NAME=other", "SPACE=variant"]] {
        let (runtime, folder, overriding) =
            (bare(), Folder::new(), AddOptions::new().overriding(true));
        let old = folder.copy(c_variant(&["MARK=1"]), "old.so");
        let module = add(&runtime, &old).unwrap();
        add_with(
            &runtime,
            folder.copy(c_variant(second), "new.so"),
            &overriding,
        )
        .unwrap();
        assert_eq!(state(&runtime, "variant")[1], 2);
        let own = module.op("state").unwrap().call().run_one().unwrap();
        assert_eq!(own.as_slice::<i64>().unwrap()[1], 1);
        add_with(&runtime, &old, &overriding).unwrap();
        assert_eq!(state(&runtime, "variant")[1], 1);
    }
}

#[test]
fn threads_may_override_with_the_same_file() {
    let (runtime, folder, start) = (bare(), Folder::new(), Barrier::new(16));
    add(&runtime, c_variant(&["MARK=1"])).unwrap();
    let new = folder.copy(c_variant(&["MARK=2"]), "new.so");
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                start.wait();
                add_with(
                    &runtime,
                    &new,
                    &AddOptions::new().overriding(true).load_now(true),
                )
                .unwrap();
            });
        }
    });
    assert_eq!(
        (state(&runtime, "variant"), runtime.modules().len()),
        ([1, 2], 1)
    );
}

#[test]
fn a_failed_override_leaves_the_old_plugin_in_place() {
    let (runtime, folder) = (bare(), Folder::new());
    let old = folder.copy(c_variant(&["MARK=1"]), "old.so");
    let module = add(&runtime, &old).unwrap();
    let options = AddOptions::new().overriding(true).load_now(true);
    add_with(&runtime, c_variant(&["INIT_FAILS=999"]), &options).unwrap_err();
    assert_eq!(
        (add(&runtime, &old).unwrap(), state(&runtime, "variant")),
        (module, [1, 1])
    );
}

#[test]
fn adding_a_file_again_keeps_its_options_and_says_when_new_ones_come_too_late() {
    let (runtime, folder) = (bare(), Folder::new());
    let probe = folder.copy(rust_probe(), "probe.so");
    let init = |mode: &str| AddOptions::new().option("init", mode);
    add_with(&runtime, &probe, &init("fail")).unwrap();
    assert!(
        add(&runtime, &probe)
            .unwrap()
            .load()
            .unwrap_err()
            .to_string()
            .contains("told to fail")
    );
    add_with(&runtime, &probe, &init("succeed"))
        .unwrap()
        .load()
        .unwrap();
    let (_, log) = logged(|| add_with(&runtime, &probe, &init("other")).unwrap());
    assert!(log.contains("new options and flags do not apply"), "{log}");
}

#[test]
fn a_second_name_for_a_file_may_go_away() {
    let (runtime, folder) = (bare(), Folder::new());
    let (file, link) = (
        folder.copy(c_variant(&[]), "a.so"),
        folder.path().join("b.so"),
    );
    std::fs::hard_link(&file, &link).unwrap();
    add(&runtime, &file).unwrap();
    add(&runtime, &link).unwrap();
    std::fs::remove_file(link).unwrap();
    assert_eq!(state(&runtime, "variant"), [1, 0]);
}

#[test]
fn a_replaced_file_is_named_as_the_cause() {
    let (runtime, folder) = (bare(), Folder::new());
    let replace = |name: &str, macros: &[&str]| {
        std::fs::rename(
            folder.copy(c_variant(macros), "next"),
            folder.path().join(name),
        )
        .unwrap();
        folder.path().join(name)
    };
    load(&runtime, replace("a.so", &["INIT_FAILS=999"])).unwrap_err();
    let error = load(&runtime, replace("a.so", &[]))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("the file has changed") && error.contains("help: restart this program"),
        "{error}"
    );

    add(&runtime, replace("b.so", &["NAME=b"])).unwrap();
    let upgraded = replace("b.so", &["NAME=b", "SECOND_OP=b::more", "MARK=2"]);
    assert!(matches!(
        add(&runtime, &upgraded),
        Err(AddError::Replaced { .. })
    ));
    add_with(&runtime, &upgraded, &AddOptions::new().overriding(true)).unwrap();
    assert_eq!(state(&runtime, "b"), [1, 2]);
}

#[test]
fn misspelt_names_in_settings_and_manifests_are_errors_that_debug_prints_readably() {
    let error = Runtime::builder()
        .option("cpuu", "key", "value")
        .build()
        .unwrap_err();
    assert!(
        format!("{error:?}")
            .starts_with("an option is given for \"cpuu\", but the built-in plugins are: cpu")
    );
    let error = add(&bare(), c_variant(&["CPU=avx22"])).unwrap_err();
    assert!(
        format!("{error:?}").contains("the CPU feature avx22, which this host does not know"),
        "{error}"
    );
}
