use std::io::{self, Cursor, ErrorKind};

use opdock_fs::{Batch, FileSystem, FileSystems, Location, Metadata, ReadFile, RegisterError};

/// Every file holds this text.
struct Constant(&'static str);

impl FileSystem for Constant {
    fn open(&self, _: &Location) -> io::Result<(Box<dyn ReadFile>, Metadata)> {
        Ok((
            Box::new(Cursor::new(self.0)),
            Metadata::file(self.0.len() as u64),
        ))
    }
}

fn batch(owner: &'static str, schemes: &[&str]) -> Batch {
    let mut batch = Batch::new(owner);
    for scheme in schemes {
        batch.filesystem(scheme, Constant(owner));
    }
    batch
}

#[test]
fn an_unknown_scheme_lists_the_known_ones() {
    let files = FileSystems::new();
    files.register("Mem", Constant("")).unwrap();
    let error = files.read("GS://bucket/x").unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot read gs://bucket/x: no filesystem has the scheme `gs`; the known schemes are file, mem\n\
         help: add a plugin that provides it"
    );
    assert_eq!(io::Error::from(error).kind(), ErrorKind::Unsupported);
}

#[test]
fn a_taken_scheme_names_both_owners_and_registers_nothing() {
    let files = FileSystems::new();
    files.prepare(batch("first", &["aa"])).unwrap().commit();
    let error = files
        .prepare(batch("second", &["bb", "AA"]))
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("second provides the scheme `aa`, which first already does"),
        "{error}"
    );
    assert!(files.read("bb://x").is_err());
    files.prepare(batch("third", &["bb"])).unwrap().commit();
    assert_eq!(files.read("bb://x").unwrap(), b"third");
    assert!(files.prepare(batch("twice", &["cc", "cc"])).is_err());
}

#[test]
fn a_prepared_batch_is_invisible_and_holds_its_schemes_until_dropped() {
    let files = FileSystems::new();
    let prepared = files.prepare(batch("first", &["aa"])).unwrap();
    assert!(files.read("aa://x").is_err());
    let mut rival = batch("second", &["aa"]);
    rival.overriding(true);
    assert!(files.prepare(rival).is_err());
    drop(prepared);
    assert!(files.prepare(batch("second", &["aa"])).is_ok());
}

#[test]
fn overriding_is_explicit_and_spares_open_files_and_local_ones() {
    let files = FileSystems::new();
    files.prepare(batch("first", &["aa"])).unwrap().commit();
    let reader = files.open("aa://x").unwrap();
    let [mut other, mut local] = ["aa", "file"].map(|scheme| batch("second", &[scheme]));
    other.overriding(true);
    local.overriding(true);
    files.prepare(other).unwrap().commit();
    assert_eq!(files.read("aa://x").unwrap(), b"second");
    assert_eq!(io::read_to_string(reader).unwrap(), "first");
    assert!(matches!(
        files.prepare(local),
        Err(RegisterError::Conflict { .. })
    ));
}

#[test]
fn a_scheme_that_no_uri_can_have_is_refused() {
    for scheme in ["", "c", "s3://", "3s", "é"] {
        let result = FileSystems::new().register(scheme, Constant(""));
        assert!(
            matches!(result, Err(RegisterError::InvalidScheme { .. })),
            "{scheme}"
        );
    }
}

#[test]
fn an_operation_that_a_filesystem_lacks_says_so() {
    let files = FileSystems::new();
    files.register("ro", Constant("text")).unwrap();
    assert_eq!(files.stat("ro://x").unwrap().size(), 4);
    let errors = [
        (files.write("ro://x", "").unwrap_err(), "write"),
        (files.list("ro://x").unwrap_err(), "list"),
        (files.delete("ro://x").unwrap_err(), "delete"),
        (files.rename("ro://x", "ro://y").unwrap_err(), "rename"),
    ];
    for (error, verb) in errors {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(
            error
                .to_string()
                .ends_with(&format!("the ro filesystem cannot {verb}")),
            "{error}"
        );
    }
    assert_eq!(
        files.rename("ro://x", "y").unwrap_err().kind(),
        ErrorKind::CrossesDevices
    );
}

#[test]
fn handles_can_move_between_threads() {
    fn send<T: Send>() {}
    fn share<T: Send + Sync>() {}
    send::<(opdock_fs::Reader, opdock_fs::Writer, opdock_fs::Listing)>();
    share::<(FileSystems, Location, opdock_fs::Error)>();
}

#[test]
fn a_known_scheme_with_one_slash_is_not_a_local_path() {
    let files = FileSystems::new();
    files.register("mem", Constant("x")).unwrap();
    let error = files.read("MEM:/models/x").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("write mem://"), "{error}");
    assert_eq!(
        files.read("other:/x").unwrap_err().kind(),
        ErrorKind::NotFound
    );
}
