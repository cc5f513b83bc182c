//! `opdock check`.

use opdock_fixtures::broken::{Fault, Workshop};
use opdock_fixtures::{c_sample, c_variant};

use crate::driver::{Run, opdock};

#[test]
fn a_healthy_plugin_passes_with_and_without_a_trial() {
    for flags in [&[][..], &["--no-trial"]] {
        let printed = opdock().arg("check").arg(c_sample()).args(flags).succeeds();
        assert!(
            printed.stdout.contains("loads, and its plugin sample-c"),
            "{}",
            printed.stdout
        );
    }
}

#[test]
fn a_library_that_is_no_plugin_passes_and_its_output_stays_in_the_child() {
    let dir = tempfile::tempdir().unwrap();
    Workshop::new(dir.path()).link("plain.so", "constructor.c -DBEHAVIOUR=flood");
    let printed = opdock()
        .current_dir(&dir)
        .args(["check", "plain.so"])
        .succeeds();
    assert_eq!(
        printed.stdout,
        "ok: plain.so loads, but it is not an opdock plugin: it has no manifest\n"
    );
}

#[test]
fn each_kind_of_fault_exits_with_1_and_names_its_cause() {
    let cases = [
        ("absent", "not_found", "no such file"),
        ("named_pipe", "not_a_library", "named pipe"),
        ("truncated", "truncated", "is truncated"),
        ("windows_pe", "wrong_platform", "Windows"),
        (
            "missing_dependency_of_dependency",
            "missing_dependency",
            "libinner.so.1",
        ),
        (
            "truncated_dependency",
            "truncated",
            "libhelper.so.1 is truncated",
        ),
        ("undefined_symbol", "undefined_symbol", "fused_matmul"),
        ("constructor_exit", "exited", "status 0"),
        ("constructor_prints_escapes", "crashed", r"\u{1b}[2J"),
        ("constructor_throw", "crashed", "is registered twice"),
    ];
    for (fault, code, words) in cases {
        let dir = tempfile::tempdir().unwrap();
        let printed = opdock()
            .args(["check", "--json"])
            .arg(Fault::named(fault).build(dir.path()))
            .fails();
        assert_eq!(printed.json()["error"]["code"], code);
        assert!(
            printed.stderr.contains(words) && printed.stderr.contains("\nhelp: "),
            "{}",
            printed.stderr
        );
    }
}

#[test]
fn a_plugins_init_and_manifest_are_checked_too() {
    let cases = [
        ("INIT_CRASHES", "crashed", "plugin's init"),
        ("INIT_EXITS", "exited", "plugin's init"),
        ("NO_ENTRY", "no_entry", "does not export"),
        ("NULL_RUN", "invalid_tables", "tables"),
        ("OTHER_MANIFEST", "manifest_changed", "manifest"),
        ("INIT_FAILS=1", "init_failed", "init"),
        ("ABI=9.0", "wrong_abi", "9.0"),
        ("ABI=x", "invalid_manifest", "not an ABI version"),
        ("CPU=avx1024", "unknown_cpu_feature", "avx1024"),
    ];
    for (variant, code, words) in cases {
        let printed = opdock()
            .args(["check", "--json"])
            .arg(c_variant(&[variant]))
            .fails();
        assert_eq!(printed.json()["error"]["code"], code, "{variant}");
        assert!(printed.stderr.contains(words), "{}", printed.stderr);
    }
}

#[test]
fn a_destructor_that_crashes_fails_a_plugin_and_any_other_library() {
    let dir = tempfile::tempdir().unwrap();
    let shop = Workshop::new(dir.path());
    let recipe = "constructor.c -DBEHAVIOUR=follow_null -DAT_EXIT";
    for path in [shop.plugin(recipe), shop.link("plain.so", recipe)] {
        let printed = opdock().arg("check").arg(path).fails();
        let words = "SIGSEGV (segmentation fault) in its destructors";
        assert!(printed.stderr.contains(words), "{}", printed.stderr);
    }
}

#[test]
fn the_timeout_is_in_seconds_and_above_zero() {
    let hangs = c_variant(&["INIT_HANGS"]);
    assert!(
        opdock()
            .args(["check", "--timeout", "0.3"])
            .arg(&hangs)
            .fails()
            .stderr
            .contains("timed out after 300ms")
    );
    for bad in ["0", "-1", "NaN", "inf", "2s"] {
        opdock()
            .arg("check")
            .arg(format!("--timeout={bad}"))
            .arg(&hangs)
            .exits(2);
    }
}

#[test]
fn a_lost_tail_fails_a_plugin_and_is_a_warning_for_any_other_library() {
    let dir = tempfile::tempdir().unwrap();
    let shop = Workshop::new(dir.path());
    let (plugin, plain) = (shop.plugin(""), shop.link("plain.so", "ballast.c"));
    for name in ["plugin.so", "plain.so"] {
        shop.edit(name, |bytes| bytes.truncate(bytes.len() - 100));
    }
    assert!(
        opdock()
            .arg("check")
            .arg(plugin)
            .fails()
            .stderr
            .contains("is truncated")
    );
    let printed = opdock().args(["check", "--json"]).arg(plain).succeeds();
    assert_eq!(printed.json()["warnings"][0]["code"], "truncated_tail");
}

#[test]
fn a_manifest_key_that_would_be_ignored_is_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let shop = Workshop::new(dir.path());
    let plugin = shop.plugin("");
    let check = || opdock().args(["check", "--json"]).arg(&plugin).succeeds();
    assert_eq!(check().json()["warnings"], serde_json::json!([]));

    shop.edit("plugin.so", |bytes| {
        let at = bytes.windows(4).position(|it| it == b"doc[").unwrap();
        bytes[at] = b'D';
    });
    assert_eq!(
        check().json()["warnings"][0]["code"],
        "unknown_manifest_key"
    );
    let stderr = opdock().arg("check").arg(&plugin).succeeds().stderr;
    assert!(
        stderr.contains("warning: the manifest's `Doc[cdemo::clamp]` line is ignored"),
        "{stderr}"
    );
}

#[test]
fn a_folder_is_checked_as_its_program_would_load_it() {
    let dir = tempfile::tempdir().unwrap();
    let shop = Workshop::new(dir.path());
    shop.compile("app/bin/host", "function.c -DNAME=main -rdynamic");
    shop.library("app/lib/libhelper.so.1", "function.c -DNAME=helper");
    shop.link(
        "app/plugins/user.so",
        "../c/sample.c function.c -DNAME=run -DCALLS=helper app/lib/libhelper.so.1",
    );
    shop.link(
        "app/plugins/callback.so",
        "function.c -DNAME=run -DCALLS=main",
    );
    let check = |path: &str| {
        let mut command = opdock();
        command.current_dir(&dir).args(["check", path]);
        command
    };
    let printed = check("app").succeeds().stdout;
    for line in [
        "ok: lib/libhelper.so.1 (needed by plugins/user.so)",
        "ok: plugins/user.so (loads)",
        "from the system: libc.so.6",
        "oldest glibc: 2.",
    ] {
        assert!(printed.contains(line), "{printed}");
    }

    check("app/plugins/user.so").fails();
    check("app/plugins/user.so")
        .args(["--library-dir", "app/lib"])
        .succeeds();

    shop.link(
        "app/plugins/crashes.so",
        "constructor.c -DBEHAVIOUR=follow_null",
    );
    shop.link(
        "app/plugins/callback.so",
        "function.c -DNAME=run -DCALLS=absent",
    );
    let printed = check("app").fails().stderr;
    for words in [
        "SIGSEGV",
        "undefined symbol absent",
        "2 of the 5 programs and libraries",
    ] {
        assert!(printed.contains(words), "{printed}");
    }
    check("app").arg("--no-trial").succeeds();

    // A dependency of the program is tried too, although the program is not run.
    shop.library("solo/libstart.so", "constructor.c -DBEHAVIOUR=follow_null");
    shop.compile(
        "solo/host",
        "function.c -DNAME=main solo/libstart.so -Wl,-rpath,$ORIGIN",
    );
    assert!(check("solo").fails().stderr.contains("SIGSEGV"));
}

#[test]
fn a_plugin_without_section_headers_is_told_from_another_library() {
    let dir = tempfile::tempdir().unwrap();
    let shop = Workshop::new(dir.path());
    let (plugin, plain) = (shop.plugin(""), shop.link("plain.so", "ballast.c"));
    for name in ["plugin.so", "plain.so"] {
        shop.edit(name, |bytes| {
            bytes[40..48].fill(0);
            bytes[60..64].fill(0);
        });
    }
    opdock().arg("check").arg(plain).succeeds();
    let report = opdock()
        .args(["check", "--json"])
        .arg(plugin)
        .fails()
        .json();
    assert_eq!(report["error"]["code"], "sections_stripped");
}

#[test]
fn a_library_beside_the_program_is_found_unless_anyone_could_have_put_it_there() {
    let dir = tempfile::tempdir().unwrap();
    let shop = Workshop::new(dir.path());
    let run = |program: &str, arguments: &[&std::ffi::OsStr]| {
        opdock_fixtures::printed_by(std::process::Command::new(program).args(arguments))
    };
    let program = shop.path("app/opdock");
    run(
        "cp",
        &[env!("CARGO_BIN_EXE_opdock").as_ref(), program.as_ref()],
    );
    shop.library("app/lib/libhelper.so.1", "function.c -DNAME=helper");
    let user = shop.link(
        "user.so",
        "function.c -DNAME=run -DCALLS=helper app/lib/libhelper.so.1",
    );
    let mut check = std::process::Command::new(&program);
    check.env_clear().arg("check").arg(user).succeeds();
    run("chmod", &["1777".as_ref(), shop.path("app").as_ref()]);
    check.fails();
}
