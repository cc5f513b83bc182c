//! The cache by itself, with entries of one small file.
#![cfg(unix)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use opdock_cache::{Cache, Entry, Error, Key, Lookup};
use opdock_fixtures::Folder;

fn cache_in(folder: &Folder) -> Cache {
    Cache::new(folder.path().join("cache"))
}

fn key(model: &str) -> Key {
    Key::new(model, model).with("engine", "1.0")
}

fn read(entry: &Entry) -> std::io::Result<String> {
    fs::read_to_string(entry.path().join("code"))
}

/// The content of the key's entry, or else the reason for the miss once `code` has been published.
fn get(cache: &Cache, key: &Key, code: &str) -> Result<String, String> {
    match cache.look_up(key, read).unwrap() {
        Lookup::Hit(found) => Ok(found),
        Lookup::Miss(miss) => {
            let draft = miss.draft.unwrap();
            fs::write(draft.path().join("code"), code).unwrap();
            draft.publish([("a\tnote".into(), "é\n".into())]).unwrap();
            Err(miss.reason)
        }
    }
}

/// Every file below `folder`, by its relative path.
fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for item in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(item.file_name());
        match item.path().is_dir() {
            true => found.extend(files(&item.path()).iter().map(|it| name.join(it))),
            false => found.push(name),
        }
    }
    found.sort();
    found
}

#[test]
fn the_sample_of_version_1_is_still_read_and_is_what_would_be_written() {
    let (sample, folder) = (opdock_fixtures::source("cache-1"), Folder::new());
    let key = Key::new("sample.txt", "a\\b").with("engine", "1.0");
    let written = cache_in(&folder);
    get(&written, &key, "compiled\n").unwrap_err();
    assert_eq!(files(written.folder()), files(&sample));

    // The copy has the modes that a checkout may lack.
    let copy = Cache::new(folder.path().join("copy"));
    for name in files(&sample) {
        let file = folder.copy(sample.join(&name), &format!("copy/{}", name.display()));
        for path in file.ancestors().take(4) {
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
    }
    assert_eq!(get(&copy, &key, "other").unwrap(), "compiled\n");
    let entry = &copy.entries().unwrap()[0];
    assert!(entry.notes().eq([("a\\tnote", "é\\n")]));
}

#[test]
fn a_miss_names_the_facts_that_differ_from_the_nearest_entry() {
    let folder = Folder::new();
    let miss = |key| get(&cache_in(&folder), &key, "").unwrap_err();
    assert_eq!(miss(key("a")), "it has no entry for this model");
    assert!(
        miss(key("a").with("engine", "2").with("cpu", "x")).ends_with("differs in: cpu, engine")
    );
    assert!(miss(key("a").with("engine", "2").with("cpu", "y")).ends_with("differs in: cpu"));
    assert!(miss(key("a").with("model", "edited")).ends_with("differs in: model"));
    assert_eq!(miss(key("b")), "it has no entry for this model");
}

#[test]
fn any_damage_is_a_miss_and_is_repaired() {
    let folder = Folder::new();
    let (cache, key) = (cache_in(&folder), key("a"));
    get(&cache, &key, "right").unwrap_err();
    let repair = || {
        assert!(get(&cache, &key, "right").unwrap_err().contains("unusable"));
        assert_eq!(get(&cache, &key, "").unwrap(), "right");
    };
    for file in files(cache.folder())
        .iter()
        .map(|it| cache.folder().join(it))
    {
        let whole = fs::read(&file).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for damaged in [&changed, &whole[..at]] {
                fs::write(&file, damaged).unwrap();
                repair();
            }
        }
        fs::set_permissions(&file, Permissions::from_mode(0o666)).unwrap();
        repair();
        fs::remove_file(&file).unwrap();
        repair();
        fs::remove_file(&file).unwrap();
        opdock_fixtures::printed_by(std::process::Command::new("mkfifo").arg(&file));
        repair();
    }
    assert_eq!(cache.entries().unwrap().len(), 1);
}

#[test]
fn an_entry_that_its_reader_refuses_is_replaced() {
    let folder = Folder::new();
    let (cache, key) = (cache_in(&folder), key("a"));
    get(&cache, &key, "old").unwrap_err();
    let Lookup::<()>::Miss(miss) = cache.look_up(&key, |_| Err("too old")).unwrap() else {
        panic!("it was refused");
    };
    assert!(miss.reason.ends_with("too old"));
    let draft = miss.draft.unwrap();
    fs::write(draft.path().join("code"), "new").unwrap();
    draft.publish([]).unwrap();
    assert_eq!(get(&cache, &key, "").unwrap(), "new");
    assert_eq!(cache.entries().unwrap().len(), 1);
}

#[test]
fn threads_that_want_one_entry_build_it_once() {
    let folder = Folder::new();
    let cache = cache_in(&folder);
    for round in 0..20 {
        let (key, start, builds) = (
            key(&round.to_string()),
            Barrier::new(8),
            AtomicUsize::new(0),
        );
        let want = || {
            start.wait();
            match get(&cache, &key, "code") {
                Ok(found) => assert_eq!(found, "code"),
                Err(_) => _ = builds.fetch_add(1, Ordering::Relaxed),
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(want)));
        assert_eq!(builds.into_inner(), 1);
    }
}

#[test]
fn the_least_recently_used_go_first_and_one_too_large_displaces_none() {
    let (folder, code) = (Folder::new(), "x".repeat(10_000));
    let cache = cache_in(&folder).with_limit(35_000);
    for model in ["a", "b", "c", "a", "d"] {
        let _ = get(&cache, &key(model), &code);
    }
    let Lookup::Miss(miss) = cache.look_up(&key("large"), read).unwrap() else {
        panic!("it is new");
    };
    let draft = miss.draft.unwrap();
    fs::write(draft.path().join("code"), code.repeat(4)).unwrap();
    assert!(matches!(draft.publish([]), Err(Error::TooLarge { .. })));
    let entries = cache.entries().unwrap();
    assert!(entries.iter().flat_map(Entry::label).eq(["d", "a", "c"]));
    assert_eq!(files(cache.folder()).len(), 6);
}

#[test]
fn clearing_removes_what_the_killed_left_but_no_live_draft_and_nothing_foreign() {
    let folder = Folder::new();
    let (cache, stem) = (cache_in(&folder), "0".repeat(32));
    get(&cache, &key("a"), "code").unwrap_err();
    let outside = folder.write("outside/file", "");
    let link = cache.folder().join(format!("opdock-1/{stem}.{stem}"));
    std::os::unix::fs::symlink(outside.parent().unwrap(), link).unwrap();
    folder.write(&format!("cache/opdock-1/{stem}.draft/code"), "");
    let foreign = ["notes.txt", "opdock-1/notes.lock", "opdock-2/later"].map(PathBuf::from);
    (foreign.iter()).for_each(|it| _ = folder.write(&format!("cache/{}", it.display()), ""));
    let Lookup::Miss(building) = cache.look_up(&key("b"), read).unwrap() else {
        panic!("it is new");
    };

    assert_eq!(cache.clear().unwrap().len(), 2);
    assert!(building.draft.as_ref().unwrap().path().is_dir());
    drop(building);
    assert_eq!(files(cache.folder()), foreign);
    assert!(outside.exists());
}

#[test]
fn a_folder_that_others_can_write_is_refused() {
    let folder = Folder::new();
    let cache = cache_in(&folder);
    get(&cache, &key("a"), "code").unwrap_err();
    for path in [cache.folder(), &cache.folder().join("opdock-1")] {
        for mode in [0o775, 0o757, 0o1777] {
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
            assert!(matches!(
                cache.look_up(&key("a"), read),
                Err(Error::Writable { .. })
            ));
            assert!(cache.clear().is_err());
        }
        fs::set_permissions(path, Permissions::from_mode(0o555)).unwrap();
        assert_eq!(get(&cache, &key("a"), "").unwrap(), "code");
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
}
