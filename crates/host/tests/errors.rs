//! What a plugin that cannot be used says.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "loads the fixtures")]

use std::fs;
use std::io::Write;
use std::path::Path;

use opdock_fixtures::{Folder, c_variant};
use opdock_host::{Build, Cause, Error, Plugin, Settings};

fn read(path: impl AsRef<Path>) -> Result<Build, Error> {
    // SAFETY: the tests read only their own fixtures.
    unsafe { Build::read(path, Settings::new()) }
}

fn load(path: impl AsRef<Path>) -> Result<Plugin, Error> {
    let plugin = Plugin::new(read(path)?);
    plugin.load().map(|()| plugin)
}

#[track_caller]
fn assert_stale(path: &Path) {
    let error = load(path).unwrap_err();
    assert!(matches!(error.cause(), Cause::Stale(_)), "{error}");
    assert!(error.help().unwrap().starts_with("restart this program"));
}

#[test]
fn a_file_that_is_rebuilt_after_its_load_is_refused_and_the_old_plugin_stays() {
    let folder = Folder::new();
    let path = folder.copy(c_variant(&["MARK=1"]), "a.so");
    let old = load(&path).unwrap();
    load(&path).unwrap();

    // A linker removes its output before it writes it.
    fs::remove_file(&path).unwrap();
    folder.copy(c_variant(&["MARK=2"]), "a.so");
    assert_stale(&path);
    old.load().unwrap();
    load(folder.copy(&path, "b.so")).unwrap();
}

#[test]
fn a_loaded_file_that_is_written_to_is_refused_by_every_name() {
    let folder = Folder::new();
    let (path, link) = (
        folder.copy(c_variant(&[]), "a.so"),
        folder.path().join("b.so"),
    );
    fs::hard_link(&path, &link).unwrap();
    load(&path).unwrap();
    let mut file = fs::File::options().append(true).open(&path).unwrap();
    file.write_all(b"more").unwrap();
    assert_stale(&path);
    assert_stale(&link);
}

#[test]
fn a_file_that_is_rebuilt_before_its_load_is_no_fault() {
    let folder = Folder::new();
    let path = folder.copy(c_variant(&["INIT_FAILS=9"]), "a.so");
    let discovered = Plugin::new(read(&path).unwrap());
    fs::rename(folder.copy(c_variant(&[]), "next"), &path).unwrap();
    discovered.load().unwrap();
    load(&path).unwrap();
}

#[test]
fn the_remedy_for_each_failed_build_is_in_the_help() {
    let folder = Folder::new();
    let (first, second) = (
        folder.copy(c_variant(&["NO_ENTRY"]), "a.so"),
        folder.copy(c_variant(&["CPU=no-such-feature"]), "b.so"),
    );
    let plugin = Plugin::new(read(&first).unwrap());
    plugin.offer(read(&second).unwrap());
    let text = plugin.load().unwrap_err().to_string();
    let (causes, help) = text.split_once("\nhelp: ").expect(&text);
    assert!(
        causes.contains("does not export") && causes.contains("does not know"),
        "{text}"
    );
    assert!(help.contains("a.so, the name in OPDOCK_ENTRY"), "{text}");
    assert!(
        help.contains("b.so, correct the manifest's `cpu` line"),
        "{text}"
    );
}

#[test]
fn a_loaded_file_that_is_touched_or_installed_again_is_no_fault() {
    let (folder, build) = (Folder::new(), c_variant(&["MARK=1"]));
    let path = folder.copy(&build, "a.so");
    load(&path).unwrap();
    let file = fs::File::open(&path).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    load(&path).unwrap();
    fs::rename(folder.copy(&build, "next"), &path).unwrap();
    load(&path).unwrap();
}
