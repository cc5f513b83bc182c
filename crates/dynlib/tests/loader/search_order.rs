//! Dependencies are looked for where the system loader looks.
//!
//! Each test has a good and a truncated copy of one library. The checks must pass the load
//! when the loader would take the good one, and must refuse it otherwise.

use std::path::Path;

use opdock_dynlib::Cause;
use opdock_fixtures::broken::Workshop;

use crate::harness::{Shop, call, glibc_minor, in_own_process, open};

const RPATH: &str = "-Wl,--disable-new-dtags,-rpath,";
const RUNPATH: &str = "-Wl,--enable-new-dtags,-rpath,";

/// Builds `good/<name>` and a truncated `bad/<name>`.
fn copies(shop: &Workshop, name: &str) {
    shop.library(&format!("good/{name}"), "function.c -DNAME=leaf -DVALUE=7");
    shop.library(&format!("bad/{name}"), "function.c -DNAME=leaf");
    shop.halve(&format!("bad/{name}"));
}

fn user(shop: &Workshop, file: &str, name: &str, flags: &str) -> std::path::PathBuf {
    shop.link(
        file,
        &format!("function.c -DNAME=run -DCALLS=leaf good/{name} {flags}"),
    )
}

#[track_caller]
fn assert_takes_good(path: &Path) {
    opdock_dynlib::check(path).unwrap();
    assert_eq!(call(&open(path).unwrap(), "run"), 7);
}

#[track_caller]
fn assert_takes_bad(path: &Path) {
    let error = open(path).unwrap_err();
    assert!(matches!(error.cause(), Cause::Truncated { .. }), "{error}");
}

#[test]
fn a_run_path_is_searched_in_order() {
    let shop = Shop::new();
    copies(&shop, "liborder.so");
    assert_takes_bad(&user(
        &shop,
        "a.so",
        "liborder.so",
        &format!("{RUNPATH}$ORIGIN/none:${{ORIGIN}}/bad:$ORIGIN/good"),
    ));
    assert_takes_good(&user(
        &shop,
        "b.so",
        "liborder.so",
        &format!("{RUNPATH}$ORIGIN/good:$ORIGIN/bad"),
    ));
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl treats the two alike")]
fn the_library_path_comes_after_rpath_and_before_runpath() {
    in_own_process(
        &[("LD_LIBRARY_PATH", "@/none;@/bad")],
        |shop| copies(shop, "libenv.so"),
        |shop| {
            assert_takes_bad(&user(
                shop,
                "a.so",
                "libenv.so",
                &format!("{RUNPATH}$ORIGIN/good"),
            ));
            assert_takes_good(&user(
                shop,
                "b.so",
                "libenv.so",
                &format!("{RPATH}$ORIGIN/good"),
            ));
        },
    );
}

#[test]
fn a_library_path_that_is_set_after_start_up_does_not_count() {
    in_own_process(
        &[],
        |shop| copies(shop, "liblate.so"),
        |shop| {
            // SAFETY: this process runs only this test.
            unsafe { std::env::set_var("LD_LIBRARY_PATH", shop.path("bad")) };
            assert_takes_good(&user(
                shop,
                "a.so",
                "liblate.so",
                &format!("{RUNPATH}$ORIGIN/good"),
            ));
        },
    );
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl treats the two alike")]
fn rpath_is_inherited_and_runpath_is_not() {
    let shop = Shop::new();
    copies(&shop, "libheir.so");
    user(
        &shop,
        "libmiddle.so",
        "libheir.so",
        "-Wl,-soname,libmiddle.so",
    );
    let top = |file, flags: String| shop.link(file, &format!("ballast.c libmiddle.so {flags}"));
    assert_takes_bad(&top("a.so", format!("{RPATH}$ORIGIN:$ORIGIN/bad")));
    let error = open(top("b.so", format!("{RUNPATH}$ORIGIN:$ORIGIN/good"))).unwrap_err();
    assert!(
        matches!(error.cause(), Cause::MissingDependency { .. }),
        "{error}"
    );
    assert_takes_good(&top("c.so", format!("{RPATH}$ORIGIN:$ORIGIN/good")));
}

#[test]
fn a_runpath_switches_off_inherited_rpaths() {
    let shop = Shop::new();
    copies(&shop, "libown.so");
    user(
        &shop,
        "libselfish.so",
        "libown.so",
        &format!("-Wl,-soname,libselfish.so {RUNPATH}$ORIGIN/good"),
    );
    assert_takes_good(&shop.link(
        "a.so",
        &format!("ballast.c libselfish.so {RPATH}$ORIGIN:$ORIGIN/bad"),
    ));
}

#[test]
fn the_first_request_for_a_name_settles_it_for_the_whole_load() {
    let shop = Shop::new();
    copies(&shop, "libonce.so");
    user(
        &shop,
        "libsecond.so",
        "libonce.so",
        &format!("-Wl,-soname,libsecond.so {RUNPATH}$ORIGIN/bad"),
    );
    assert_takes_good(&shop.link(
        "a.so",
        &format!("ballast.c libsecond.so good/libonce.so {RUNPATH}$ORIGIN:$ORIGIN/good"),
    ));
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl stops at the first file")]
fn another_architecture_is_passed_over() {
    let shop = Shop::new();
    copies(&shop, "libarch.so");
    shop.retarget("bad/libarch.so");
    shop.write(
        "narrow/libarch.so",
        opdock_fixtures::broken::images::elf_i386(),
    );
    assert_takes_good(&user(
        &shop,
        "a.so",
        "libarch.so",
        &format!("{RUNPATH}$ORIGIN/bad:$ORIGIN/narrow:$ORIGIN/good"),
    ));
}

#[test]
fn origin_is_the_folder_of_a_link_and_not_of_its_target() {
    let shop = Shop::new();
    copies(&shop, "liborigin.so");
    assert_takes_bad(&user(
        &shop,
        "bad/real.so",
        "liborigin.so",
        &format!("{RUNPATH}$ORIGIN"),
    ));
    assert_takes_good(&shop.symlink("good/link.so", "../bad/real.so"));
}

#[test]
fn a_dependency_may_be_named_by_its_path() {
    let shop = Shop::new();
    let leaf = shop.link("leaf.so", "ballast.c function.c -DNAME=leaf");
    let path = shop.link("a.so", &format!("ballast.c {}", leaf.display()));
    shop.halve("leaf.so");
    assert_takes_bad(&path);
}

#[test]
fn libraries_may_need_each_other() {
    let shop = Shop::new();
    shop.library("libping.so", "");
    shop.library("libpong.so", "function.c -DNAME=leaf -DVALUE=7 libping.so");
    assert_takes_good(&shop.library(
        "libping.so",
        "function.c -DNAME=run -DCALLS=leaf libpong.so",
    ));
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl expands only $ORIGIN")]
fn what_only_the_loader_can_expand_is_left_to_it() {
    let shop = Shop::new();
    copies(&shop, "libtoken.so");
    assert_takes_good(&user(
        &shop,
        "a.so",
        "libtoken.so",
        &format!("{RUNPATH}$ORIGIN/$PLATFORM:$ORIGIN/good"),
    ));
    shop.library("good/libtokenless.so", "function.c -DNAME=leaf");
    let error = open(user(
        &shop,
        "b.so",
        "libtokenless.so",
        &format!("{RUNPATH}$ORIGIN/$LIB"),
    ))
    .unwrap_err();
    assert!(
        matches!(error.cause(), Cause::MissingDependency { name, .. } if name == "libtokenless.so"),
        "{error}"
    );
}

#[test]
fn a_build_for_a_better_processor_is_preferred() {
    let shop = Shop::new();
    copies(&shop, "libcaps.so");
    std::fs::copy(
        shop.path("good/libcaps.so"),
        shop.path("bad/glibc-hwcaps/x86-64-v2/libcaps.so"),
    )
    .unwrap();
    let path = user(
        &shop,
        "a.so",
        "libcaps.so",
        &format!("{RUNPATH}$ORIGIN/bad"),
    );
    // Other loaders know nothing of that folder.
    match cfg!(target_arch = "x86_64") && glibc_minor() >= Some(33) {
        true => assert_takes_good(&path),
        false => assert_takes_bad(&path),
    }
}
