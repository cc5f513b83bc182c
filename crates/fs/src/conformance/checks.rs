//! The checks themselves.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use crate::{Cause, Error, FileSystems, Location};

type Outcome<T = ()> = Result<T, Stop>;
type Check = fn(&Scratch<'_>) -> Outcome;

/// Every check, by name. The first must be that of reading: a report needs it to have passed.
pub(super) const CHECKS: &[(&str, Check)] = &[
    ("a file of any size reads back whole", whole_files),
    ("a range gives exactly its bytes, in any order", ranges),
    ("reads follow seeks", seeks),
    ("stat gives a file's size", stat_of_files),
    ("a missing file is not found", missing_files),
    (
        "names keep spaces, percent signs and non-ASCII letters",
        names,
    ),
    ("a reader never mixes two versions", versions),
    ("threads read at the same time", threads),
    ("a write is invisible until it is committed", commits),
    ("a dropped write leaves things as they were", drops),
    (
        "a large file is written in pieces of any size",
        large_writes,
    ),
    (
        "of two writes to one name, the later commit wins whole",
        rivals,
    ),
    ("a listing gives what is directly inside", listings),
    ("a long listing gives every file once", long_listings),
    ("a folder is not a file, nor a file a folder", folders),
    ("delete removes one file", deletes),
    ("rename moves a file, and replaces another", renames),
];

/// A size above the one at which object stores start to upload in parts.
const LARGE: usize = (9 << 20) + 17;

pub(super) enum Stop {
    Unsupported(String),
    Failed(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error.cause() {
            Cause::UnknownScheme { .. } => Self::Failed(error.to_string()),
            cause if error.kind() == ErrorKind::Unsupported => Self::Unsupported(cause.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// One check's folder.
pub(super) struct Scratch<'a> {
    pub(super) files: &'a FileSystems,
    pub(super) folder: Location,
    pub(super) writable: Location,
    pub(super) listed: usize,
    pub(super) used: RefCell<BTreeSet<String>>,
}

impl Scratch<'_> {
    fn at(&self, name: &str) -> Location {
        self.used.borrow_mut().insert(name.to_owned());
        self.folder.join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> Outcome<Location> {
        self.files.write(self.writable.join(name), bytes)?;
        Ok(self.at(name))
    }

    /// The names in `folder`, sorted, with a `/` after each one that is a folder.
    fn names_in(&self, folder: &Location) -> Outcome<Vec<String>> {
        let mut names = Vec::new();
        for entry in self.files.list(folder)? {
            let entry = entry?;
            let slash = if entry.metadata().is_folder() {
                "/"
            } else {
                ""
            };
            names.push(format!("{}{slash}", entry.name().display()));
        }
        names.sort();
        Ok(names)
    }

    /// Checks the folder's listing, if the filesystem can list.
    fn lists(&self, what: &str, expected: &[&str]) -> Outcome {
        match self.names_in(&self.folder) {
            Err(Stop::Unsupported(_)) => Ok(()),
            names => equal(what, names?, expected),
        }
    }

    fn holds(&self, what: &str, file: &Location, expected: impl AsRef<[u8]>) -> Outcome {
        same_bytes(what, &self.files.read(file)?, expected.as_ref())
    }

    pub(super) fn clean(&self) {
        for name in self.used.borrow().iter() {
            // Failures are expected: some files were never made, and not every filesystem deletes.
            let _ = opdock_once::catch_panic(|| self.files.delete(self.writable.join(name)));
        }
    }
}

/// Pseudo-random bytes, so that a range read from the wrong offset does not match.
fn noise(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 8);
    let mut state = seed;
    while bytes.len() < len {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        bytes.extend_from_slice(&(state ^ state >> 32).to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

fn equal<A: PartialEq<B> + Debug, B: Debug>(what: &str, found: A, expected: B) -> Outcome {
    if found == expected {
        return Ok(());
    }
    Err(Stop::Failed(format!(
        "{what}: expected {expected:?}, but got {found:?}"
    )))
}

fn same_bytes(what: &str, found: &[u8], expected: &[u8]) -> Outcome {
    equal(&format!("the size of {what}"), found.len(), expected.len())?;
    if found == expected {
        return Ok(());
    }
    let first = found
        .iter()
        .zip(expected)
        .take_while(|(a, b)| a == b)
        .count();
    Err(Stop::Failed(format!("{what} is wrong from byte {first}")))
}

fn refused<T>(what: &str, result: Result<T, Error>, kinds: &[ErrorKind]) -> Outcome {
    let found = match result {
        Ok(_) => "it succeeded".to_owned(),
        Err(error) if kinds.contains(&error.kind()) => return Ok(()),
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error.into()),
        Err(error) => format!("it was {:?}: {error}", error.kind()),
    };
    Err(Stop::Failed(format!(
        "{what} should fail with {kinds:?}, but {found}"
    )))
}

fn not_found<T>(what: &str, result: Result<T, Error>) -> Outcome {
    refused(what, result, &[ErrorKind::NotFound])
}

fn whole_files(s: &Scratch<'_>) -> Outcome {
    for len in [0, 1, 4095, 65_536, 262_144, 262_145, 1_500_000] {
        let bytes = noise(len, 1);
        s.holds(
            &format!("a file of {len} bytes"),
            &s.put(&len.to_string(), &bytes)?,
            &bytes,
        )?;
    }
    Ok(())
}

fn ranges(s: &Scratch<'_>) -> Outcome {
    const LEN: usize = 3_000_000;
    let bytes = noise(LEN, 2);
    let mut reader = s.files.open(s.put("file", &bytes)?)?;
    let ranges = [
        (LEN - 1, LEN),
        (0, 1),
        (1, 70_000),
        (5, 5),
        (2_500_000, 2_500_100),
        (2_500_050, 2_600_000),
        (100_000, 1_400_000),
        (LEN - 10, LEN + 10),
        (LEN, LEN + 1),
        (LEN + 5, LEN + 9),
        (0, LEN),
    ];
    for (start, end) in ranges {
        let found = reader.read_range(start as u64..end as u64)?;
        same_bytes(
            &format!("the range {start}..{end}"),
            &found,
            &bytes[start.min(LEN)..end.min(LEN)],
        )?;
    }
    Ok(())
}

fn seeks(s: &Scratch<'_>) -> Outcome {
    let bytes = noise(400_000, 3);
    let mut reader = s.files.open(s.put("file", &bytes)?)?;
    for to in [
        SeekFrom::End(-300),
        SeekFrom::Start(7),
        SeekFrom::Current(300_000),
        SeekFrom::Current(-1000),
    ] {
        let start = reader.seek(to)? as usize;
        let mut found = [0; 300];
        reader.read_exact(&mut found)?;
        same_bytes(
            &format!("the read after {to:?}"),
            &found,
            &bytes[start..start + 300],
        )?;
    }
    Ok(())
}

fn stat_of_files(s: &Scratch<'_>) -> Outcome {
    let mut versions = Vec::new();
    for len in [1234, 0] {
        let metadata = s.files.stat(s.put("file", noise(len, 4))?)?;
        equal("the size", metadata.size(), len as u64)?;
        equal("whether it is a folder", metadata.is_folder(), false)?;
        versions.extend(metadata.version().map(str::to_owned));
    }
    equal(
        "whether two contents have one version",
        matches!(&versions[..], [a, b] if a == b),
        false,
    )
}

fn missing_files(s: &Scratch<'_>) -> Outcome {
    s.put("present", "x")?;
    for name in ["absent", "pres", "absent/file"] {
        not_found(&format!("opening `{name}`"), s.files.open(s.at(name)))?;
        not_found(&format!("stat of `{name}`"), s.files.stat(s.at(name)))?;
    }
    Ok(())
}

fn names(s: &Scratch<'_>) -> Outcome {
    let mut names = [
        "a b",
        "a%20b",
        "a+b",
        "100%",
        "x#y&z=1",
        "模型 ü.onnx",
        "it's (1)",
        ".hidden",
    ];
    names.sort_unstable();
    for name in names {
        s.put(name, name)?;
    }
    for name in names {
        s.holds(&format!("`{name}`"), &s.at(name), name)?;
    }
    s.lists("the listing", &names)
}

fn versions(s: &Scratch<'_>) -> Outcome {
    let old = noise(3_000_000, 5);
    // Without version tags, a change within one second is only noticed if the size changes too.
    let is_tagged = s.files.stat(s.put("file", "x")?)?.version().is_some();
    let new = noise(old.len() + usize::from(!is_tagged), 6);
    let file = s.put("file", &old)?;
    let mut reader = s.files.open(&file)?;
    same_bytes(
        "the first range",
        &reader.read_range(1_000_000..1_000_010)?,
        &old[1_000_000..1_000_010],
    )?;
    s.put("file", &new)?;
    for start in [2_900_000, 0] {
        match reader.read_range(start as u64..start as u64 + 10) {
            Ok(found) => same_bytes("a range after the change", &found, &old[start..start + 10])?,
            error => refused(
                "a range after the change",
                error,
                &[ErrorKind::StaleNetworkFileHandle],
            )?,
        }
    }
    s.holds("a new reader's file", &file, new)
}

fn threads(s: &Scratch<'_>) -> Outcome {
    let bytes = noise(600_000, 7);
    let (files, file) = (s.files, s.put("file", &bytes)?);
    let read = || same_bytes("a thread's copy", &files.read(&file)?, &bytes);
    std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(read));
        let outcomes = threads.map(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        outcomes.into_iter().collect()
    })
}

fn commits(s: &Scratch<'_>) -> Outcome {
    let (bytes, old, new) = (noise(200_000, 8), s.put("old", "before")?, s.at("new"));
    let mut writers = [s.files.create(&old)?, s.files.create(&new)?];
    writers
        .iter_mut()
        .try_for_each(|writer| writer.append(&bytes))?;
    s.holds("a file that is being replaced", &old, "before")?;
    not_found("stat before the commit", s.files.stat(&new))?;
    s.lists("the listing before the commit", &["old"])?;
    writers.into_iter().try_for_each(|writer| writer.commit())?;
    s.holds("the replaced file", &old, &bytes)?;
    s.holds("the new file", &new, &bytes)
}

fn drops(s: &Scratch<'_>) -> Outcome {
    let (old, new) = (s.put("old", "before")?, s.at("new"));
    s.files.create(&old)?.append(&noise(LARGE, 9))?;
    s.files.create(&new)?.append(&noise(100_000, 9))?;
    s.holds("the file that was not replaced", &old, "before")?;
    not_found("stat of the dropped file", s.files.stat(&new))?;
    s.lists("the listing", &["old"])
}

fn large_writes(s: &Scratch<'_>) -> Outcome {
    let (bytes, file) = (noise(LARGE, 10), s.at("deep/er/file"));
    let mut writer = s.files.create(&file)?;
    let mut rest = &bytes[..];
    for len in [0, 1, 65_535, 3, 5 << 20, 70_001, 0, LARGE] {
        let (piece, later) = rest.split_at(len.min(rest.len()));
        writer.append(piece)?;
        rest = later;
    }
    not_found("stat before the commit", s.files.stat(&file))?;
    writer.commit()?;
    s.holds("the file", &file, bytes)
}

fn rivals(s: &Scratch<'_>) -> Outcome {
    let (file, a, b) = (s.at("file"), noise(300_000, 11), noise(200_000, 12));
    let (mut first, mut second) = (s.files.create(&file)?, s.files.create(&file)?);
    first.append(&a)?;
    second.append(&b)?;
    first.commit()?;
    s.holds("the file after the first commit", &file, a)?;
    second.commit()?;
    s.holds("the file after the second commit", &file, b)
}

fn listings(s: &Scratch<'_>) -> Outcome {
    for name in ["in/a", "in/sub/b", "in/sub/deep/c", "in/sub-2/d", "inner/e"] {
        s.put(name, name)?;
    }
    for name in ["in", "in/"] {
        equal(
            &format!("the listing of `{name}`"),
            s.names_in(&s.folder.join(name))?,
            ["a", "sub-2/", "sub/"],
        )?;
    }
    for entry in s.files.list(s.folder.join("inner"))? {
        equal(
            "a listed file's size",
            entry?.metadata().size(),
            "inner/e".len() as u64,
        )?;
    }
    not_found("listing a missing folder", s.files.list(s.folder.join("i")))
}

fn long_listings(s: &Scratch<'_>) -> Outcome {
    let mut names = vec!["first".to_owned()];
    s.put("first", "x")?;
    s.files.list(&s.folder)?;
    for index in 1..s.listed {
        names.push(format!("file {index}"));
        s.put(&names[index], "x")?;
    }
    names.sort();
    let found = s.names_in(&s.folder)?;
    equal("the number of entries", found.len(), names.len())?;
    found
        .iter()
        .zip(&names)
        .try_for_each(|(found, name)| equal("an entry", found, name))
}

fn folders(s: &Scratch<'_>) -> Outcome {
    let (file, folder) = (s.put("sub/file", "x")?, s.folder.join("sub"));
    // Only a filesystem that can list knows its folders.
    s.files.list(&folder)?;
    equal(
        "whether stat calls it a folder",
        s.files.stat(&folder)?.is_folder(),
        true,
    )?;
    refused(
        "opening a folder",
        s.files.open(&folder),
        &[ErrorKind::IsADirectory, ErrorKind::NotFound],
    )?;
    refused(
        "listing a file",
        s.files.list(&file),
        &[ErrorKind::NotADirectory, ErrorKind::NotFound],
    )
}

fn deletes(s: &Scratch<'_>) -> Outcome {
    let (file, other) = (s.put("file", "x")?, s.put("file2", "y")?);
    s.files.delete(&file)?;
    not_found("stat of the deleted file", s.files.stat(&file))?;
    not_found("deleting it again", s.files.delete(&file))?;
    s.holds("its neighbour", &other, "y")
}

fn renames(s: &Scratch<'_>) -> Outcome {
    let (first, second, third) = (s.put("a b%", "one")?, s.at("new/b"), s.put("c", "two")?);
    s.files.rename(&first, &second)?;
    not_found("stat of the old name", s.files.stat(&first))?;
    s.files.rename(&second, &third)?;
    s.holds("the replaced file", &third, "one")?;
    s.files.rename(&third, &third)?;
    s.holds("a file renamed to its own name", &third, "one")?;
    not_found("renaming a missing file", s.files.rename(&first, &third))?;
    s.holds("the target of a failed rename", &third, "one")
}
