//! How the shared options find plugins, and what a plugin cannot disturb.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use opdock_fixtures::broken::Workshop;
use opdock_fixtures::{Cc, Folder, c_sample, source};

use crate::driver::{Run, opdock};

fn with_plugins(arguments: &str, paths: &[&Path]) -> Command {
    let mut command = opdock();
    command.args(arguments.split(' '));
    for path in paths {
        command.arg("--plugin").arg(path);
    }
    command
}

/// The C sample under another version, so that its ops conflict with the original's.
fn rival(folder: &Folder) -> PathBuf {
    let text = fs::read_to_string(source("c/sample.c")).unwrap();
    let file = folder.path().join("rival.c");
    fs::write(&file, text.replace("1.0.0", "2.0.0")).unwrap();
    Cc::new(file).library("rival")
}

#[test]
fn what_a_plugin_prints_goes_to_stderr_and_leaves_the_json_whole() {
    let folder = Folder::new();
    let plugin = Workshop::new(folder.path()).plugin_that_will("print_a_banner");
    for arguments in ["call cdemo::clamp -i x=[2] --json", "doctor --json"] {
        let printed = with_plugins(arguments, &[&plugin]).succeeds();
        assert!(printed.json().is_object());
        assert!(printed.stderr.contains("kernels by example.org"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_plugin_that_closes_or_reuses_descriptors_does_not_lose_the_result() {
    for behaviour in ["close_descriptors", "reuse_descriptors"] {
        let folder = Folder::new();
        let plugin = Workshop::new(folder.path()).plugin_that_will(behaviour);
        let printed = with_plugins("call cdemo::clamp -i x=[2]", &[&plugin]).succeeds();
        assert_eq!(printed.stdout, "y: f32[1]\n[1.]\n");
    }
}

#[test]
fn a_named_file_that_is_shadowed_is_a_warning_until_it_overrides() {
    let folder = Folder::new();
    let (first, copy) = (c_sample(), folder.path().join("copy.so"));
    fs::copy(&first, &copy).unwrap();
    let printed = with_plugins("ops clamp", &[&first, &copy]).succeeds();
    assert!(
        printed.stderr.contains("copy.so is not used"),
        "{}",
        printed.stderr
    );
    assert!(printed.stderr.contains("--override") && !printed.stdout.contains("copy.so"));
    let printed = with_plugins("ops clamp --override", &[&first, &copy]).succeeds();
    assert!(printed.stdout.contains("copy.so"), "{}", printed.stdout);
    assert_eq!(with_plugins("ops", &[&first, &first]).succeeds().stderr, "");
}

#[test]
fn the_help_for_a_conflict_can_be_followed_and_the_option_still_outranks_the_variable() {
    let folder = Folder::new();
    let (first, rival) = (c_sample(), rival(&folder));
    let refused = with_plugins("ops clamp", &[&first, &rival]).fails();
    assert!(refused.stderr.contains("--override"), "{}", refused.stderr);
    let printed = with_plugins("--override ops clamp", &[&first, &rival]).succeeds();
    assert!(printed.stdout.contains("rival"), "{}", printed.stdout);
    let mut command = with_plugins("ops clamp --override", &[&rival]);
    let printed = command.env("OPDOCK_PLUGIN_PATH", first).succeeds();
    assert!(printed.stdout.contains("rival"), "{}", printed.stdout);
}

#[test]
fn a_folder_without_libraries_is_a_warning() {
    let folder = Folder::new();
    let shop = Workshop::new(folder.path());
    fs::copy(c_sample(), shop.path("release/libsample.so")).unwrap();
    let printed = with_plugins("ops", &[folder.path()]).succeeds();
    assert!(
        printed.stderr.contains("subfolders are not searched"),
        "{}",
        printed.stderr
    );
}

#[test]
fn a_plugins_dependency_beside_it_is_no_warning_but_a_lone_library_is() {
    let folder = Folder::new();
    let shop = Workshop::new(folder.path());
    shop.library("libhelper.so", "");
    let printed = with_plugins("ops", &[folder.path()]).succeeds();
    assert!(printed.stderr.contains("not an opdock plugin"));
    shop.plugin("libhelper.so");
    let printed = with_plugins("call cdemo::clamp -i x=[2]", &[folder.path()]).succeeds();
    assert_eq!(printed.stderr, "");
}
