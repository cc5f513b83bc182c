//! Filesystems that misbehave.

use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Write};
use std::path::PathBuf;

use opdock_fs::conformance::{Suite, Verdict};
use opdock_fs::{Entry, FileSystem, FileSystems, Location, Metadata, Page, ReadFile, WriteFile};

/// The URI says how.
struct Faulty;

struct Full;

impl WriteFile for Full {
    fn write(&mut self, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::StorageFull.into())
    }

    fn commit(self: Box<Self>) -> io::Result<()> {
        panic!("a file with a hole in it was committed")
    }
}

impl FileSystem for Faulty {
    fn open(&self, file: &Location) -> io::Result<(Box<dyn ReadFile>, Metadata)> {
        let size = match file.uri().unwrap() {
            "bad://short" => 10,
            "bad://huge" => u64::MAX,
            uri => {
                return Err(io::Error::new(
                    ErrorKind::TimedOut,
                    format!("GET {uri} timed out"),
                ));
            }
        };
        Ok((Box::new(Cursor::new("abc")), Metadata::file(size)))
    }

    fn create(&self, _: &Location) -> io::Result<Box<dyn WriteFile>> {
        Ok(Box::new(Full))
    }

    fn list(&self, folder: &Location, _: Option<&str>) -> io::Result<Page> {
        Ok(match folder.uri().unwrap() {
            "bad://loop" => Page::new(Vec::new(), Some("again".to_owned())),
            _ => Page::new(vec![Entry::new("../x", Metadata::file(0))], None),
        })
    }
}

fn faulty() -> FileSystems {
    let files = FileSystems::new();
    files.register("bad", Faulty).unwrap();
    files
}

#[test]
fn a_file_that_ends_early_is_an_error_and_its_copy_is_not_made() {
    let folder = tempfile::tempdir().unwrap();
    let error = faulty()
        .copy("bad://short", folder.path().join("x"))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot read bad://short: it should have 10 bytes, but ended after 3"
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_size_beyond_memory_is_an_error() {
    assert_eq!(
        faulty().read("bad://huge").unwrap_err().kind(),
        ErrorKind::OutOfMemory
    );
}

#[test]
fn a_writer_that_failed_cannot_be_committed() {
    let mut writer = faulty().create("bad://x").unwrap();
    assert_eq!(
        writer.write_all(&[0; 1 << 17]).unwrap_err().kind(),
        ErrorKind::StorageFull
    );
    assert!(writer.append(b"x").is_err());
    assert!(
        writer
            .commit()
            .unwrap_err()
            .to_string()
            .contains("an earlier write failed")
    );
}

#[test]
fn a_listing_that_loops_or_leaves_its_folder_is_an_error() {
    let results: Vec<_> = faulty().list("bad://loop").unwrap().collect();
    assert!(matches!(&results[..], [Err(error)] if error.kind() == ErrorKind::InvalidData));
    assert_eq!(
        faulty().list("bad://up").unwrap_err().kind(),
        ErrorKind::InvalidData
    );
}

#[test]
fn secrets_that_a_filesystem_repeats_are_hidden() {
    let error = faulty()
        .read("bad://me:hunter2@host/x?sig=hunter2")
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(
        !format!("{error} {error:?}").contains("hunter2"),
        "{error:?}"
    );
}

/// Writes straight to the destination, and reads whatever is there now.
struct Naive(PathBuf);

struct Direct(File);

impl Naive {
    fn path(&self, location: &Location) -> PathBuf {
        self.0.join(&location.uri().unwrap()["naive://".len()..])
    }
}

impl FileSystem for Naive {
    fn open(&self, file: &Location) -> io::Result<(Box<dyn ReadFile>, Metadata)> {
        let file = File::open(self.path(file))?;
        let size = file.metadata()?.len();
        Ok((Box::new(Direct(file)), Metadata::file(size)))
    }

    fn create(&self, file: &Location) -> io::Result<Box<dyn WriteFile>> {
        fs::create_dir_all(self.path(file).parent().unwrap())?;
        Ok(Box::new(Direct(File::create(self.path(file))?)))
    }
}

impl ReadFile for Direct {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Seek::seek(&mut self.0, io::SeekFrom::Start(offset))?;
        io::Read::read(&mut self.0, buffer)
    }
}

impl WriteFile for Direct {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    fn commit(self: Box<Self>) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_conformance_suite_finds_what_a_naive_filesystem_gets_wrong() {
    let (folder, files) = (tempfile::tempdir().unwrap(), FileSystems::new());
    files
        .register("naive", Naive(folder.path().to_owned()))
        .unwrap();
    let report = Suite::new(&files, "naive://root").run();
    let failed = report
        .checks()
        .filter(|(_, verdict)| matches!(verdict, Verdict::Failed(_)));
    assert_eq!(
        failed.map(|(name, _)| name).collect::<Vec<_>>(),
        [
            "a reader never mixes two versions",
            "a write is invisible until it is committed",
            "a dropped write leaves things as they were",
            "a large file is written in pieces of any size",
            "of two writes to one name, the later commit wins whole",
        ],
        "{report}"
    );
    assert!(!report.is_success());
    assert!(!Suite::new(&files, "unknown://x").run().is_success());
}
