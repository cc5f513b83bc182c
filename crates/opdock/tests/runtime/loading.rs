//! Op libraries: discovery, loading, conflicts and folders.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Barrier;
use std::thread;

use opdock::host::Cause;
use opdock::{AddError, AddOptions, LoadFlags, Module, Origin, Runtime, State};
use opdock_fixtures::{Cc, Folder, c_sample, c_variant, rust_probe, rust_sample};

use crate::plugins::{add, add_dir, add_with, bare, load, logged, state};

fn names(modules: &[Module]) -> Vec<&str> {
    modules.iter().map(Module::name).collect()
}

fn op_names(runtime: &Runtime) -> Vec<String> {
    runtime
        .ops()
        .iter()
        .map(|op| op.name().to_owned())
        .collect()
}

fn file(path: &Path) -> Origin {
    Origin::File(path.to_owned())
}

#[test]
fn discovery_runs_no_plugin_code_and_the_first_call_loads() {
    let (runtime, folder) = (bare(), Folder::new());
    let trace = folder.path().join("ran");
    folder.copy(c_variant(&[&format!("TOUCH={trace:?}")]), "libvariant.so");
    add_dir(&runtime, folder.path(), &AddOptions::new());
    let op = runtime.op("variant::state").unwrap();
    assert_eq!(
        op.signature().to_string(),
        "variant::state() -> (y: i64[2])"
    );
    assert!(!trace.exists() && runtime.loaded().is_empty());
    assert_eq!(state(&runtime, "variant"), [1, 0]);
    assert!(trace.exists());
    assert_eq!(names(&runtime.loaded()), ["variant"]);
}

#[test]
fn a_list_taken_earlier_stays_as_it_was_and_a_new_one_has_the_whole_library() {
    let runtime = bare();
    load(&runtime, c_sample()).unwrap();
    let before = runtime.ops();
    load(&runtime, rust_sample()).unwrap();
    assert_eq!(before.len(), 2);
    assert_eq!(
        op_names(&runtime),
        [
            "cdemo::clamp",
            "cdemo::positives",
            "demo::nonzero",
            "demo::scale_rows"
        ]
    );
}

#[test]
fn a_module_has_just_its_librarys_ops() {
    let runtime = Runtime::new().unwrap();
    let module = load(&runtime, c_sample()).unwrap();
    assert_eq!(
        module.ops().iter().map(|op| op.name()).collect::<Vec<_>>(),
        ["cdemo::clamp", "cdemo::positives"]
    );
    assert_eq!(
        module.op("clamp").unwrap().doc(),
        "Limits each element to a range."
    );
    assert!(module.op("cdemo::clamp").is_some() && module.op("base::add").is_none());
}

#[test]
fn sixty_four_threads_loading_the_same_plugins_initialise_each_once() {
    let (runtime, folder, start) = (bare(), Folder::new(), Barrier::new(64));
    let files = [
        folder.copy(c_variant(&["NAME=one"]), "one.so"),
        folder.copy(c_variant(&["NAME=two"]), "two.so"),
        folder.copy(rust_probe(), "probe.so"),
    ];
    thread::scope(|scope| {
        for index in 0..64 {
            let (runtime, files, start, folder) = (&runtime, &files, &start, folder.path());
            scope.spawn(move || {
                start.wait();
                match index % 3 {
                    0 => files
                        .iter()
                        .for_each(|file| _ = load(runtime, file).unwrap()),
                    1 => files
                        .iter()
                        .rev()
                        .for_each(|file| _ = add(runtime, file).unwrap()),
                    _ => assert!(
                        add_dir(runtime, folder, &AddOptions::new())
                            .iter()
                            .all(|file| file.result.is_ok())
                    ),
                }
                assert_eq!([state(runtime, "one"), state(runtime, "two")], [[1, 0]; 2]);
                let inits = runtime.call("probe::inits").unwrap().run_one().unwrap();
                assert_eq!(inits.as_slice::<i64>().unwrap(), [1]);
            });
        }
    });
    assert_eq!(
        (
            runtime.modules().len(),
            runtime.failed().len(),
            runtime.shadowed().len()
        ),
        (3, 0, 0)
    );
}

#[test]
fn a_second_host_in_the_process_initialises_the_plugin_for_itself() {
    let folder = Folder::new();
    let path = folder.copy(c_variant(&[]), "variant.so");
    let (first, second) = (bare(), bare());
    load(&first, &path).unwrap();
    load(&second, &path).unwrap();
    drop(first);
    assert_eq!(state(&second, "variant"), [2, 0]);
}

#[test]
fn a_missing_file_or_folder_is_not_found_and_carries_the_path() {
    let (runtime, folder) = (bare(), Folder::new());
    let missing = folder.path().join("missing");
    // SAFETY: there is nothing to load.
    let errors = [
        add(&runtime, &missing).unwrap_err(),
        unsafe { runtime.add_dir(&missing) }.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(
            (error.io_kind(), error.path()),
            (Some(ErrorKind::NotFound), Some(&*missing))
        );
        assert!(
            error.to_string().contains(missing.to_str().unwrap()),
            "{error}"
        );
    }
}

#[test]
fn a_deferred_failure_warns_and_is_named_by_the_unknown_op_error() {
    let (runtime, folder) = (bare(), Folder::new());
    let path = folder.path().join("libfused.so");
    // SAFETY: there is nothing to load.
    let (module, log) = logged(|| unsafe { runtime.add_or_defer(&path, &AddOptions::new()) });
    assert!(
        module.is_none() && log.contains("WARN") && log.contains("libfused.so"),
        "{log}"
    );
    assert!(
        runtime
            .op("fused::attention")
            .unwrap_err()
            .to_string()
            .contains("libfused.so, which was skipped")
    );

    folder.copy(c_sample(), "libfused.so");
    add(&runtime, &path).unwrap();
    assert_eq!(
        runtime.op("fused::attention").unwrap_err().to_string(),
        "unknown op fused::attention"
    );
}

#[test]
fn loaded_and_failed_are_listed_apart_and_a_failed_load_can_be_retried() {
    let (runtime, folder) = (bare(), Folder::new());
    let flaky = folder.copy(c_variant(&["INIT_FAILS=1"]), "flaky.so");
    load(&runtime, c_sample()).unwrap();
    let error = load(&runtime, &flaky).unwrap_err();
    assert_eq!(
        error.to_string(),
        format!(
            "cannot load {}\n  its init failed: the licence server is down",
            flaky.display()
        )
    );
    assert!(runtime.op("variant::state").is_err());
    assert_eq!(names(&runtime.loaded()), ["sample-c"]);
    let failed = runtime.failed();
    assert_eq!(
        (failed.len(), &failed[0].origin, failed[0].error.to_string()),
        (1, &file(&flaky), error.to_string())
    );

    load(&runtime, &flaky).unwrap();
    assert_eq!(names(&runtime.loaded()), ["sample-c", "variant"]);
    assert!(runtime.failed().is_empty());
}

#[test]
fn a_plugin_that_fails_on_first_use_is_retried_by_the_next() {
    let (runtime, folder) = (bare(), Folder::new());
    let module = add(
        &runtime,
        folder.copy(c_variant(&["INIT_FAILS=1"]), "flaky.so"),
    )
    .unwrap();
    let error = runtime
        .call("variant::state")
        .unwrap()
        .run()
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("flaky.so") && error.contains("the licence server is down"),
        "{error}"
    );
    assert!(matches!(module.state(), State::Failed(_)) && runtime.failed().len() == 1);
    assert_eq!(state(&runtime, "variant"), [2, 0]);
    assert!(runtime.failed().is_empty());
}

#[test]
fn symbols_are_local_unless_one_load_asks_for_global() {
    let folder = Folder::new();
    // Each pair is a plugin, and a library that needs the plugin's entry symbol without linking to it.
    let dependant_loads = |name: &str, flags| {
        let plugin = folder.copy(c_variant(&[&format!("NAME={name}")]), &format!("{name}.so"));
        add_with(
            &bare(),
            plugin,
            &AddOptions::new().flags(flags).load_now(true),
        )
        .unwrap();
        let code = format!(
            "void *opdock_plugin_{name}(void); void *get(void) {{ return opdock_plugin_{name}(); }}"
        );
        let dependant = Cc::new(folder.write(&format!("{name}.c"), code)).library("dependant");
        // SAFETY: it has no constructors.
        unsafe { opdock::dynlib::Library::open(dependant) }.is_ok()
    };
    assert!(dependant_loads("made_global", LoadFlags::GLOBAL));
    assert!(!dependant_loads("kept_local", LoadFlags::empty()));
}

#[test]
fn a_duplicate_op_rejects_the_whole_library_and_names_both_owners() {
    let (runtime, folder) = (bare(), Folder::new());
    let trace = folder.path().join("ran");
    let first = folder.copy(c_variant(&[]), "first.so");
    let second = c_variant(&[
        "NAME=other",
        "SECOND_OP=variant::state",
        "MARK=2",
        &format!("TOUCH={trace:?}"),
    ]);
    let second = folder.copy(second, "second.so");
    add(&runtime, &first).unwrap();
    let error = load(&runtime, &second).unwrap_err();
    let expected = format!(
        "{} provides variant::state for cpu, but {} already does",
        second.display(),
        first.display()
    );
    assert!(
        matches!(error, AddError::Conflict(_)) && error.to_string().contains(&expected),
        "{error}"
    );
    assert_eq!(op_names(&runtime), ["variant::state"]);
    assert!(!trace.exists());

    add_with(&runtime, &second, &AddOptions::new().overriding(true)).unwrap();
    assert_eq!(state(&runtime, "variant"), [1, 2]);
}

#[test]
fn the_winner_of_a_conflict_does_not_depend_on_what_is_called_first() {
    let (runtime, folder) = (bare(), Folder::new());
    folder.copy(
        c_variant(&["NAME=late", "SECOND_OP=variant::state", "MARK=2"]),
        "b.so",
    );
    folder.copy(c_variant(&["MARK=1"]), "a.so");
    add_dir(&runtime, folder.path(), &AddOptions::new());
    assert!(
        runtime
            .op("late::state")
            .unwrap_err()
            .to_string()
            .contains("b.so, which was skipped")
    );
    assert_eq!(state(&runtime, "variant"), [1, 1]);
}

#[test]
#[cfg(unix)]
fn the_same_file_by_any_path_is_one_module_and_a_copy_is_shadowed() {
    let (runtime, folder) = (bare(), Folder::new());
    let path = folder.copy(c_variant(&["MARK=1"]), "a.so");
    let [soft, hard] = ["soft.so", "hard.so"].map(|name| folder.path().join(name));
    std::os::unix::fs::symlink(&path, &soft).unwrap();
    std::fs::hard_link(&path, &hard).unwrap();
    let module = load(&runtime, &path).unwrap();
    for other in [soft, hard, folder.path().join("./a.so")] {
        assert_eq!(load(&runtime, other).unwrap(), module);
    }
    assert_eq!(runtime.shadowed(), []);

    let copy = folder.copy(c_variant(&["MARK=2"]), "b.so");
    assert_eq!(load(&runtime, &copy).unwrap(), module);
    let pairs = || {
        runtime
            .shadowed()
            .into_iter()
            .map(|it| (it.origin, it.by))
            .collect::<Vec<_>>()
    };
    assert_eq!(pairs(), [(file(&copy), file(&path))]);
    assert_eq!(state(&runtime, "variant"), [1, 1]);

    let winner = add_with(&runtime, &copy, &AddOptions::new().overriding(true)).unwrap();
    assert_eq!(pairs(), [(file(&path), file(&copy))]);
    assert_eq!(
        (runtime.modules(), state(&runtime, "variant")),
        (vec![winner], [1, 2])
    );
}

#[test]
fn a_folder_is_sorted_filtered_and_carries_on_after_a_failure() {
    let folder = Folder::new();
    folder.copy(c_variant(&["NAME=last"]), "libtfkernel_z.so.1.2");
    folder.write("libtfkernel_a.so", "");
    folder.copy(c_sample(), "libother.so");
    for ignored in ["x.so.", "x.so.bak", "notes.txt"] {
        folder.copy(c_sample(), ignored);
    }
    let outcomes = |options| -> Vec<_> {
        let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        let all = add_dir(&bare(), folder.path(), &options).into_iter();
        all.map(|file| (name(&file.path), file.result.is_ok()))
            .collect()
    };
    let expected = [
        ("libother.so", true),
        ("libtfkernel_a.so", false),
        ("libtfkernel_z.so.1.2", true),
    ];
    let expected = expected.map(|(name, ok)| (name.to_owned(), ok));
    assert_eq!(outcomes(AddOptions::new().load_now(true)), expected);
    assert_eq!(
        outcomes(AddOptions::new().filter(|name| name.starts_with("libtfkernel"))),
        expected[1..]
    );
}

#[test]
fn a_file_replaced_between_discovery_and_first_use_is_not_called() {
    let (runtime, folder) = (bare(), Folder::new());
    let module = add(&runtime, folder.copy(c_variant(&[]), "a.so")).unwrap();
    folder.copy(c_variant(&["SECOND_OP=variant::more"]), "a.so");
    assert!(matches!(
        module.load().unwrap_err().cause(),
        Cause::ManifestChanged
    ));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_best_build_for_this_cpu_is_chosen_and_the_next_if_it_fails() {
    // Every x86-64 CPU in use has level 2, and none has Arm's `sve`.
    let chosen = |better: &[&str]| {
        let (runtime, folder) = (bare(), Folder::new());
        folder.copy(c_variant(&["CPU=x86-64", "MARK=1"]), "a.so");
        folder.copy(
            c_variant(&[&["CPU=x86-64-v2", "MARK=2"], better].concat()),
            "b.so",
        );
        folder.copy(c_variant(&["CPU=sve", "INIT_CRASHES"]), "c.so");
        assert!(
            add_dir(&runtime, folder.path(), &AddOptions::new())
                .iter()
                .all(|file| file.result.is_ok())
        );
        let (mark, log) = logged(|| state(&runtime, "variant")[1]);
        let failed = runtime.modules()[0]
            .builds()
            .iter()
            .filter(|(_, state)| matches!(state, State::Failed(_)))
            .count();
        (mark, failed, log.contains("the licence server is down"))
    };
    assert_eq!(chosen(&[]), (2, 1, false));
    assert_eq!(chosen(&["INIT_FAILS=9"]), (1, 2, true));
    let error = add(&bare(), c_variant(&["CPU=sve"]))
        .unwrap_err()
        .to_string();
    assert!(error.contains("it is built for a CPU with sve"), "{error}");
}
