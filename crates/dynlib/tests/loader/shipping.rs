//! An application's own libraries are found with no variable, and its folder can be checked.

use std::path::Path;

use opdock_dynlib::{Bundle, Cause, Finder, LoadOptions, Trial, add_search_dir, check_bundle};
use opdock_fixtures::broken::Workshop;

use crate::harness::{Shop, call, in_own_process, open, open_with};

/// `plugins/user.so` needs `vendor/libupper-TAG.so.1`, which needs `deep/liblower-TAG.so.1`. None has
/// a run path.
fn chain(shop: &Workshop, tag: &str) -> std::path::PathBuf {
    let (upper, lower) = (
        format!("libupper-{tag}.so.1"),
        format!("liblower-{tag}.so.1"),
    );
    shop.link(
        &format!("deep/{lower}"),
        &format!("ballast.c function.c -DNAME=lower -DVALUE=8 -Wl,-soname,{lower}"),
    );
    shop.link(
        &format!("vendor/{upper}"),
        &format!("function.c -DNAME=upper -DCALLS=lower deep/{lower} -Wl,-soname,{upper}"),
    );
    shop.link(
        "plugins/user.so",
        &format!("function.c -DNAME=run -DCALLS=upper vendor/{upper}"),
    )
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl ignores sonames")]
fn dependencies_are_found_in_the_folders_of_one_load_and_in_its_trial() {
    let shop = Shop::new();
    let user = chain(&shop, "one");
    let partial = LoadOptions::new().dependency_dir(shop.path("vendor"));
    let error = open_with(&user, &partial).unwrap_err();
    assert!(
        error
            .reason()
            .contains("liblower-one.so.1 (through libupper-one.so.1)"),
        "{error}"
    );

    let options = partial
        .dependency_dir(shop.path("deep"))
        .trial(Trial::this_program());
    assert!(opdock_dynlib::check(&user).is_err());
    options.check(&user).unwrap();
    let library = open_with(&user, &options.trial_task("call", "run")).unwrap();
    assert_eq!(
        (library.trial_reply(), library.warnings()),
        (Some(&[8][..]), &[][..])
    );
    assert_eq!(call(&library, "run"), 8);
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl ignores sonames")]
fn a_broken_or_misnamed_file_in_a_named_folder_is_passed_over() {
    let shop = Shop::new();
    let user = chain(&shop, "two");
    std::fs::copy(
        shop.path("deep/liblower-two.so.1"),
        shop.path("cut/liblower-two.so.1"),
    )
    .unwrap();
    shop.halve("cut/liblower-two.so.1");
    shop.link(
        "other/liblower-two.so.1",
        "function.c -DNAME=lower -Wl,-soname,libother.so",
    );
    let named = |dirs: &[&str]| {
        (dirs.iter()).fold(LoadOptions::new(), |it, dir| {
            it.dependency_dir(shop.path(dir))
        })
    };
    let error = open_with(&user, &named(&["vendor", "cut", "other"])).unwrap_err();
    let text = error.to_string();
    assert!(
        text.contains("is truncated") && text.contains("its soname is libother.so"),
        "{text}"
    );
    let library = open_with(&user, &named(&["vendor", "cut", "other", "deep"])).unwrap();
    assert_eq!(call(&library, "run"), 8);
}

#[test]
fn a_folder_of_the_process_serves_finders_bare_names_and_trials() {
    in_own_process(
        &[],
        |shop| drop(chain(shop, "three")),
        |shop| {
            let name = "liblower-three.so.1";
            assert!(open(name).unwrap_err().is_not_installed());
            // SAFETY: the test built what is there.
            unsafe { add_search_dir("deep") };
            let found = Finder::new("lower-three").find();
            assert_eq!(found.candidates(), [shop.path("deep").join(name)]);
            Trial::this_program()
                .run("open with a trial", name.as_bytes())
                .unwrap();
            assert_eq!(call(&open(name).unwrap(), "lower"), 8);
        },
    );
}

fn failures(bundle: &Bundle) -> Vec<(String, &'static str)> {
    let name = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
    let files = bundle.files.iter();
    let failed =
        files.filter_map(|it| Some((name(&it.path), it.result.as_ref().err()?.cause().code())));
    failed.collect()
}

#[test]
fn a_bundle_follows_run_paths_and_lists_what_it_takes_from_outside() {
    let (shop, outside) = (Shop::new(), Shop::new());
    let borrowed = outside.library("libborrowed.so.2", "function.c -DNAME=leaf");
    let driver = outside.library("driver/libcuda.so.1", "");
    chain(&shop, "four");
    // Only the plugin's RPATH, which is inherited, leads to the lowest library.
    let paths = format!(
        "$ORIGIN/../vendor:$ORIGIN/../deep:{}",
        outside.dir().display()
    );
    let needs = format!(
        "vendor/libupper-four.so.1 {} {}",
        borrowed.display(),
        driver.display()
    );
    shop.link(
        "plugins/user.so",
        &format!("constructor.c -DBEHAVIOUR=flood {needs} -Wl,--disable-new-dtags,-rpath,{paths}"),
    );
    shop.write("README", "MZ is no program");
    shop.write("libdev.so", "INPUT(libdev.so.1)");
    shop.symlink("deep/liblower-four.so", "liblower-four.so.1");
    shop.symlink("loop", ".");

    let bundle = check_bundle(shop.dir()).unwrap();
    assert_eq!((bundle.files.len(), failures(&bundle)), (3, Vec::new()));
    let found = |name: &str| bundle.outside.iter().find(|it| it.name == name).unwrap();
    assert_eq!(found("libborrowed.so.2").found, Some(borrowed));
    assert_eq!(found("libcuda.so.1").provider, Some("the GPU's driver"));
    assert!(bundle.outside.iter().all(|it| !it.name.contains("four")));
    let versions = opdock_dynlib::inspect(shop.path("plugins/user.so"))
        .unwrap()
        .needed_versions;
    let glibc = versions.iter().find_map(|it| it.strip_prefix("GLIBC_"));
    assert_eq!(bundle.oldest_glibc(), glibc);
    assert_eq!(glibc.is_some(), cfg!(target_env = "gnu"));
}

#[test]
fn every_fault_in_a_bundle_is_reported() {
    let shop = Shop::new();
    chain(&shop, "five");
    shop.library("libcut.so", "");
    shop.halve("libcut.so");
    shop.library("plugins/libalien.so", "");
    shop.retarget("plugins/libalien.so");
    shop.library("riscv/libalien.so", "");
    shop.retarget("riscv/libalien.so");
    shop.symlink("libgone.so.1", "libgone.so.1.0");
    shop.write("libpage.so", "<html>");
    shop.pipe("libpipe.so");
    let bundle = check_bundle(shop.dir()).unwrap();
    let expected = [
        ("libcut.so", "truncated"),
        ("libgone.so.1", "broken_link"),
        ("libpage.so", "not_a_library"),
        ("libpipe.so", "not_a_library"),
        ("libalien.so", "wrong_platform"),
        ("user.so", "missing_dependency"),
        ("libupper-five.so.1", "missing_dependency"),
    ];
    assert_eq!(
        failures(&bundle),
        expected.map(|(name, code)| (name.to_owned(), code))
    );
    let user = bundle
        .files
        .iter()
        .find(|it| it.path.ends_with("user.so"))
        .unwrap();
    let error = user.result.as_ref().unwrap_err();
    let wanted = [shop.path("vendor/libupper-five.so.1")];
    assert!(
        matches!(error.cause(), Cause::MissingDependency { search, .. } if search.out_of_reach == wanted)
    );
}

/// A program in `bin`, whose run path leads to `lib/libh.so.1`. That defines `first`.
fn application(shop: &Workshop, run_path: &str) {
    shop.library("lib/libh.so.1", "function.c -DNAME=first");
    let recipe =
        format!("function.c -DNAME=main -DCALLS=first lib/libh.so.1 -Wl,-rpath,{run_path}");
    shop.compile("bin/app", &recipe);
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl ignores sonames")]
fn a_symbol_that_the_programs_own_copy_lacks_fails_the_program_or_its_plugin() {
    let shop = Shop::new();
    application(&shop, "$ORIGIN/../lib");
    shop.library("plugins/libh.so.1", "function.c -DNAME=second");
    shop.library(
        "plugins/libuser.so",
        "function.c -DNAME=run -DCALLS=second plugins/libh.so.1",
    );
    let undefined = |name: &str| [(name.to_owned(), "undefined_symbol")];
    assert_eq!(
        failures(&check_bundle(shop.dir()).unwrap()),
        undefined("libuser.so")
    );
    shop.library("lib/libh.so.1", "function.c -DNAME=second");
    assert_eq!(
        failures(&check_bundle(shop.dir()).unwrap()),
        undefined("app")
    );
}

#[test]
fn a_run_path_or_a_link_that_does_not_move_with_the_bundle_is_a_warning() {
    let shop = Shop::new();
    let warnings = || {
        let files = check_bundle(shop.dir()).unwrap().files;
        let all = files.into_iter().flat_map(|file| file.result.unwrap());
        all.map(|warning| warning.code()).collect::<Vec<_>>()
    };
    application(&shop, shop.path("lib").to_str().unwrap());
    assert_eq!(warnings(), ["not_movable"]);
    application(&shop, "$ORIGIN/../lib");
    shop.write("lib/libh.so.1.sha256", "0f");
    assert_eq!(warnings(), [""; 0]);
    std::fs::rename(shop.path("lib/libh.so.1"), shop.path("lib/libh.so.1.0")).unwrap();
    shop.symlink(
        "lib/libh.so.1",
        shop.path("lib/libh.so.1.0").to_str().unwrap(),
    );
    assert_eq!(warnings(), ["not_movable"]);
}

#[test]
fn libraries_that_suit_no_program_fail_however_many_they_are() {
    let shop = Shop::new();
    shop.compile("app", "function.c -DNAME=main");
    for name in ["plugins/liba.so", "plugins/libb.so"] {
        shop.library(name, "");
        shop.retarget(name);
    }
    let codes = failures(&check_bundle(shop.dir()).unwrap());
    assert_eq!(
        Vec::from_iter(codes.iter().map(|it| it.1)),
        ["wrong_platform"; 2]
    );
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl ignores sonames")]
fn what_the_loader_finds_below_a_named_folder_is_left_to_it() {
    let shop = Shop::new();
    shop.library("lib/libfoot.so", "function.c -DNAME=third -DVALUE=9");
    // It uses the third without linking it, which works as long as the first brings both.
    shop.library("lib/libunder.so", "function.c -DNAME=second -DCALLS=third");
    shop.library(
        "lib/libhead.so",
        "function.c -DNAME=first -DCALLS=second lib/libunder.so lib/libfoot.so",
    );
    let user = shop.link(
        "user.so",
        "function.c -DNAME=run -DCALLS=first lib/libhead.so",
    );
    let options = LoadOptions::new().dependency_dir(shop.path("lib"));
    assert_eq!(call(&open_with(user, &options).unwrap(), "run"), 9);
}
