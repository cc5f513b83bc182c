//! Filesystem plugins, in C and in Rust.

use std::io::ErrorKind;

use opdock::fs::conformance::Suite;
use opdock::{AddError, AddOptions, Runtime, State};
use opdock_fixtures::{Folder, c_filesystem};

use crate::plugins::{add, add_with, bare, load};

/// A runtime with a copy of the C plugin that has its own counters.
fn with_memory(macros: &[&str]) -> (Runtime, Folder) {
    let (runtime, folder) = (bare(), Folder::new());
    add(&runtime, folder.copy(c_filesystem(macros), "libmemory.so")).unwrap();
    (runtime, folder)
}

fn calls(runtime: &Runtime) -> String {
    String::from_utf8(runtime.filesystems().read("mem://calls").unwrap()).unwrap()
}

#[test]
fn the_c_plugin_passes_the_conformance_suite_and_every_handle_is_closed() {
    let (runtime, _folder) = with_memory(&[]);
    let report = Suite::new(runtime.filesystems(), "MEM://tests")
        .listing(2500)
        .run();
    println!("{report}");
    assert!(report.is_complete());
    assert_eq!(runtime.filesystems().list("mem://").unwrap().count(), 0);
    assert_eq!(calls(&runtime), "starts=1 stops=0 handles=0");
}

#[test]
fn a_plugin_is_loaded_by_the_first_use_of_its_scheme() {
    let (runtime, folder) = with_memory(&[]);
    let state = || runtime.modules()[0].state();
    runtime
        .filesystems()
        .write(folder.path().join("x"), "")
        .unwrap();
    let unknown = runtime.filesystems().read("gs://x").unwrap_err();
    assert!(
        unknown
            .to_string()
            .contains("the known schemes are file, mem"),
        "{unknown}"
    );
    assert!(matches!(state(), State::Discovered));
    std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| calls(&runtime)))
            .map(|thread| thread.join().unwrap())
    });
    assert!(matches!(state(), State::Loaded));
    assert_eq!(calls(&runtime), "starts=1 stops=0 handles=0");
}

#[test]
fn a_taken_scheme_is_a_conflict_that_names_both_owners_unless_overridden() {
    let (runtime, folder) = with_memory(&[]);
    runtime.filesystems().write("mem://x", "first").unwrap();
    let rival = folder.copy(c_filesystem(&["NAME=rival"]), "librival.so");
    let error = add(&runtime, &rival).unwrap_err();
    assert!(matches!(error, AddError::Conflict(_)));
    let text = error.to_string();
    assert!(
        ["`mem`", "libmemory.so", "librival.so"]
            .iter()
            .all(|word| text.contains(word)),
        "{text}"
    );
    assert_eq!(runtime.filesystems().read("mem://x").unwrap(), b"first");

    add_with(&runtime, &rival, &AddOptions::new().overriding(true)).unwrap();
    assert_eq!(
        runtime.filesystems().read("mem://x").unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

#[test]
fn a_filesystem_is_stopped_after_its_last_reader_and_each_host_has_its_own() {
    let (first, folder) = with_memory(&[]);
    let second = bare();
    add(&second, folder.path().join("libmemory.so")).unwrap();
    first.filesystems().write("mem://x", "text").unwrap();
    assert!(second.filesystems().stat("mem://x").is_err());
    let reader = first.filesystems().open("mem://x").unwrap();
    drop(first);
    assert_eq!(calls(&second), "starts=2 stops=0 handles=1");
    assert_eq!(std::io::read_to_string(reader).unwrap(), "text");
    assert_eq!(calls(&second), "starts=2 stops=1 handles=0");
}

#[test]
fn a_failed_start_is_retried_by_the_next_use() {
    let (runtime, _folder) = with_memory(&["START_FAILS_ONCE"]);
    let error = runtime.filesystems().read("mem://calls").unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot read mem://calls: the server is still asleep"
    );
    assert_eq!(calls(&runtime), "starts=2 stops=0 handles=0");
}

#[test]
fn a_null_function_is_an_unsupported_operation() {
    let (runtime, _folder) = with_memory(&["READ_ONLY"]);
    let files = runtime.filesystems();
    assert!(files.stat("mem://calls").unwrap().size() > 0);
    assert_eq!(
        files.write("mem://x", "").unwrap_err().to_string(),
        "cannot write mem://x: the mem filesystem cannot write"
    );
    assert_eq!(
        files.list("mem://").unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn a_faulty_table_or_answer_is_an_error_that_names_the_fault() {
    let error = load(&bare(), c_filesystem(&["NO_COMMIT"])).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("the filesystem mem has no `commit`"),
        "{error}"
    );
    for (fault, words) in [
        ("OPEN_DESCRIBES_NOTHING", "exactly one description"),
        ("INFO_HAS_NO_SIZE", "did not set `size`"),
        ("READ_OVERCOUNTS", "read 27 bytes when asked for 26"),
    ] {
        let error = with_memory(&[fault])
            .0
            .filesystems()
            .read("mem://calls")
            .unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_plugin_that_has_vanished_is_not_a_missing_file() {
    let (runtime, folder) = with_memory(&[]);
    drop(folder);
    let error = runtime.filesystems().read("mem://x").unwrap_err();
    assert!(
        error.kind() != ErrorKind::NotFound && error.to_string().contains("libmemory.so"),
        "{error}"
    );
}

#[cfg(unix)]
#[test]
fn a_forked_child_leaves_its_parents_open_files_alone() {
    let (runtime, folder) = with_memory(&[]);
    let (files, path) = (runtime.filesystems(), folder.path().join("x"));
    let mut inherited = Some((
        files.create(&path).unwrap(),
        files.open("mem://calls").unwrap(),
    ));
    opdock_fixtures::in_fork(|| {
        let (local, reader) = inherited.take().unwrap();
        assert!(local.commit().is_err() && std::io::read_to_string(reader).is_err());
        assert!(files.read("mem://calls").unwrap().ends_with(b"handles=1"));
    })
    .unwrap();
    let (local, _reader) = inherited.unwrap();
    local.commit().unwrap();
    assert!(path.exists());
}

mod in_rust {
    use opdock_plugin::filesystem::{FileSystem, Metadata, ReadFile, io_error};
    use opdock_plugin::{Result, Settings};

    use super::*;

    /// Its one file holds its option `text`. It panics where a URI says.
    struct Touchy(String);

    struct Panics;

    impl FileSystem for Touchy {
        const SCHEME: &'static str = "touchy";

        fn start(settings: &Settings) -> Result<Self> {
            Ok(Self(settings.option("text").unwrap_or_default().to_owned()))
        }

        fn open(&self, uri: &str) -> Result<(Box<dyn ReadFile>, Metadata)> {
            match uri {
                "touchy://text" => Ok((
                    Box::new(std::io::Cursor::new(self.0.clone())),
                    Metadata::file(self.0.len() as u64),
                )),
                "touchy://read" => Ok((Box::new(Panics), Metadata::file(1))),
                "touchy://full" => Err(io_error(ErrorKind::StorageFull.into())),
                _ => panic!("in open"),
            }
        }
    }

    impl ReadFile for Panics {
        fn read_at(&mut self, _: u64, _: &mut [u8]) -> Result<usize> {
            panic!("in read")
        }
    }

    impl Drop for Panics {
        fn drop(&mut self) {
            panic!("in drop")
        }
    }

    opdock_plugin::plugin! { name: "touchy-filesystem", filesystems: [Touchy] }

    #[test]
    fn the_sdk_passes_options_and_kinds_and_turns_panics_into_errors() {
        let runtime = bare();
        runtime
            .link_with(PLUGIN, &AddOptions::new().option("text", "hello"))
            .unwrap();
        let files = runtime.filesystems();
        for step in ["open", "read"] {
            let error = files.read(format!("touchy://{step}")).unwrap_err();
            assert!(
                error
                    .to_string()
                    .contains(&format!("the plugin panicked: in {step}")),
                "{error}"
            );
        }
        assert_eq!(
            files.read("touchy://full").unwrap_err().kind(),
            ErrorKind::StorageFull
        );
        assert!(
            files
                .delete("touchy://text")
                .unwrap_err()
                .to_string()
                .ends_with("cannot delete")
        );
        assert_eq!(files.read("touchy://text").unwrap(), b"hello");
    }
}
