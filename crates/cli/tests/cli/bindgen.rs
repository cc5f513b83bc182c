//! `opdock bindgen`. What the module does is tested in `fixtures/rust/wrappers`.

use std::fs;

use opdock_bindgen::Bindings;
use opdock_fixtures::{Folder, c_sample};

use crate::driver::{Run, opdock};

#[test]
fn the_module_is_the_one_that_a_build_script_gets() {
    let expected = Bindings::from_library(c_sample()).unwrap();
    assert_eq!(
        opdock().arg("bindgen").arg(c_sample()).succeeds().stdout,
        expected.source()
    );
    assert_eq!(
        opdock()
            .args(["bindgen", "--json"])
            .arg(c_sample())
            .succeeds()
            .json()["source"],
        expected.source()
    );

    let folder = Folder::new();
    let file = folder.path().join("sample.rs");
    assert_eq!(
        opdock()
            .arg("bindgen")
            .arg(c_sample())
            .arg("--out")
            .arg(&file)
            .succeeds()
            .stdout,
        ""
    );
    assert_eq!(fs::read_to_string(file).unwrap(), expected.source());
}

#[test]
fn a_failure_leaves_every_file_as_it_was() {
    let folder = Folder::new();
    let (plugin, old) = (
        folder.copy(c_sample(), "sample.so"),
        folder.write("old.rs", "old"),
    );
    let stderr = opdock()
        .arg("bindgen")
        .arg(folder.write("text.so", "text"))
        .arg("--out")
        .arg(&old)
        .fails()
        .stderr;
    assert!(stderr.contains("text.so"), "{stderr}");
    assert_eq!(fs::read_to_string(old).unwrap(), "old");

    opdock()
        .arg("bindgen")
        .arg(&plugin)
        .arg("--out")
        .arg(&plugin)
        .fails();
    assert_eq!(fs::read(plugin).unwrap(), fs::read(c_sample()).unwrap());
}
