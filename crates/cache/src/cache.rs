use std::cmp::Reverse;
use std::fmt::Display;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::entry::mark_used;
use crate::error::{Error, at};
use crate::lock::Lock;
use crate::names::{self, DRAFT, ROOT};
use crate::{Draft, Entry, Key, trust};

/// How long to wait for another builder, which may have been stopped without being ended.
const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// A folder of entries. Any number of threads and processes may share one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Cache {
    folder: PathBuf,
    limit: u64,
}

/// What a cache has for a key.
#[derive(Debug)]
pub enum Lookup<T> {
    /// What was made of its entry.
    Hit(T),
    /// It has nothing of use.
    Miss(Miss),
}

/// A key that must be built.
#[derive(Debug)]
#[non_exhaustive]
pub struct Miss {
    /// Why, such as the facts in which the nearest entry differs.
    pub reason: String,
    /// Where to build it, or why it cannot be kept.
    pub draft: Result<Draft, Error>,
}

impl Cache {
    /// The most bytes that a cache keeps, unless it is given [another limit](Self::with_limit).
    pub const DEFAULT_LIMIT: u64 = 10 << 30;

    /// The cache in this folder, which is made when there is something to keep. A relative path is
    /// from the working directory as it is now.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        let folder = folder.as_ref();
        Self {
            folder: std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned()),
            limit: Self::DEFAULT_LIMIT,
        }
    }

    /// Sets the most bytes that remain once an entry has been added.
    pub fn with_limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    /// Its folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Its limit in bytes.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Gives the entry for `key` to `restore`, once every byte of it has been checked. If there is none,
    /// or `restore` fails, it waits for any other builder of that key and looks again.
    ///
    /// # Errors
    ///
    /// The folder cannot be read, or other users can write to it.
    pub fn look_up<T, E: Display>(
        &self,
        key: &Key,
        mut restore: impl FnMut(&Entry) -> Result<T, E>,
    ) -> Result<Lookup<T>, Error> {
        let (root, stem, mut fault, mut tried) = (self.root(), key.stem(), None, Vec::new());
        // An entry that is rebuilt may have the same name as before, but has a later time.
        let untried = |tried: &[_]| {
            let names = self.names()?.into_iter();
            let ours = names.filter(|name| name.is_entry && name.stem == stem);
            let is_new = |it: &Entry| !tried.contains(&(it.path.clone(), it.made));
            Ok::<_, Error>(ours.map(Entry::read).find(is_new))
        };
        let lock = loop {
            while let Some(entry) = untried(&tried)? {
                tried.push((entry.path.clone(), entry.made));
                let verified = entry.verify(key);
                match verified.and_then(|()| restore(&entry).map_err(|it| it.to_string())) {
                    Ok(restored) => {
                        mark_used(entry.path());
                        return Ok(Lookup::Hit(restored));
                    }
                    Err(reason) => fault = Some(format!("its entry is unusable: {reason}")),
                }
            }
            let lock = (trust::create_folder(&root, 0o755).map_err(at(&root)))
                .and_then(|()| self.names())
                .and_then(|_| Lock::take(&root, &stem, PATIENCE));
            // Otherwise the lock is let go, so that all who waited for one builder restore at once.
            if untried(&tried)?.is_none() {
                break lock;
            }
        };
        self.sweep();
        Ok(Lookup::Miss(Miss {
            reason: fault.unwrap_or_else(|| self.absence(key)),
            draft: lock.and_then(|lock| Draft::new(self, key, lock)),
        }))
    }

    /// Every entry, the most recently used first. Their checksums are not checked.
    ///
    /// # Errors
    ///
    /// As for [`look_up`](Self::look_up).
    pub fn entries(&self) -> Result<Vec<Entry>, Error> {
        let names = self.names()?.into_iter().filter(|name| name.is_entry);
        let mut entries = Vec::from_iter(names.map(Entry::read));
        entries.sort_by_key(|entry| Reverse(entry.last_used()));
        Ok(entries)
    }

    /// Removes every entry, and whatever killed builders have left, and returns those entries. Graphs
    /// that were restored from them go on working.
    ///
    /// # Errors
    ///
    /// As for [`look_up`](Self::look_up), or an entry cannot be removed.
    pub fn clear(&self) -> Result<Vec<Entry>, Error> {
        let entries = self.entries()?;
        self.sweep();
        (entries.iter()).try_for_each(|entry| names::remove(entry.path()))?;
        Ok(entries)
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.folder.join(ROOT)
    }

    /// What the cache has, if its folders can be trusted.
    fn names(&self) -> Result<Vec<names::Name>, Error> {
        let root = self.root();
        for path in [&self.folder, &root] {
            match path.metadata() {
                Ok(about) => trust::check(path, &about)?,
                Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
                Err(error) => return Err(at(path)(error)),
            }
        }
        names::list(&root)
    }

    /// Removes the drafts and the locks that nobody holds.
    fn sweep(&self) {
        let (root, names) = (self.root(), self.names().unwrap_or_default());
        for name in names.into_iter().filter(|name| !name.is_entry) {
            if let Ok(_lock) = Lock::take(&root, &name.stem, Duration::ZERO) {
                let _ = names::remove(&root.join(name.stem + DRAFT));
            }
        }
    }

    /// Removes the least recently used entries until the rest fit, apart from the `newest`.
    pub(crate) fn trim(&self, newest: &Path) {
        let entries = self.entries().unwrap_or_default();
        let mut total = entries
            .iter()
            .map(Entry::bytes)
            .fold(0, u64::saturating_add);
        for entry in entries.iter().rev().filter(|entry| entry.path() != newest) {
            if total <= self.limit {
                break;
            }
            match names::remove(entry.path()) {
                Ok(()) => total = total.saturating_sub(entry.bytes()),
                Err(error) => tracing::warn!("the cache is over its limit: {error}"),
            }
        }
    }

    /// How `key` differs from the nearest entry for its model.
    fn absence(&self, key: &Key) -> String {
        let entries = self.entries().unwrap_or_default();
        let keys = entries.iter().filter_map(|it| it.index.as_ref());
        let differences = keys.filter_map(|index| key.differences(&index.key));
        match differences.filter(|it| !it.is_empty()).min_by_key(Vec::len) {
            Some(names) => format!("the nearest entry differs in: {}", names.join(", ")),
            None => "it has no entry for this model".to_owned(),
        }
    }
}
