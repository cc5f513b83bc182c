//! Reading folders, sections and tables without running code.

use std::fs;

use opdock_dynlib::{
    Cause, FileId, Format, Resolution, Symbol, inspect, is_shared_library_name, read_section,
    scan_dir,
};
use opdock_fixtures::broken::{Fault, images};

use crate::harness::{Shop, open};

#[test]
fn only_names_that_end_in_so_or_a_version_are_libraries() {
    for name in [
        "x.so",
        "x.so.1",
        "libx.so.1.2.3",
        "x.cpython-312.so",
        "a.so.d/x.so",
    ] {
        assert!(is_shared_library_name(name), "{name}");
    }
    for name in [
        "x.so.",
        "x.so.bak",
        "x.sox",
        "so",
        "",
        "x.dll",
        "x.so.1/readme",
        "x.so.é",
    ] {
        assert!(!is_shared_library_name(name), "{name}");
    }
}

#[test]
fn a_folder_is_listed_sorted_with_its_dangling_links() {
    let shop = Shop::new();
    for name in ["c.so.1", "a.so", "notes.txt", "a.so.bak", "below/d.so"] {
        shop.write(name, "");
    }
    shop.symlink("b.so", "nowhere");
    assert_eq!(
        scan_dir(shop.dir()).unwrap(),
        ["a.so", "b.so", "c.so.1"].map(|name| shop.path(name))
    );
}

#[test]
fn a_file_has_one_identity_by_any_path_or_link() {
    let shop = Shop::new();
    let id = FileId::of(shop.write("a", "same")).unwrap();
    fs::hard_link(shop.path("a"), shop.path("hard")).unwrap();
    for path in [
        shop.symlink("soft", "a"),
        shop.path("hard"),
        shop.path("./a"),
    ] {
        assert_eq!(FileId::of(path).unwrap(), id);
    }
    assert_ne!(FileId::of(shop.write("b", "same")).unwrap(), id);
}

#[test]
fn a_section_is_read_up_to_a_limit_and_no_code_runs() {
    let shop = Shop::new();
    let path = shop.link("a.so", "ballast.c constructor.c -DBEHAVIOUR=abort");
    let data = read_section(&path, ".rodata", 1 << 20).unwrap().unwrap();
    assert!(data.len() >= 200_000 && data.contains(&0xba));
    assert_eq!(
        read_section(&path, ".rodata", data.len() as u64)
            .unwrap()
            .as_ref(),
        Some(&data)
    );
    assert!(matches!(
        read_section(&path, ".rodata", 100).unwrap_err().cause(),
        Cause::TooLarge { limit: 100, .. }
    ));
    assert_eq!(read_section(&path, ".rodat", 100).unwrap(), None);
}

#[test]
fn reading_a_section_gives_the_causes_that_loading_does() {
    for name in [
        "lfs_pointer",
        "named_pipe",
        "pie_executable",
        "truncated",
        "wrong_machine",
        "mach_o",
        "dangling_symlink",
    ] {
        let shop = Shop::new();
        let path = Fault::named(name).build(shop.dir());
        assert_eq!(
            read_section(&path, ".x", 1).unwrap_err().to_string(),
            open(&path).unwrap_err().to_string()
        );
    }
}

#[test]
fn a_section_that_a_download_lost_is_not_reported_as_absent() {
    let shop = Shop::new();
    let path = Fault::named("unfinished_download").build(shop.dir());
    assert!(matches!(
        read_section(path, ".x", 1).unwrap_err().cause(),
        Cause::Malformed { .. }
    ));
}

fn names(symbols: &[Symbol]) -> Vec<&str> {
    symbols.iter().map(|symbol| symbol.name.as_str()).collect()
}

#[test]
fn an_elf_library_is_described_with_its_whole_tree() {
    let shop = Shop::new();
    shop.write("v.map", "LEAF_1.0 { leaf; };");
    shop.library("libgone.so", "");
    let leaf = shop.library(
        "libdescribed.so",
        "function.c -DNAME=leaf libgone.so -Wl,--version-script=v.map",
    );
    let top = inspect(shop.library(
        "libtop.so.2",
        "function.c -DNAME=run -DCALLS=leaf libdescribed.so",
    ))
    .unwrap();
    assert_eq!(
        (top.soname.as_deref(), top.runpath.as_deref()),
        (Some("libtop.so.2"), Some("$ORIGIN"))
    );
    assert!(
        names(&top.exports).contains(&"run") && top.needed_versions.contains(&"LEAF_1.0".into())
    );
    assert!(
        top.imports
            .iter()
            .any(|symbol| symbol.name == "leaf" && symbol.version.as_deref() == Some("LEAF_1.0"))
    );

    shop.remove("libgone.so");
    let dependencies = inspect(&top.path).unwrap().dependencies;
    assert_eq!(dependencies[0].resolution, Resolution::Found(leaf.clone()));
    let gone = dependencies
        .iter()
        .find(|dependency| dependency.name == "libgone.so")
        .unwrap();
    assert_eq!(
        (&gone.resolution, gone.needed_by.as_ref()),
        (&Resolution::Missing, Some(&leaf))
    );
}

#[test]
fn symbols_are_found_without_section_headers() {
    let shop = Shop::new();
    for style in ["gnu", "sysv"] {
        let path = shop.link(
            "a.so",
            &format!("constructor.c -DBEHAVIOUR=hang -Wl,--hash-style={style}"),
        );
        let whole = inspect(&path).unwrap();
        // Zeroes e_shnum.
        shop.edit("a.so", |bytes| {
            bytes[if cfg!(target_pointer_width = "64") {
                60
            } else {
                48
            }..][..2]
                .fill(0)
        });
        let stripped = inspect(&path).unwrap();
        assert!(whole.exports.len() > 10);
        assert_eq!(
            (stripped.exports, stripped.imports),
            (whole.exports, whole.imports)
        );
    }
}

#[test]
fn libraries_for_macos_and_windows_are_described() {
    let shop = Shop::new();
    let mach_o = images::mach_o(b"hello");
    let cases = [
        (
            images::universal(&mach_o),
            Format::MachO,
            "_scale",
            "_malloc",
            "/usr/lib/libSystem.B.dylib",
        ),
        (
            mach_o,
            Format::MachO,
            "_scale",
            "_malloc",
            "/usr/lib/libSystem.B.dylib",
        ),
        (
            images::pe(b"hello"),
            Format::Pe,
            "scale",
            "malloc",
            "ucrtbase.dll",
        ),
    ];
    for (bytes, format, export, import, dependency) in cases {
        let inspection = inspect(shop.write("library", &bytes)).unwrap();
        assert_eq!(inspection.platform.format, format);
        assert_eq!(
            (names(&inspection.exports), names(&inspection.imports)),
            (vec![export], vec![import])
        );
        assert_eq!(inspection.dependencies[0].name, dependency);
        assert_eq!(
            inspection.section(".opdock", 100).unwrap().unwrap(),
            b"hello"
        );

        let error = inspect(shop.write("library", &bytes[..bytes.len() - 300])).unwrap_err();
        assert!(matches!(error.cause(), Cause::Truncated { .. }), "{error}");
    }
}

#[test]
fn a_symbol_that_expands_without_bound_is_left_mangled() {
    // Each template argument list repeats the one before it twice.
    let mut symbol = "_Z1f1aIiE".to_owned();
    for index in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars() {
        symbol += &format!("S_IS{index}_S{index}_E");
    }
    assert_eq!(opdock_dynlib::demangle(&symbol), symbol);
    assert_eq!(
        opdock_dynlib::demangle("_Z1f1aIiES_IS0_S0_E"),
        "f(a<int>, a<a<int>, a<int> >)"
    );
    assert_eq!(opdock_dynlib::demangle("i"), "i");
}
