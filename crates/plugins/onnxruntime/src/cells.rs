//! Things that a process makes once for each file, and keeps.

use std::path::{Path, PathBuf};

use opdock_plugin::once::{self, Once, fork};
use opdock_plugin::{Error, Result, Status};

pub(crate) struct Cells<T: 'static>(fork::Mutex<Vec<(PathBuf, &'static Once<T, Error>)>>);

impl<T: Send + Sync> Cells<T> {
    pub(crate) const fn new() -> Self {
        Self(fork::Mutex::new(Vec::new()))
    }

    /// The value for the file, by whatever path. Threads share one `make`, and a failure is retried.
    pub(crate) fn get(&self, path: &Path, make: impl FnOnce() -> Result<T>) -> Result<&'static T> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut cells = self.0.lock();
        let known = cells
            .iter()
            .find(|(other, _)| other == &real || other == path);
        let cell = known.map_or_else(|| &*Box::leak(Box::default()), |(_, cell)| *cell);
        // The path as given is kept too, as a loaded library works on after its file has gone.
        for path in [real, path.to_owned()] {
            if cells.iter().all(|(other, _)| *other != path) {
                cells.push((path, cell));
            }
        }
        drop(cells);
        cell.get_or_try_init(make).map_err(from_once)
    }
}

pub(crate) fn from_once(error: once::Error<Error>) -> Error {
    match error {
        once::Error::Failed(error) => error,
        once::Error::Forked => Error::new(Status::FORKED, error),
        _ => Error::new(Status::FAILED, error),
    }
}
