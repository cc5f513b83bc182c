//! Healthy DLLs pass the checks and a trial, load without a warning, and work.

use std::fs;
use std::path::Path;

use opdock_dynlib::{Finder, Library, LoadOptions, Trial, check};

use crate::harness::{Shop, as_an_application, assert_says, call, open, open_after, open_with};

#[track_caller]
fn loads(path: impl AsRef<Path>) -> Library {
    assert_eq!(check(&path).unwrap(), []);
    let library = open_after(Trial::this_program(), path).unwrap();
    assert_eq!(library.warnings(), []);
    library
}

#[test]
fn a_plugin_finds_the_dlls_beside_it() {
    assert_eq!(call(&loads(Shop::new().with_inner()), "run"), 1);
}

#[test]
fn a_plugin_finds_the_dlls_beside_the_program() {
    as_an_application(|shop| {
        let plugin = shop.with_helper();
        let beside = shop.path(&format!("app/{}", shop.helper));
        fs::rename(shop.path(&shop.helper), beside).unwrap();
        assert_eq!(call(&loads(plugin), "run"), 1);
        assert_eq!(call(&loads(&shop.helper), "helper"), 1);
    });
}

#[test]
fn a_plugin_finds_the_dlls_on_the_path() {
    as_an_application(|shop| {
        let plugin = shop.with_inner();
        for name in [&shop.helper, &shop.inner] {
            fs::rename(shop.path(name), shop.path(&format!("bin/{name}"))).unwrap();
        }
        assert_eq!(call(&loads(plugin), "run"), 1);
    });
}

#[test]
fn a_plugin_finds_the_dlls_in_a_folder_that_the_host_names() {
    let shop = Shop::new();
    let plugin = shop.with_inner();
    for name in [&shop.helper, &shop.inner] {
        fs::rename(shop.path(name), shop.path(&format!("lib/{name}"))).unwrap();
    }
    assert!(open(&plugin).is_err());
    let options = LoadOptions::new().dependency_dir(shop.path("lib"));
    let library = open_with(&plugin, &options.trial(Trial::this_program())).unwrap();
    assert_eq!((call(&library, "run"), library.warnings()), (1, &[][..]));
}

#[test]
fn names_match_in_any_letter_case_and_without_their_extension() {
    for spell in [str::to_uppercase, |name: &str| name.replace(".dll", "")] {
        let shop = Shop::new();
        shop.defines(&shop.helper, "helper", "");
        let plugin = shop.imports(&shop.helper, "helper");
        // The linker would add the extension.
        shop.edit(&shop.plugin, |bytes| {
            let mut places = bytes.windows(shop.helper.len());
            let at = places.position(|it| it == shop.helper.as_bytes()).unwrap();
            let name = format!("{}\0", spell(&shop.helper));
            bytes[at..][..name.len()].copy_from_slice(name.as_bytes());
        });
        let shouted = plugin.with_file_name(shop.plugin.to_uppercase());
        assert_eq!(call(&loads(shouted), "run"), 1);
    }
}

#[test]
fn a_path_may_have_spaces_other_scripts_and_either_slash() {
    let shop = Shop::new();
    shop.with_helper();
    let moved = |name: &String| {
        let to = shop.path(&format!("Program Files/модели 模型/{name}"));
        fs::rename(shop.path(name), &to).unwrap();
        to
    };
    let [_, plugin] = [&shop.helper, &shop.plugin].map(moved);
    let with_slashes = plugin.to_str().unwrap().replace('\\', "/");
    assert_eq!(call(&loads(with_slashes), "run"), 1);
    assert_eq!(call(&loads(plugin.canonicalize().unwrap()), "run"), 1);
}

#[test]
fn an_api_set_leads_to_its_dll() {
    let set = "api-ms-win-core-processthreads-l1-1-0.dll";
    let library = loads(Shop::new().imports(set, "GetCurrentProcessId"));
    assert_eq!(call(&library, "run") as u32, std::process::id());
}

#[test]
fn a_forwarder_is_followed() {
    assert_eq!(call(&loads(Shop::new().with_forwarder("inner")), "run"), 1);
}

#[test]
fn an_import_by_ordinal_is_found() {
    let shop = Shop::new();
    shop.exports(&shop.helper, &shop.helper, "helper @41 NONAME");
    assert_eq!(call(&loads(shop.calls_helper("import.a")), "run"), 1);
    let helper = Library::already_loaded(&shop.helper).unwrap();
    assert_eq!(call(&helper, "#41"), 1);
    assert!(!helper.has_symbol("#40") && !helper.has_symbol("helper"));
}

#[test]
fn a_delay_loaded_dll_beside_the_plugin_is_there_at_the_call() {
    let shop = Shop::new();
    assert_eq!(call(&loads(shop.with_delayed_helper()), "run"), 1);
}

#[test]
fn dlls_may_need_each_other() {
    let shop = Shop::new();
    let plugin = shop.with_inner();
    shop.write(
        "back.h",
        "int run(void); static __attribute__((used)) int back(void) { return run(); }",
    );
    shop.defines(
        &shop.inner,
        "inner",
        &format!("-include back.h {}", shop.plugin),
    );
    assert_eq!(call(&loads(plugin), "run"), 1);
}

#[test]
fn a_system_dll_is_found_by_its_name() {
    assert!(loads("version.dll").has_symbol("GetFileVersionInfoW"));
    assert!(loads("KERNEL32.DLL").has_symbol("GetCurrentProcessId"));
}

#[test]
fn a_finder_takes_the_version_that_is_asked_for() {
    let shop = Shop::new();
    shop.defines("vend64_11.dll", "version", "-DVALUE=11");
    shop.defines("vend64_12.dll", "version", "-DVALUE=12");
    let open = |version| {
        let mut search = Finder::new("vend")
            .versions([version])
            .dir(shop.path(""))
            .find();
        // SAFETY: only this test's DLLs have this stem.
        unsafe { search.open(&LoadOptions::new()) }
    };
    assert_eq!(call(&open("11").unwrap(), "version"), 11);
    assert_says(&open("13").unwrap_err(), &["vend64_12.dll"]);
}

#[test]
fn a_missing_symbol_is_named() {
    let shop = Shop::new();
    let library = loads(shop.defines(&shop.plugin, "run", ""));
    // SAFETY: the lookup fails.
    let error = unsafe { library.get::<extern "C" fn()>("walk") }.unwrap_err();
    assert_says(&error, &[&shop.plugin, "walk"]);
}

#[test]
fn what_is_loaded_already_is_found_without_a_load() {
    let shop = Shop::new();
    let path = shop.defines(&shop.plugin, "run", "");
    assert!(Library::already_loaded(&path).is_none());
    assert!(Library::already_loaded(&shop.plugin).is_none());
    loads(&path);
    for name in [path.clone(), shop.plugin.to_uppercase().into()] {
        assert_eq!(Library::already_loaded(name).unwrap().path(), path);
    }
    let program = Library::this_program().unwrap();
    assert_eq!(program.path(), std::env::current_exe().unwrap());
}
