//! Every broken DLL is survived, and its message names the cause with advice for Windows.

use std::fs;
use std::path::Path;

use opdock_dynlib::{Error, LoadFlags, Trial, Warning, check};
use opdock_fixtures::broken::images;

use crate::harness::{Shop, as_an_application, assert_says, call, open};

/// Checks that the files alone, a trial and a load all refuse the plugin for this cause.
#[track_caller]
fn refused(shop: &Shop, code: &str, words: &[&str]) -> Error {
    let path = shop.path(&shop.plugin);
    // SAFETY: these DLLs have no start-up code.
    let tried = unsafe { Trial::this_program().load(&path, LoadFlags::empty()) };
    let errors = [check(&path).err(), tried.err(), open(&path).err()];
    let [.., loaded] = errors.map(|error| {
        let error = error.expect("it is refused");
        assert_eq!(error.cause().code(), code, "{error}");
        assert_says(&error, &[&[&*shop.plugin], words].concat());
        error
    });
    loaded
}

/// Marks a DLL as built for another processor.
fn set_machine(shop: &Shop, name: &str, machine: u16) {
    shop.edit(name, |bytes| {
        let header = usize::from(bytes[0x3c]);
        bytes[header + 4..][..2].copy_from_slice(&machine.to_le_bytes());
    });
}

/// A DLL of System32 that nothing here has loaded, and that is not a part of every Windows.
const IN_SYSTEM32: &str = "wmi.dll";

#[test]
fn an_absent_file() {
    refused(&Shop::new(), "not_found", &[]);
}

#[test]
fn an_empty_file() {
    let shop = Shop::new();
    shop.write(&shop.plugin, "");
    refused(&shop, "not_a_library", &["empty"]);
}

#[test]
fn a_text_file() {
    let shop = Shop::new();
    shop.write(&shop.plugin, "404: Not Found\n");
    refused(&shop, "not_a_library", &["text"]);
}

#[test]
fn a_library_for_linux() {
    let shop = Shop::new();
    shop.write(&shop.plugin, images::elf_i386());
    refused(&shop, "wrong_platform", &["Linux", "Windows"]);
}

#[test]
fn an_import_library() {
    let shop = Shop::new();
    shop.exports(&shop.helper, &shop.helper, "helper");
    fs::rename(shop.path("import.a"), shop.path(&shop.plugin)).unwrap();
    refused(&shop, "not_a_library", &["for the linker"]);
}

#[test]
fn a_program() {
    let shop = Shop::new();
    shop.compile(&shop.plugin, "function.c -DNAME=main");
    refused(&shop, "not_a_library", &["program"]);
}

#[test]
fn a_truncated_dll() {
    let shop = Shop::new();
    shop.defines(&shop.plugin, "run", "");
    shop.halve(&shop.plugin);
    refused(&shop, "truncated", &[]);
}

#[test]
fn a_truncated_dependency() {
    let shop = Shop::new();
    shop.with_helper();
    shop.halve(&shop.helper);
    refused(&shop, "truncated", &[&shop.helper]);
}

#[test]
fn a_dependency_that_is_a_web_page() {
    let shop = Shop::new();
    shop.with_helper();
    shop.write(&shop.helper, "<!doctype html><title>502</title>");
    refused(&shop, "not_a_library", &[&shop.helper, "HTML"]);
}

#[test]
fn a_32_bit_dll() {
    let shop = Shop::new();
    shop.defines(
        &shop.plugin,
        "run",
        "-m32 -nostdlib -fuse-ld=lld -Wl,-e,_run",
    );
    refused(&shop, "wrong_platform", &["32-bit"]);
}

#[test]
fn a_dependency_for_arm() {
    let shop = Shop::new();
    shop.with_helper();
    set_machine(&shop, &shop.helper, 0xAA64);
    refused(&shop, "missing_dependency", &[&shop.helper, "aarch64"]);
}

#[test]
fn a_missing_dependency() {
    let shop = Shop::new();
    shop.with_helper();
    shop.remove(&shop.helper);
    refused(&shop, "missing_dependency", &[&shop.helper]);
}

#[test]
fn a_dependency_that_is_missing_two_levels_down() {
    let shop = Shop::new();
    shop.with_inner();
    shop.remove(&shop.inner);
    let error = refused(&shop, "missing_dependency", &[&shop.helper, &shop.inner]);
    assert_eq!(error.chain(), [shop.path(&shop.helper)]);
}

#[test]
fn a_dependency_that_is_only_in_the_working_directory() {
    as_an_application(|shop| {
        let plugin = shop.path(&format!("plugins/{}", shop.plugin));
        fs::rename(shop.with_helper(), &plugin).unwrap();
        let error = open(&plugin).unwrap_err();
        assert_eq!(error.cause().code(), "missing_dependency");
        assert_says(&error, &[&shop.helper]);
    });
}

#[test]
fn a_missing_visual_cxx_runtime() {
    // Wine has its own copies of the DLLs that are most often missing.
    let shop = Shop::new();
    shop.imports("MSVCP140_CODECVT_IDS.dll", "helper");
    let words = ["MSVCP140_CODECVT_IDS.dll", "Visual C++ Redistributable"];
    refused(&shop, "missing_dependency", &words);
}

#[test]
fn a_debug_build_without_visual_studio() {
    let shop = Shop::new();
    shop.imports("VCRUNTIME140D.dll", "helper");
    refused(&shop, "missing_dependency", &["VCRUNTIME140D.dll", "debug"]);
}

#[test]
fn an_api_set_that_does_not_exist() {
    let (shop, set) = (Shop::new(), "api-ms-win-core-future-l9-1-0.dll");
    shop.imports(set, "helper");
    refused(&shop, "missing_dependency", &[set]);
}

#[test]
fn a_missing_export() {
    let shop = Shop::new();
    shop.with_helper();
    shop.defines(&shop.helper, "other", "");
    refused(&shop, "undefined_symbol", &["helper", &shop.helper]);
}

#[test]
fn a_missing_ordinal() {
    let shop = Shop::new();
    shop.exports(&shop.helper, &shop.helper, "helper @41 NONAME");
    shop.calls_helper("import.a");
    shop.exports(&shop.helper, &shop.helper, "helper @2 NONAME");
    refused(&shop, "undefined_symbol", &["#41", &shop.helper]);
}

#[test]
fn a_forwarder_to_a_missing_export() {
    let shop = Shop::new();
    shop.with_forwarder("renamed");
    refused(&shop, "undefined_symbol", &["renamed", &shop.inner]);
}

#[test]
fn a_forwarder_to_a_missing_dll() {
    let shop = Shop::new();
    shop.with_forwarder("inner");
    shop.remove(&shop.inner);
    refused(&shop, "missing_dependency", &[&shop.helper, &shop.inner]);
}

#[test]
fn a_missing_delay_loaded_dll_is_a_warning() {
    let shop = Shop::new();
    let path = shop.with_delayed_helper();
    shop.remove(&shop.helper);
    let library = open(&path).unwrap();
    assert_eq!(check(&path).unwrap(), library.warnings());
    let [warning @ Warning::MissingLater { name, .. }] = library.warnings() else {
        panic!("{:?}", library.warnings())
    };
    assert_eq!(*name, shop.helper);
    assert_says(warning, &[&shop.plugin, &shop.helper]);
}

#[test]
fn a_copy_in_system32_that_hides_the_applications() {
    as_an_application(|shop| {
        let own = shop.defines(&format!("bin/{IN_SYSTEM32}"), "helper", "");
        shop.imports(IN_SYSTEM32, "helper");
        let own = own.display().to_string().replace('/', "\\");
        refused(shop, "undefined_symbol", &["system32", &own]);
    });
}

#[test]
fn a_copy_in_system32_that_hides_the_applications_and_loads_is_a_warning() {
    as_an_application(|shop| {
        shop.defines(&format!("bin/{IN_SYSTEM32}"), "helper", "");
        let library = open(IN_SYSTEM32).unwrap();
        let [warning @ Warning::HiddenCopy { ignored, .. }] = library.warnings() else {
            panic!("{library:?}")
        };
        assert!(ignored.ends_with(Path::new("bin").join(IN_SYSTEM32)));
        assert_says(warning, &["system32"]);
    });
}

#[test]
fn a_loaded_dll_that_hides_another_of_its_name_is_a_warning() {
    let shop = Shop::new();
    open(shop.defines(&format!("first/{}", shop.helper), "helper", "-DVALUE=5")).unwrap();
    let library = open(shop.with_helper()).unwrap();
    assert_eq!(call(&library, "run"), 5);
    let [warning @ Warning::SonameTaken { .. }] = library.warnings() else {
        panic!("{library:?}")
    };
    assert_says(warning, &[&shop.helper, "first"]);
}

#[test]
fn error_126_from_another_crates_load_is_explained() {
    let shop = Shop::new();
    let path = shop.with_inner();
    let explained = || {
        // SAFETY: the load fails.
        let error = unsafe { libloading::Library::new(&path) }.unwrap_err();
        opdock_dynlib::explain(&path, error)
    };
    // A plain `LoadLibrary` does not look beside the plugin.
    let helper = shop.path(&shop.helper).display().to_string();
    assert_says(&explained(), &[&helper, "126"]);
    shop.remove(&shop.helper);
    assert_eq!(explained().cause().code(), "missing_dependency");
}
