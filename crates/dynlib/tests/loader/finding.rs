//! Finding a vendor's library by its stem.

use std::path::PathBuf;

use opdock_dynlib::{Cause, Error, Finder, Library, LoadOptions, Origin, Place, Search};

use opdock_fixtures::Folder;

use crate::harness::{Shop, in_own_process};

fn open(search: &mut Search) -> Result<Library, Error> {
    // SAFETY: only the tests' own libraries have these stems.
    unsafe { search.open(&LoadOptions::new()) }
}

fn names(search: &Search) -> Vec<&str> {
    search
        .candidates()
        .iter()
        .map(|path| path.file_name().unwrap().to_str().unwrap())
        .collect()
}

#[test]
fn the_newest_version_comes_first_unless_versions_are_asked_for() {
    let shop = Shop::new();
    for name in [
        "libvend.so",
        "libvend.so.9",
        "libvend.so.12.4.1",
        "libvend.so.1",
        "libvendor.so.13",
        "libvend.so.14.bak",
    ] {
        shop.link(name, "ballast.c");
    }
    shop.symlink("libvend.so.12", "libvend.so.12.4.1");
    let finder = Finder::new("vend").dir(shop.dir());
    assert_eq!(
        names(&finder.find()),
        [
            "libvend.so.12",
            "libvend.so.9",
            "libvend.so.1",
            "libvend.so"
        ]
    );
    assert_eq!(
        names(&finder.versions(["1", "9"]).find()),
        ["libvend.so.1", "libvend.so.9", "libvend.so"]
    );
}

#[test]
fn a_file_whose_soname_gives_another_version_is_passed_over() {
    let shop = Shop::new();
    shop.library("libvend.so.8", "");
    shop.symlink("libvend.so", "libvend.so.8");
    shop.symlink("libvend.so.9", "libvend.so.8");
    let mut search = Finder::new("vend").versions(["9"]).dir(shop.dir()).find();
    assert!(open(&mut search).unwrap_err().is_not_installed());
    assert_eq!(
        search.trace()[0].other_versions,
        ["libvend.so", "libvend.so.8", "libvend.so.9"].map(|name| shop.path(name))
    );

    shop.link("libbare.so", "ballast.c -Wl,-soname,libbare.so.1.18");
    shop.link("libkept.so.11.8", "ballast.c -Wl,-soname,libkept.so.11.2");
    for (stem, version, is_found) in [
        ("vend", "8", true),
        ("bare", "1", true),
        ("bare", "1.18.2", true),
        ("bare", "1.20", false),
        ("bare", "11", false),
        ("kept", "11.8", true),
    ] {
        let search = Finder::new(stem).versions([version]).dir(shop.dir()).find();
        assert_eq!(!names(&search).is_empty(), is_found, "{stem} {version}");
    }
}

#[test]
fn a_loaded_copy_is_preferred_when_asked_even_if_a_wheel_has_renamed_it() {
    let (wheel, system) = (Folder::new(), Folder::new());
    let library = opdock_fixtures::c_sample();
    system.copy(&library, "libshared.so.7");
    // SAFETY: it is our own fixture.
    unsafe { Library::open(wheel.copy(&library, "libshared-0a1b2c3d.so.6")) }.unwrap();
    let finder = Finder::new("shared").dir(system.path());
    assert_eq!(names(&finder.find()), ["libshared.so.7"]);
    let finder = finder.prefer_loaded(true);
    assert_eq!(
        names(&finder.find()),
        ["libshared-0a1b2c3d.so.6", "libshared.so.7"]
    );
    assert_eq!(names(&finder.versions(["7"]).find()), ["libshared.so.7"]);
}

#[test]
#[cfg_attr(
    target_env = "musl",
    ignore = "musl has no libm, and no other library is sure to be there"
)]
fn a_system_library_is_found_through_the_loader() {
    let mut search = Finder::new("m").find();
    assert!(open(&mut search).unwrap().has_symbol("cos"));
    assert!(
        search
            .trace()
            .iter()
            .any(|step| step.origin == Origin::Loader && !step.found.is_empty())
    );
}

#[test]
fn an_absent_library_is_not_installed_and_the_error_says_what_was_there() {
    let shop = Shop::new();
    shop.link("libvend.so.13", "ballast.c");
    shop.link("libvend.so.12", "ballast.c");
    shop.retarget("libvend.so.12");
    let error = open(&mut Finder::new("vend").versions(["12"]).dir(shop.dir()).find()).unwrap_err();
    assert!(error.is_not_installed());
    let Cause::NotInstalled { search, .. } = error.cause() else {
        panic!("{error}")
    };
    assert_eq!(search.other_versions, [shop.path("libvend.so.13")]);
    assert_eq!(search.passed_over[0].0, shop.path("libvend.so.12"));
    assert_eq!(
        search.searched.contains(&Place::Cache),
        cfg!(target_env = "gnu")
    );
}

#[test]
fn a_candidate_that_fails_gives_way_to_the_next_and_stays_in_the_trace() {
    let shop = Shop::new();
    shop.write("libvend.so.3", "");
    shop.link("libvend.so.2", "function.c -DNAME=run -DCALLS=nowhere");
    let finder = Finder::new("vend").dir(shop.dir());
    assert!(matches!(
        open(&mut finder.find()).unwrap_err().cause(),
        Cause::UndefinedSymbol { .. }
    ));

    let oldest = shop.link("libvend.so.1", "ballast.c");
    let mut search = finder.find();
    assert_eq!(open(&mut search).unwrap().path(), oldest);
    let line = search.trace()[0].to_string();
    assert!(
        ["found libvend.so.1", "is empty", "undefined symbol nowhere"]
            .iter()
            .all(|part| line.contains(part)),
        "{line}"
    );
}

#[test]
fn an_override_is_exact_and_never_falls_back() {
    in_own_process(
        &[("VEND_LIBRARY", "@/absent.so"), ("UNSET_LIBRARY", "")],
        |shop| {
            drop((
                shop.link("libvend.so", "ballast.c"),
                shop.link("any-name", "ballast.c"),
            ))
        },
        |shop| {
            let finder = Finder::new("vend").dir(shop.path("."));
            assert_eq!(
                names(&finder.clone().override_var("UNSET_LIBRARY").find()),
                ["libvend.so"]
            );
            let finder = finder.override_var("VEND_LIBRARY");
            assert_eq!(
                open(&mut finder.find()).unwrap_err().path(),
                shop.path("absent.so")
            );
            assert_eq!(
                finder.exact("any-name").find().candidates(),
                [shop.path("any-name")]
            );
        },
    );
}

#[test]
fn toolkits_and_python_environments_are_searched_only_when_asked() {
    let in_order = [
        "path/libvend.so.1",
        "cuda/lib64/libvend.so.1",
        "rocm/lib/libvend.so.1",
        "conda/targets/x86_64-linux/lib/libvend.so",
        "venv/lib/python3.12/site-packages/nvidia/cu13/lib/libvend.so.13",
        "venv/lib/python3.12/site-packages/vend/capi/libvend.so.1.32.0",
    ];
    let variables = [
        ("LD_LIBRARY_PATH", ".:@/path"),
        ("CUDA_HOME", "@/cuda"),
        ("CUDA_PATH", "."),
        ("ROCM_PATH", "@/rocm"),
        ("CONDA_PREFIX", "@/conda"),
        ("VIRTUAL_ENV", "@/venv"),
    ];
    let never = [
        "libvend.so.1",
        "lib/libvend.so.1",
        "cuda/lib64/stubs/libvend.so",
    ];
    in_own_process(
        &variables,
        |shop| {
            in_order
                .iter()
                .chain(&never)
                .for_each(|name| drop(shop.link(name, "ballast.c")))
        },
        |shop| {
            let expected: Vec<PathBuf> = in_order.iter().map(|name| shop.path(name)).collect();
            assert_eq!(Finder::new("vend").find().candidates(), &expected[..1]);
            assert_eq!(
                Finder::new("vend").environment(true).find().candidates(),
                expected
            );
        },
    );
}
