//! The right library is on the machine, but is hidden or off the path.

use std::path::PathBuf;

use opdock_dynlib::{Cause, Error, Warning, check};
use opdock_fixtures::broken::Workshop;

use crate::harness::{Shop, in_own_process, open};

/// A plugin that needs `fresh` from `new/NAME`, whose run path leads there. `old/NAME` lacks it.
fn two_copies(shop: &Workshop, name: &str, run_path: &str) -> PathBuf {
    shop.library(&format!("old/{name}"), "function.c -DNAME=stale");
    shop.library(&format!("new/{name}"), "function.c -DNAME=fresh");
    let flags = format!("-Wl,--enable-new-dtags,-rpath,{run_path}");
    shop.link(
        "user.so",
        &format!("function.c -DNAME=run -DCALLS=fresh new/{name} {flags}"),
    )
}

#[track_caller]
fn assert_hides(error: &Error, shop: &Workshop, name: &str, why: &str) {
    let (old, new) = (
        shop.path(&format!("old/{name}")),
        shop.path(&format!("new/{name}")),
    );
    let real = |path: &std::path::Path| path.canonicalize().unwrap();
    assert_eq!(error.hidden_copy().map(real), Some(real(&new)), "{error}");
    let text = error.to_string();
    assert!(
        text.contains(&format!("{} hides it, as {why}", old.display())),
        "{text}"
    );
    assert!(!error.help().contains("link "), "{text}");
}

#[test]
fn a_copy_on_the_library_path_is_named_with_the_variable() {
    in_own_process(
        &[("LD_LIBRARY_PATH", "@/old")],
        |shop| drop(two_copies(shop, "libvar.so.1", "$ORIGIN/new")),
        |shop| {
            let error = open(shop.path("user.so")).unwrap_err();
            assert_hides(&error, shop, "libvar.so.1", "LD_LIBRARY_PATH leads to it");
        },
    );
}

#[test]
fn a_copy_earlier_on_the_run_path_is_named_whether_it_is_old_or_broken() {
    let shop = Shop::new();
    let user = two_copies(&shop, "libearly.so.1", "$ORIGIN/old:$ORIGIN/new");
    assert_hides(
        &open(&user).unwrap_err(),
        &shop,
        "libearly.so.1",
        "its folder",
    );
    shop.halve("old/libearly.so.1");
    assert_hides(
        &open(&user).unwrap_err(),
        &shop,
        "libearly.so.1",
        "its folder",
    );
    shop.remove("new/libearly.so.1");
    assert_eq!(open(&user).unwrap_err().hidden_copy(), None);
}

#[test]
#[cfg(target_env = "gnu")]
fn a_copy_that_is_loaded_already_is_named_also_for_a_missing_version() {
    let shop = Shop::new();
    for (dir, version) in [("old", "LATE_1"), ("new", "LATE_2")] {
        shop.write("map", format!("{version} {{ global: leaf; }};"));
        shop.library(
            &format!("{dir}/liblate.so.6"),
            "function.c -DNAME=leaf -Wl,--version-script=map",
        );
    }
    let user = shop.link(
        "user.so",
        "function.c -DNAME=run -DCALLS=leaf new/liblate.so.6 -Wl,-rpath,$ORIGIN/new",
    );
    open(shop.path("old/liblate.so.6")).unwrap();
    let error = open(user).unwrap_err();
    assert_eq!(error.cause().code(), "missing_version");
    assert_hides(&error, &shop, "liblate.so.6", "this process has loaded it");
}

#[test]
fn a_dependency_in_another_wheel_is_named() {
    let shop = Shop::new();
    let wanted = shop.library(
        "site-packages/nvidia/blas/lib/libblaslt.so.12",
        "function.c -DNAME=leaf",
    );
    let recipe = format!("function.c -DNAME=run -DCALLS=leaf {}", wanted.display());
    let error = check(shop.link("site-packages/engine/capi/libprovider.so", &recipe)).unwrap_err();
    assert!(error.help().contains("nvidia/blas/lib"), "{error}");
}

#[test]
fn python_is_blamed_only_if_no_dependency_has_changed() {
    let shop = Shop::new();
    shop.compile(
        "python.o",
        "-c function.c -DNAME=PyInit_ext -DCALLS=PyModule_Create2",
    );
    let user = two_copies(&shop, "libcore.so", "$ORIGIN/old");
    let recipe =
        "python.o function.c -DNAME=run -DCALLS=fresh new/libcore.so -Wl,-rpath,$ORIGIN/old";
    shop.link("user.so", recipe);
    assert_hides(&open(&user).unwrap_err(), &shop, "libcore.so", "its folder");

    shop.remove("new/libcore.so");
    let error = open(&user).unwrap_err();
    assert!(
        matches!(error.cause(), Cause::NeedsPython { others, .. } if others == &["fresh"]),
        "{error}"
    );
}

#[test]
fn a_part_of_cudnn_that_will_not_be_found_is_a_warning() {
    let shop = Shop::new();
    let front = shop.library("libcudnn.so.9", "");
    shop.library("libcudnn_graph.so.9", "");
    shop.library("libcudnn_cnn.so.9", "");
    let aside = shop.library("parts/libcudnn_ops.so.9", "");
    let warnings = check(&front).unwrap();
    let [Warning::MissingLater { name, search, .. }] = &warnings[..] else {
        panic!("{warnings:?}");
    };
    assert_eq!(
        (&**name, &search.out_of_reach[..]),
        ("libcudnn_ops.so.9", &[aside][..])
    );
    shop.library("libcudnn_ops.so.9", "");
    assert_eq!(check(&front).unwrap(), []);
}

#[test]
fn a_second_openmp_runtime_is_a_warning() {
    in_own_process(
        &[],
        |_| {},
        |shop| {
            let codes = |user: &str, runtime: &str| {
                shop.library(runtime, "");
                let library = open(shop.library(user, runtime)).unwrap();
                library
                    .warnings()
                    .iter()
                    .map(Warning::code)
                    .collect::<Vec<_>>()
            };
            assert!(codes("liba.so", "libomp.so.5").is_empty());
            assert!(codes("libb.so", "libgomp.so.1").is_empty());
            assert_eq!(codes("libc2.so", "libiomp5.so"), ["two_openmp_runtimes"]);
        },
    );
}
