//! A process that looks like Python, which may later import a library that opdock has loaded.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "loads trusted fixtures")]

use opdock_dynlib::{Library as Loaded, LoadFlags, LoadOptions};
use opdock_fixtures::torch::double;
use opdock_fixtures::{Cc, Folder};
use opdock_torch::{Library, Options};

#[test]
fn the_file_itself_stays_unloaded_and_its_run_path_still_serves() {
    let folder = Folder::new();
    let python =
        Cc::new(folder.write("python.c", "void Py_IsInitialized(void) {}")).library("python");
    let built = Cc::new("torch/bare.cpp")
        .cxx()
        .args(["-Wl,--no-as-needed", "-Wl,-rpath,$ORIGIN/../libs"]);
    let built = built
        .args(["libtorch_cpu.so", "libcodec.so"].map(double))
        .library("bare");
    folder.copy(double("libcodec.so"), "libs/libcodec.so");
    let path = folder.copy(built, "package/libops.so");
    // SAFETY: these are our fixtures.
    let ops = unsafe {
        Loaded::open_with(python, &LoadOptions::new().flags(LoadFlags::GLOBAL)).unwrap();
        Library::read(&path).unwrap().load(&Options::new()).unwrap()
    };
    assert!(Loaded::already_loaded(path).is_none());
    let registry = opdock_registry::Registry::new();
    registry.register(ops.batch).unwrap();
    let error = registry.call("bare::fail").unwrap().run().unwrap_err();
    assert!(error.to_string().contains("the op's own words"), "{error}");
}
