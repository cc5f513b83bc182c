//! An entry, and its index.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use twox_hash::XxHash3_128;

use crate::error::{Error, at};
use crate::key::{Facts, lines};
use crate::names::{self, INDEX, Name};
use crate::{Key, trust};

const HEADER: &str = "opdock cache entry 1\n";
const MAX_INDEX_BYTES: u64 = 16 << 20;

/// One compiled graph: a folder of files. Its texts have backslashes and control characters escaped.
#[derive(Debug, Clone)]
pub struct Entry {
    pub(crate) path: PathBuf,
    /// It is `None` if that is damaged.
    pub(crate) index: Option<Index>,
    bytes: u64,
    last_used: SystemTime,
    /// When its folder last changed.
    pub(crate) made: Option<SystemTime>,
}

#[derive(Debug, Clone)]
pub(crate) struct Index {
    pub(crate) key: Key,
    pub(crate) notes: Facts,
    /// Each file's [`digest`], by its name.
    pub(crate) files: Facts,
}

impl Entry {
    pub(crate) fn read(Name { path, .. }: Name) -> Self {
        let files = fs::read_dir(&path).into_iter().flatten().flatten();
        let sizes = files.filter_map(|file| Some(file.metadata().ok()?.len()));
        let used = path.join(INDEX).metadata().and_then(|it| it.modified());
        Self {
            index: Index::read(&path),
            bytes: sizes.fold(0, u64::saturating_add),
            made: path.metadata().and_then(|it| it.modified()).ok(),
            last_used: used.unwrap_or(SystemTime::UNIX_EPOCH),
            path,
        }
    }

    /// Its folder. Another process may remove that at any time, but never puts other content there.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What people call its model. It is `None` if its index is damaged.
    pub fn label(&self) -> Option<&str> {
        self.index.as_ref().map(|index| &*index.key.label)
    }

    /// The facts of its key, sorted by name.
    pub fn facts(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(self.index.as_ref().map(|index| &index.key.facts))
    }

    /// What it was [published](crate::Draft::publish) with, sorted by name.
    pub fn notes(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(self.index.as_ref().map(|index| &index.notes))
    }

    /// The size of its files.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// When it was made, or last served a process that could write to it.
    pub fn last_used(&self) -> SystemTime {
        self.last_used
    }

    /// Reads all of it, and says what is wrong unless it is whole and is for `key`.
    pub(crate) fn verify(&self, key: &Key) -> Result<(), String> {
        let index = self.index.as_ref().filter(|it| it.key.facts == key.facts);
        let files = &index.ok_or("its index is damaged")?.files;
        let paths = files.keys().map(|name| self.path.join(name));
        for path in paths.chain([self.path.clone(), self.path.join(INDEX)]) {
            let about = path.symlink_metadata().map_err(at(&path));
            (about.and_then(|about| trust::check(&path, &about))).map_err(|it| it.to_string())?;
        }
        let is_whole =
            |name, expected| digest(&self.path.join(name)).is_ok_and(|it| it == expected);
        match files.iter().find(|&(name, it)| !is_whole(name, &**it)) {
            Some((name, _)) => Err(format!("its file {name:?} is damaged")),
            None => Ok(()),
        }
    }
}

pub(crate) fn mark_used(entry: &Path) {
    let index = File::options().write(true).open(entry.join(INDEX));
    // A cache that is read-only still serves.
    let _ = index.and_then(|index| index.set_modified(SystemTime::now()));
}

fn pairs(facts: Option<&Facts>) -> impl Iterator<Item = (&str, &str)> {
    (facts.into_iter().flatten()).map(|(name, value)| (&**name, &**value))
}

impl Index {
    pub(crate) fn text(&self) -> String {
        let (label, key) = (&self.key.label, self.key.lines());
        let (notes, files) = (lines("note", &self.notes), lines("file", &self.files));
        format!("{HEADER}label\t\t{label}\n{key}{notes}{files}")
    }

    /// The index of the entry in `folder`, if its hash is the one that the folder is named after.
    fn read(folder: &Path) -> Option<Self> {
        let (file, mut text) = (open(&folder.join(INDEX)).ok()?, String::new());
        file.take(MAX_INDEX_BYTES).read_to_string(&mut text).ok()?;
        if folder.extension()? != &*names::hash(text.as_bytes()) {
            return None;
        }
        let (mut label, [mut facts, mut notes, mut files]) =
            (String::new(), <[Facts; 3]>::default());
        for line in text.strip_prefix(HEADER)?.lines() {
            let (tag, rest) = line.split_once('\t')?;
            let (name, value) = rest.split_once('\t')?;
            let (name, value) = (name.to_owned(), value.to_owned());
            match tag {
                "label" => label = value,
                "key" => _ = facts.insert(name, value),
                "note" => _ = notes.insert(name, value),
                "file" => _ = files.insert(name, value),
                // A later release may add lines that are safe to ignore.
                _ => {}
            }
        }
        let key = Key { label, facts };
        Some(Self { key, notes, files })
    }
}

/// Opens only a plain file, as opening a named pipe would wait for ever.
fn open(path: &Path) -> io::Result<File> {
    match path.symlink_metadata()?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a plain file")),
    }
}

/// A file's size and its checksum.
pub(crate) fn digest(path: &Path) -> Result<String, Error> {
    let mut file = open(path).map_err(at(path))?;
    // The buffer fits the processor's cache, so the bytes leave memory only once.
    let (mut buffer, mut hasher, mut size) = (vec![0; 128 << 10], XxHash3_128::new(), 0);
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(format!("{size} {}", names::hex(hasher.finish_128()))),
            Ok(count) => {
                hasher.write(&buffer[..count]);
                size += count as u64;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(at(path)(error)),
        }
    }
}
