//! What a program that comes from `libloading` needs.

use std::ffi::c_int;
use std::ptr::NonNull;

use opdock_dynlib::{Cause, Library, LoadFlags, explain};

use crate::harness::{Shop, call, open, open_flags};

type Function = extern "C" fn() -> c_int;

fn theirs(path: &std::path::Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the tests build these libraries, which have no start-up code.
    unsafe { libloading::Library::new(path) }
}

#[test]
fn a_library_crosses_to_and_from_libloading_and_stays_open_for_each_owner() {
    let shop = Shop::new();
    let path = shop.library("libcrossing.so", "function.c -DNAME=run -DVALUE=5");
    let ours = Library::from(theirs(&path).unwrap());
    assert_eq!((ours.path(), call(&ours, "run")), (&*path, 5));

    drop(libloading::Library::try_from(ours.clone()).unwrap());
    assert_eq!(call(&ours, "run"), 5);
    let last = libloading::Library::try_from(ours).unwrap();
    // SAFETY: this is the function's type.
    assert_eq!(unsafe { last.get::<Function>("run") }.unwrap()(), 5);
    drop(last);
    // musl never unloads a library.
    assert_eq!(
        Library::already_loaded(&path).is_some(),
        cfg!(target_env = "musl")
    );
}

#[test]
fn a_raw_handle_is_the_systems_own() {
    let shop = Shop::new();
    let path = shop.library("libraw.so", "function.c -DNAME=run -DVALUE=6");
    let raw = libloading::os::unix::Library::from(theirs(&path).unwrap()).into_raw();
    // SAFETY: the handle is open, and nothing else closes it.
    let library = unsafe { Library::from_raw(NonNull::new(raw).unwrap()) };
    assert_eq!(call(&library, "run"), 6);
    assert_eq!(open(&path).unwrap().as_raw(), library.as_raw());
}

#[test]
fn the_running_program_has_its_libraries_symbols() {
    let program = Library::this_program().unwrap();
    assert_eq!(program.path(), std::env::current_exe().unwrap());
    assert!(program.has_symbol("getpid") && !program.has_symbol("no_such_function"));
    libloading::Library::try_from(program.clone()).unwrap();
}

#[test]
fn only_a_loaded_library_is_already_loaded_and_it_then_stays() {
    let shop = Shop::new();
    let path = shop.library("libmaybe.so.3", "function.c -DNAME=run -DVALUE=4");
    shop.pipe("pipe.so");
    for name in [
        &*path,
        "libmaybe.so.3".as_ref(),
        &shop.path("pipe.so"),
        "".as_ref(),
    ] {
        assert!(Library::already_loaded(name).is_none(), "{name:?}");
    }
    let first = open_flags(&path, LoadFlags::UNLOAD).unwrap();
    // musl knows a library that was loaded by its path by no other name.
    let name = if cfg!(target_env = "musl") {
        &*path
    } else {
        "libmaybe.so.3".as_ref()
    };
    // SAFETY: this is the function's type.
    let run: Function = unsafe { Library::already_loaded(name).unwrap().get("run") }.unwrap();
    drop(first);
    assert_eq!(run(), 4);
}

#[test]
fn a_symbol_may_be_optional_or_have_several_names() {
    let shop = Shop::new();
    let long = "f".repeat(300);
    let library =
        open(shop.link("aliased.so", &format!("function.c -DNAME={long} -DVALUE=3"))).unwrap();
    // SAFETY: this is the function's type.
    let find = |names: &[&str]| unsafe { library.find::<Function>(names) }.map(|it| it());
    assert_eq!(find(&["newer", &long]), Some(3));
    assert_eq!(find(&[&format!("{long}\0")]), Some(3));
    assert_eq!(find(&["newer", "", "@", &format!("{long}\0x")]), None);
}

#[test]
#[cfg(target_env = "gnu")]
fn a_version_of_a_symbol_can_be_asked_for() {
    let shop = Shop::new();
    shop.write("map", "ONE_1 { global: run; };");
    let library = open(shop.link(
        "versioned.so",
        "function.c -DNAME=run -Wl,--version-script=map",
    ))
    .unwrap();
    assert_eq!(
        call(&library, "run@ONE_1") + call(&library, "run@@ONE_1"),
        2
    );
    // SAFETY: this is the function's type.
    let error = unsafe { library.get::<Function>("run@ONE_2") }.unwrap_err();
    assert!(
        error.to_string().contains("under another symbol version"),
        "{error}"
    );
}

#[test]
fn a_table_binds_what_is_there_and_names_all_that_is_not() {
    opdock_dynlib::symbols! {
        struct Present {
            run: Function,
            aliased: Function = "run_v2" | "run",
            absent: Option<Function>,
            present: Option<Function> = "run",
        }
    }
    opdock_dynlib::symbols! {
        #[derive(Debug)]
        struct Absent {
            first: Function,
            run: Function,
            second: Function = "second_v2" | "second",
            optional: Option<Function>
        }
    }
    let shop = Shop::new();
    let library =
        Library::from(theirs(&shop.link("table.so", "function.c -DNAME=run -DVALUE=2")).unwrap());
    // SAFETY: these are the functions' types.
    let (table, error) = unsafe {
        (
            Present::bind(&library).unwrap(),
            Absent::bind(&library).unwrap_err(),
        )
    };
    drop(library);
    assert_eq!(
        [(table.run)(), (table.aliased)(), table.present.unwrap()()],
        [2; 3]
    );
    assert!(table.absent.is_none());
    assert_eq!(
        error.reason(),
        "it does not export the symbols first, second_v2 or second"
    );
}

#[test]
fn a_failure_of_another_loader_is_explained_from_its_error_or_its_text() {
    let shop = Shop::new();
    shop.library("deps/libtheirs.so.1", "function.c -DNAME=leaf");
    let user = shop.link(
        "user.so",
        "function.c -DNAME=run -DCALLS=leaf deps/libtheirs.so.1",
    );
    let error = explain(&user, theirs(&user).unwrap_err());
    let Cause::MissingDependency { search, .. } = error.cause() else {
        panic!("{error}");
    };
    assert_eq!(search.out_of_reach, [shop.path("deps/libtheirs.so.1")]);
    let text = error.loader_message().unwrap();
    assert!(text.contains("libtheirs.so.1"), "{text}");
    assert_eq!(explain(&user, text).cause(), error.cause());

    let text = shop.write("text.so", "version https://git-lfs.example/spec/v1\n");
    assert_eq!(
        explain(&text, theirs(&text).unwrap_err()).cause().code(),
        "not_a_library"
    );
}
