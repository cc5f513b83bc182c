//! `opdock new`, and the commands that it prints.
#![cfg(unix)]

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use opdock_fixtures::Folder;

use crate::driver::{Run, opdock};

fn new(folder: &Folder, args: &[&str]) -> Command {
    let mut command = opdock();
    command.current_dir(folder.path()).arg("new").args(args);
    command
}

/// Runs the printed commands in a shell, and returns what they print.
fn follow(instructions: &str, folder: &Folder) -> String {
    let commands: Vec<_> = instructions
        .lines()
        .filter_map(|line| line.strip_prefix("  "))
        .collect();
    assert_eq!(commands.len(), 4, "{instructions}");
    let programs = [env!("CARGO_BIN_EXE_opdock"), env!("CARGO")]
        .map(|program| Path::new(program).parent().unwrap().to_owned());
    let path = env::join_paths(
        programs
            .into_iter()
            .chain(env::split_paths(&env::var_os("PATH").unwrap())),
    )
    .unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &commands.join("\n")])
        .current_dir(folder.path())
        .env("PATH", path);
    // Building this test downloaded all that the SDK needs.
    shell
        .env("CARGO_NET_OFFLINE", "true")
        .env_remove("OPDOCK_DEVICE")
        .env_remove("OPDOCK_PLUGIN_PATH");
    let output = shell.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success() && !stderr.contains("warning"),
        "{instructions}\n{stdout}\n{stderr}"
    );
    stdout
}

#[test]
fn the_rust_project_builds_passes_its_test_and_is_called() {
    let folder = Folder::new();
    let printed = follow(
        &new(&folder, &["my-ops", "--lang", "rust"])
            .succeeds()
            .stdout,
        &folder,
    );
    assert!(printed.contains("test result: ok. 1 passed"), "{printed}");
    assert!(printed.ends_with("y: f32[3]\n[10. 20. 30.]\n"), "{printed}");
    assert!(
        !fs::read_to_string(folder.path().join("my-ops/src/lib.rs"))
            .unwrap()
            .contains("unsafe")
    );
}

#[test]
fn the_c_and_cpp_projects_build_pass_their_tests_and_are_called() {
    let names = ["my-ops", "it's a folder/linux"];
    for (name, language) in names.iter().flat_map(|&name| [(name, "c"), (name, "cpp")]) {
        let folder = Folder::new();
        let printed = follow(
            &new(&folder, &[name, "--lang", language]).succeeds().stdout,
            &folder,
        );
        assert_eq!(printed, "test result: ok\ny: f32[3]\n[10. 20. 30.]\n");
    }
}

#[test]
fn the_sdk_comes_from_a_path_or_a_git_url() {
    let folder = Folder::new();
    let manifest =
        |name: &str| fs::read_to_string(folder.path().join(name).join("Cargo.toml")).unwrap();
    new(&folder, &["a", "--git", "https://example.com/\"odd\".git"]).succeeds();
    assert!(
        manifest("a").contains(r#"opdock-plugin = { git = "https://example.com/\"odd\".git" }"#)
    );

    let source = fs::canonicalize(opdock_fixtures::source("..")).unwrap();
    let json = new(&folder, &["b", "--json", "--path"])
        .arg(&source)
        .succeeds()
        .json();
    assert_eq!(json["files"][0], "Cargo.toml");
    assert!(manifest("b").contains(&format!("path = \"{}/crates/plugin\"", source.display())));

    let stderr = new(&folder, &["c", "--path", "a"]).fails().stderr;
    assert!(
        stderr.contains("opdock-plugin is not at a/crates/plugin"),
        "{stderr}"
    );
    assert!(!folder.path().join("c").exists());
}

#[test]
fn a_gpu_project_takes_both_crates_from_one_place() {
    let folder = Folder::new();
    let source = fs::canonicalize(opdock_fixtures::source("..")).unwrap();
    let (url, sdk) = ("https://example.com/o.git", source.join("crates/plugin"));
    let by_path = format!("path = {:?}", source.join("crates/plugins/launch"));
    for (name, flag, value, entry) in [
        ("a", "--git", Path::new(url), &format!("git = {url:?}")),
        ("b", "--path", &source, &by_path),
        ("c", "--path", &sdk, &by_path),
    ] {
        new(&folder, &[name, "--device", "hip", flag])
            .arg(value)
            .succeeds();
        let manifest = fs::read_to_string(folder.path().join(name).join("Cargo.toml")).unwrap();
        let lines = format!("opdock-launch = {{ {entry} }}\nopdock-plugin = {{");
        assert!(manifest.contains(&lines), "{manifest}");
    }
}

#[test]
fn a_device_or_a_language_with_no_gpu_project_creates_nothing() {
    let folder = Folder::new();
    for (args, message) in [
        ("a --device npu", "may be cuda, hip or opencl"),
        ("a --device hip --lang cpp", "use --lang rust"),
        ("a --device cuda --lang c", "use --lang rust"),
        ("opdock-launch --device cuda", "opdock's own crates"),
    ] {
        let stderr = new(&folder, &[]).args(args.split(' ')).exits(2).stderr;
        assert!(stderr.contains(message), "{stderr}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_bad_name_creates_nothing_and_a_full_folder_is_left_alone() {
    let folder = Folder::new();
    for name in [
        "Demo",
        "1st",
        "a b",
        "a\nop: x",
        "..",
        "mut",
        "opdock-plugin",
        &"a".repeat(200),
    ] {
        let stderr = new(&folder, &[name]).exits(2).stderr;
        assert!(
            stderr.starts_with("error: a plugin cannot be named"),
            "{stderr}"
        );
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    fs::create_dir(folder.path().join("demo")).unwrap();
    let mine = folder.write("demo/plugin.c", "mine");
    let stderr = new(&folder, &["demo", "--lang", "c"]).fails().stderr;
    assert!(stderr.contains("it exists, and is not empty"), "{stderr}");
    assert_eq!(fs::read_to_string(mine).unwrap(), "mine");
}
