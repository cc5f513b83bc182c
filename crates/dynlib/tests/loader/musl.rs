//! What only musl's loader does.

use opdock_dynlib::{Cause, Warning};

use crate::harness::{Shop, call, in_own_process, open};

/// A library that calls this function of a stand-in for glibc.
fn built_for_glibc(shop: &Shop, function: &str) -> std::path::PathBuf {
    shop.write("map", format!("GLIBC_2.2.5 {{ {function}; }};"));
    let recipe = format!("function.c -DNAME={function} -nostdlib -Wl,--version-script=map");
    shop.library("away/libc.so.6", &recipe);
    let recipe = format!("function.c -DNAME=run -DCALLS={function} -nostdlib away/libc.so.6");
    shop.link("user.so", &recipe)
}

#[test]
fn a_library_that_needs_glibc_is_named_as_such() {
    let error = open(built_for_glibc(&Shop::new(), "gnu_get_libc_version")).unwrap_err();
    assert!(matches!(error.cause(), Cause::WrongLibc { .. }), "{error}");
    assert!(error.help().contains("musl"), "{error}");
}

#[test]
fn a_library_for_glibc_that_musl_can_serve_loads_with_a_warning() {
    let library = open(built_for_glibc(&Shop::new(), "getpid")).unwrap();
    assert_eq!(call(&library, "run") as u32, std::process::id());
    assert!(matches!(
        library.warnings(),
        [Warning::BuiltForGlibc { .. }]
    ));
}

#[test]
fn a_replaced_file_is_checked_and_loaded_anew() {
    let shop = Shop::new();
    let path = shop.link("replaced.so", "function.c -DNAME=run -DVALUE=1");
    open(&path).unwrap();
    let replace = |new| std::fs::rename(new, &path).unwrap();
    let cut = shop.link("new.so", "ballast.c");
    shop.halve("new.so");
    replace(cut);
    assert_eq!(open(&path).unwrap_err().cause().code(), "truncated");
    replace(shop.link("new.so", "function.c -DNAME=run -DVALUE=2"));
    let library = open(&path).unwrap();
    assert_eq!((call(&library, "run"), library.warnings()), (2, &[][..]));
}

#[test]
fn every_run_path_is_inherited_and_comes_after_the_library_path() {
    in_own_process(
        &[("LD_LIBRARY_PATH", "@/first")],
        |_| (),
        |shop| {
            shop.library("lib/libleaf.so", "function.c -DNAME=leaf -DVALUE=7");
            shop.link(
                "lib/libmiddle.so",
                "function.c -DNAME=middle -DCALLS=leaf -Llib -lleaf",
            );
            let top = |tags| {
                let flags = format!("-Llib -lmiddle -Wl,--{tags}-new-dtags,-rpath,$ORIGIN/lib");
                shop.link(
                    tags,
                    &format!("function.c -DNAME=run -DCALLS=middle {flags}"),
                )
            };
            shop.library("first/libleaf.so", "");
            shop.halve("first/libleaf.so");
            for tags in ["enable", "disable"] {
                assert_eq!(open(top(tags)).unwrap_err().cause().code(), "truncated");
            }
            shop.remove("first/libleaf.so");
            opdock_dynlib::check(top("enable")).unwrap();
            assert_eq!(call(&open(top("enable")).unwrap(), "run"), 7);
        },
    );
}
