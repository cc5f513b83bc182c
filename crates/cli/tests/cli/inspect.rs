//! `opdock inspect`.

use opdock_fixtures::broken::{Fault, Workshop, images};

use crate::driver::{Run, opdock};

#[test]
fn a_plugin_is_described_without_being_run() {
    let dir = tempfile::tempdir().unwrap();
    let path = Fault::named("constructor_abort").build(dir.path());
    let text = opdock().arg("inspect").arg(&path).succeeds().stdout;
    for words in [
        "ELF)",
        "libc.so.6 => /",
        "--symbols lists them all",
        "opdock plugin: sample-c",
        "cdemo::clamp(",
    ] {
        assert!(text.contains(words), "{text}");
    }
    assert!(
        opdock()
            .args(["inspect", "--symbols"])
            .arg(&path)
            .succeeds()
            .stdout
            .contains("  abort@GLIBC_2.")
    );
}

#[test]
fn a_missing_dependency_is_listed_and_is_no_failure() {
    let dir = tempfile::tempdir().unwrap();
    let path = Fault::named("missing_dependency_of_dependency").build(dir.path());
    let text = opdock().arg("inspect").arg(path).succeeds().stdout;
    assert!(
        text.contains("  libinner.so.1 => not found (through libhelper.so.1)\n"),
        "{text}"
    );
}

#[test]
fn the_manifests_of_macos_and_windows_plugins_are_read() {
    let dir = tempfile::tempdir().unwrap();
    let manifest = opdock::dynlib::read_section(opdock_fixtures::c_sample(), ".opdock", 1 << 16)
        .unwrap()
        .unwrap();
    for (bytes, format) in [
        (images::mach_o(&manifest), "Mach-O"),
        (images::pe(&manifest), "PE"),
    ] {
        let path = Workshop::new(dir.path()).write("library", bytes);
        let json = opdock()
            .args(["inspect", "--json"])
            .arg(path)
            .succeeds()
            .json();
        assert_eq!(
            (json["format"].as_str(), json["plugin"]["name"].as_str()),
            (Some(format), Some("sample-c"))
        );
    }
}

#[test]
fn control_characters_from_the_file_are_escaped() {
    let dir = tempfile::tempdir().unwrap();
    let shop = Workshop::new(dir.path());
    let library = shop.link("a.so", "ballast.c -Wl,-soname,lib\u{1b}[2J\u{9b}.so");
    assert!(
        opdock()
            .arg("inspect")
            .arg(&library)
            .succeeds()
            .stdout
            .contains(r"soname: lib\u{1b}[2J\u{9b}.so")
    );
    assert_eq!(
        opdock()
            .args(["inspect", "--json"])
            .arg(&library)
            .succeeds()
            .json()["soname"],
        "lib\u{1b}[2J\u{9b}.so"
    );
    let bad_manifest = shop.write("b.dll", images::pe(b"\x1b[2J"));
    assert!(
        opdock()
            .arg("inspect")
            .arg(bad_manifest)
            .succeeds()
            .stdout
            .contains("no usable opdock manifest")
    );
}

#[test]
fn a_file_that_is_no_library_fails_with_what_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let printed = opdock()
        .arg("inspect")
        .arg(Fault::named("lfs_pointer").build(dir.path()))
        .fails();
    assert!(printed.stdout.is_empty() && printed.stderr.contains("Git LFS pointer"));
}
