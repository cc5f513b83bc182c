//! Cut and mutated libraries never cause a panic, a hang or a large allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;

use opdock_dynlib::{Cause, check, inspect, read_section};
use opdock_fixtures::broken::images;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::Shop;

/// The most that reading one of these small files, and the system's libc, may hold at once.
const ALLOCATION_LIMIT: isize = 8 << 20;

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(bytes: isize) {
    let (held, most) = HELD.get();
    HELD.set((held + bytes, most.max(held + bytes)));
}

// SAFETY: every request goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A small library with a dependency, a run path, and versions both defined and needed.
fn elf(shop: &Shop) -> Vec<u8> {
    shop.write("v.map", "V_1 { run; leaf; };");
    shop.library(
        "libdamage.so",
        "function.c -DNAME=leaf -Wl,--version-script=v.map",
    );
    let flags = "-Wl,--version-script=v.map,-rpath,$ORIGIN,-soname,libseed.so,-z,noseparate-code,-z,norelro";
    fs::read(shop.link(
        "seed.so",
        &format!("function.c -DNAME=run -DCALLS=leaf libdamage.so {flags}"),
    ))
    .unwrap()
}

fn read_every_way(shop: &Shop, bytes: &[u8]) {
    let path = shop.write("damaged.so", bytes);
    HELD.set((0, 0));
    let section = inspect(&path).and_then(|inspection| inspection.section(".opdock", 1 << 16));
    for error in [
        section.err(),
        check(&path).err(),
        read_section(&path, ".dynstr", 1 << 16).err(),
    ]
    .into_iter()
    .flatten()
    {
        assert!(
            !error
                .to_string()
                .contains(|c: char| c.is_control() && c != '\n')
        );
    }
    assert!(
        HELD.get().1 <= ALLOCATION_LIMIT,
        "{} bytes were held",
        HELD.get().1
    );
}

#[test]
fn mutated_libraries_are_read_within_bounds() {
    let shop = Shop::new();
    let mach_o = images::mach_o(b"manifest");
    let value = prop_oneof![
        any::<u64>(),
        0..4096u64,
        (0..64u32).prop_map(|bit| 1 << bit),
        (0..64u64).prop_map(|n| u64::MAX - n)
    ];
    let edits = prop::collection::vec((any::<Index>(), 0..4u32, value), 1..12);
    let cases = std::env::var("PROPTEST_CASES").map_or(1500, |cases| cases.parse().unwrap());
    for seed in [
        elf(&shop),
        images::universal(&mach_o),
        mach_o,
        images::pe(b"manifest"),
    ] {
        let config = Config {
            cases,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(
            &(&edits, prop::option::weighted(0.1, any::<Index>())),
            |(edits, cut)| {
                let mut bytes = seed.clone();
                // Aligned fields of 1, 2, 4 and 8 bytes, as the formats have.
                for (at, log_width, value) in edits {
                    let width = 1 << log_width;
                    bytes[at.index(seed.len() / width) * width..][..width]
                        .copy_from_slice(&value.to_le_bytes()[..width]);
                }
                bytes.truncate(cut.map_or(seed.len(), |cut| cut.index(seed.len())));
                read_every_way(&shop, &bytes);
                Ok(())
            },
        );
        result.unwrap();
    }
}

#[test]
fn a_library_that_is_cut_anywhere_is_reported_as_truncated() {
    let shop = Shop::new();
    let bytes = elf(&shop);
    for end in (1..bytes.len()).filter(|end| *end < 100 || end % 7 == 0) {
        // musl never unloads, so a file that has been loaded must not be written again.
        let path = shop.write(&format!("cut{end}.so"), &bytes[..end]);
        let error = read_section(&path, ".dynstr", 1 << 16).unwrap_err();
        assert!(
            matches!(error.cause(), Cause::Truncated { size, .. } if *size == end as u64),
            "{end}: {error}"
        );
        // Whatever the checks pass, the loader must survive.
        if check(&path).is_ok() {
            crate::harness::open_flags(&path, opdock_dynlib::LoadFlags::UNLOAD).unwrap();
        }
    }
}

#[test]
fn a_huge_table_is_refused_without_being_read() {
    let shop = Shop::new();
    let mut bytes = images::mach_o(b"");
    // The size of the load commands.
    bytes[20..24].copy_from_slice(&(1u32 << 30).to_le_bytes());
    let path = shop.write("huge", bytes);
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len(2 << 30)
        .unwrap();
    HELD.set((0, 0));
    assert!(matches!(
        inspect(path).unwrap_err().cause(),
        Cause::TooLarge { .. }
    ));
    assert!(HELD.get().1 <= ALLOCATION_LIMIT);
}

#[test]
fn the_search_gives_up_after_many_missing_dependencies() {
    let shop = Shop::new();
    shop.link("away/real.so", "ballast.c");
    let mut recipe = "ballast.c -Laway".to_owned();
    for index in 0..40 {
        shop.symlink(&format!("away/libmany{index}.so"), "real.so");
        recipe += &format!(" -lmany{index}");
    }
    let path = shop.link("a.so", &recipe);
    let dependencies = inspect(&path).unwrap().dependencies;
    let missing = dependencies
        .iter()
        .filter(|dependency| dependency.resolution == opdock_dynlib::Resolution::Missing);
    assert_eq!(missing.count(), 32);
    assert!(
        check(&path)
            .unwrap_err()
            .summary()
            .contains("needs libmany0.so")
    );
}
