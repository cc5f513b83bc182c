//! An entry that is being built.

use std::fs;
use std::path::{Path, PathBuf};

use crate::entry::{Index, digest, mark_used};
use crate::error::{Error, at};
use crate::key::{Facts, escape};
use crate::lock::Lock;
use crate::names::{self, DRAFT, INDEX};
use crate::{Cache, Key, trust};

/// An empty folder for a new entry's files. Until it is published or dropped, every other thread and
/// process that looks its key up waits.
#[derive(Debug)]
pub struct Draft {
    cache: Cache,
    key: Key,
    path: PathBuf,
    _lock: Lock,
}

impl Draft {
    pub(crate) fn new(cache: &Cache, key: &Key, lock: Lock) -> Result<Self, Error> {
        let path = cache.root().join(key.stem() + DRAFT);
        // A builder that was killed has left its own.
        names::remove(&path)?;
        trust::create_folder(&path, 0o700).map_err(at(&path))?;
        Ok(Self {
            cache: cache.clone(),
            key: key.clone(),
            path,
            _lock: lock,
        })
    }

    /// Where to write the files. They must be plain files, with no folder among them.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the files its key's one entry, and drops the least recently used entries beyond the
    /// cache's limit. The `notes` are names and values for whoever finds it.
    ///
    /// Nothing is flushed to the disk: what a loss of power damages fails its checksum.
    pub fn publish(self, notes: impl IntoIterator<Item = (String, String)>) -> Result<(), Error> {
        let (root, path, stem) = (self.cache.root(), &self.path, self.key.stem());
        let (mut files, mut bytes) = (Facts::new(), 0);
        for file in fs::read_dir(path).map_err(at(path))? {
            let file = file.map_err(at(path))?;
            // A name that needs escaping leads to no file, which is then the error.
            let name = escape(&file.file_name().to_string_lossy());
            files.insert(name.clone(), digest(&path.join(name))?);
            bytes += file.metadata().map_err(at(path))?.len();
        }
        let notes = notes.into_iter().map(|it| (escape(&it.0), escape(&it.1)));
        let index = Index {
            key: self.key.clone(),
            notes: notes.collect(),
            files,
        };
        let (text, limit) = (index.text(), self.cache.limit());
        bytes += text.len() as u64;
        if bytes > limit {
            return Err(Error::TooLarge { bytes, limit });
        }
        fs::write(path.join(INDEX), &text).map_err(at(path))?;
        mark_used(path);
        let all = index.files.keys().map(|name| path.join(name));
        for file in all.chain([path.join(INDEX), path.clone()]) {
            trust::share_like(&root, &file).map_err(at(&file))?;
        }

        for old in names::list(&root)? {
            if old.is_entry && old.stem == stem {
                names::remove(&old.path)?;
            }
        }
        // The name covers all the content, so a reader never mixes the files of two builds.
        let entry = root.join(format!("{stem}.{}", names::hash(text.as_bytes())));
        fs::rename(path, &entry).map_err(at(&entry))?;
        self.cache.trim(&entry);
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = names::remove(&self.path);
    }
}
