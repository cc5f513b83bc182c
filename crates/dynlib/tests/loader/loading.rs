//! Loading healthy libraries: symbols, flags and warnings.

use std::sync::Barrier;
use std::{fs, io, thread};

use opdock_dynlib::{Cause, Error, FileId, Library, LoadFlags, Warning};

use crate::harness::{Shop, call, in_own_process, open, open_flags};

#[test]
fn handles_and_errors_can_be_shared_between_threads() {
    fn shareable<T: Clone + Send + Sync + 'static>() {}
    shareable::<Library>();
    shareable::<Error>();
    let shop = Shop::new();
    let path = shop.plugin("function.c -DNAME=answer -DVALUE=42");
    let barrier = Barrier::new(16);
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                barrier.wait();
                let library = open(&path).unwrap();
                assert_eq!(
                    (call(&library, "answer"), library.warnings()),
                    (42, &[][..])
                );
            });
        }
    });
}

#[test]
fn a_missing_file_or_folder_is_a_not_found_error_with_the_path() {
    let shop = Shop::new();
    let path = shop.path("absent.so");
    let errors = [
        open(&path).unwrap_err(),
        opdock_dynlib::scan_dir(&path).unwrap_err(),
        opdock_dynlib::read_section(&path, ".x", 1).unwrap_err(),
        FileId::of(&path).unwrap_err(),
    ];
    for error in errors {
        assert_eq!(
            (error.path(), error.io_kind()),
            (&*path, Some(io::ErrorKind::NotFound))
        );
        assert_eq!(io::Error::from(error).kind(), io::ErrorKind::NotFound);
    }
}

#[test]
fn odd_paths_are_errors() {
    for path in [
        "",
        ".",
        "..",
        "/",
        "a\0b.so",
        "/a\0b.so",
        "/dev/null/x.so",
        &"x".repeat(5000),
    ] {
        assert!(open(path).is_err(), "{path:?}");
    }
}

#[test]
fn a_missing_symbol_points_to_its_mangled_namesake() {
    let shop = Shop::new();
    let library = open(shop.link("mangled.so", "mangled.cpp")).unwrap();
    assert!(!library.has_symbol("helper") && !library.has_symbol("hel\0per"));
    // SAFETY: the lookup fails.
    let error = unsafe { library.get::<extern "C" fn()>("helper") }.unwrap_err();
    assert!(
        matches!(error.cause(), Cause::MissingSymbol { near: Some(near), .. } if near.symbol == "helper()"),
        "{error}"
    );
}

#[test]
fn symbols_are_local_unless_one_load_asks_for_global() {
    // Only so many loaded libraries are searched for a symbol, and other tests load hundreds.
    in_own_process(
        &[],
        |_| (),
        |shop| {
            let provider = shop.link(
                "elsewhere/provider.so",
                "function.c -DNAME=made_global -DVALUE=5",
            );
            let user = shop.link("user.so", "function.c -DNAME=run -DCALLS=made_global");
            open(&provider).unwrap();
            assert!(
                open(&user)
                    .unwrap_err()
                    .help()
                    .contains("load that first with global visibility")
            );
            open_flags(&provider, LoadFlags::GLOBAL).unwrap();
            assert_eq!(call(&open(&user).unwrap(), "run"), 5);

            open(shop.link("later.so", "function.c -DNAME=stays_local")).unwrap();
            assert!(
                open(shop.link("other.so", "function.c -DNAME=run -DCALLS=stays_local")).is_err()
            );
        },
    );
}

#[test]
fn lazy_binding_accepts_a_function_that_is_never_called() {
    let shop = Shop::new();
    let path = shop.link(
        "lazy.so",
        "function.c -DNAME=run -DCALLS=never_defined -Wl,-z,lazy",
    );
    assert!(open(&path).is_err());
    open_flags(&path, LoadFlags::LAZY).unwrap();
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl has no deep binding")]
fn deep_binding_prefers_the_librarys_own_dependency() {
    let shop = Shop::new();
    open_flags(
        shop.link("global.so", "function.c -DNAME=contested -DVALUE=1"),
        LoadFlags::GLOBAL,
    )
    .unwrap();
    shop.library("libcontested.so", "function.c -DNAME=contested -DVALUE=2");
    let user = |name| {
        shop.library(
            name,
            "function.c -DNAME=run -DCALLS=contested libcontested.so",
        )
    };
    assert_eq!(call(&open(user("shallow.so")).unwrap(), "run"), 1);
    assert_eq!(
        call(
            &open_flags(user("deep.so"), LoadFlags::DEEP_BIND).unwrap(),
            "run"
        ),
        2
    );
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl never unloads")]
fn a_library_stays_loaded_unless_it_is_marked_for_unloading() {
    let shop = Shop::new();
    let is_mapped = |name| {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains(shop.path(name).to_str().unwrap())
    };
    drop(open(shop.link("stays.so", "ballast.c")).unwrap());
    drop(open_flags(shop.link("goes.so", "ballast.c"), LoadFlags::UNLOAD).unwrap());
    assert!(is_mapped("stays.so") && !is_mapped("goes.so"));
    let first = open_flags(shop.link("kept.so", "ballast.c"), LoadFlags::UNLOAD).unwrap();
    drop((open(first.path()).unwrap(), first));
    assert!(is_mapped("kept.so"));
    // It is checked afresh, since the loader would now read the file again.
    shop.halve("goes.so");
    assert!(matches!(
        open(shop.path("goes.so")).unwrap_err().cause(),
        Cause::Truncated { .. }
    ));
}

#[test]
fn a_failed_load_can_be_retried() {
    let shop = Shop::new();
    assert!(open(shop.write("late.so", "")).is_err());
    assert_eq!(
        call(
            &open(shop.link("late.so", "function.c -DNAME=run")).unwrap(),
            "run"
        ),
        1
    );
}

#[test]
#[cfg_attr(target_env = "musl", ignore = "musl loads the new file")]
fn a_replaced_file_gives_the_old_library_and_a_warning() {
    let shop = Shop::new();
    let path = shop.link("replaced.so", "function.c -DNAME=run -DVALUE=1");
    open(&path).unwrap();
    fs::rename(
        shop.link("new.so", "function.c -DNAME=run -DVALUE=2"),
        &path,
    )
    .unwrap();
    for _ in 0..2 {
        let library = open(&path).unwrap();
        assert_eq!(call(&library, "run"), 1);
        assert!(matches!(
            library.warnings(),
            [Warning::ChangedOnDisk {
                in_place: false,
                ..
            }]
        ));
    }
}

#[test]
fn writing_to_a_loaded_file_is_a_warning_of_its_own() {
    let shop = Shop::new();
    let path = shop.link("written.so", "ballast.c");
    open(&path).unwrap();
    io::Write::write_all(
        &mut fs::File::options().append(true).open(&path).unwrap(),
        b"more",
    )
    .unwrap();
    assert!(matches!(
        open(&path).unwrap().warnings(),
        [Warning::ChangedOnDisk { in_place: true, .. }]
    ));
}

#[test]
fn a_soname_that_another_file_has_taken_is_a_warning() {
    let shop = Shop::new();
    let bundle = |dir: &str, value: i32| {
        shop.library(
            &format!("{dir}/libtaken.so.1"),
            &format!("function.c -DNAME=taken -DVALUE={value}"),
        );
        shop.library(
            &format!("{dir}/{dir}.so"),
            &format!("function.c -DNAME=run -DCALLS=taken {dir}/libtaken.so.1"),
        )
    };
    assert_eq!(open(bundle("first", 1)).unwrap().warnings(), []);
    let second = open(bundle("second", 2)).unwrap();
    assert_eq!(call(&second, "run"), 1);
    let [Warning::SonameTaken { used, ignored, .. }] = second.warnings() else {
        panic!("{second:?}")
    };
    assert_eq!(
        [used, ignored],
        [
            &shop.path("first/libtaken.so.1"),
            &shop.path("second/libtaken.so.1")
        ]
    );

    // The loader never opens the third copy, so its state does not matter.
    let third = bundle("third", 3);
    shop.halve("third/libtaken.so.1");
    assert_eq!(call(&open(third).unwrap(), "run"), 1);
}

#[test]
fn a_library_that_has_lost_only_its_section_headers_loads_with_a_warning() {
    let shop = Shop::new();
    let path = shop.link("tail.so", "function.c -DNAME=run");
    shop.edit("tail.so", |bytes| bytes.truncate(bytes.len() - 100));
    assert!(matches!(
        open(path).unwrap().warnings(),
        [Warning::TruncatedTail { .. }]
    ));
}

#[test]
fn a_bare_name_is_found_on_the_loaders_path_and_never_in_the_current_directory() {
    in_own_process(
        &[("LD_LIBRARY_PATH", ":.:@/path")],
        |shop| {
            drop((
                shop.link("libhere.so", "ballast.c"),
                shop.link("path/libthere.so", "ballast.c"),
            ))
        },
        |shop| {
            assert_eq!(
                open("libthere.so").unwrap().path(),
                shop.path("path/libthere.so")
            );
            assert!(open("libm.so.6").unwrap().has_symbol("cos"));
            let error = open("libhere.so").unwrap_err();
            assert!(
                error.is_not_installed() && error.help().contains("./libhere.so"),
                "{error}"
            );
            assert!(open("./libhere.so").unwrap().path().is_absolute());
        },
    );
}
