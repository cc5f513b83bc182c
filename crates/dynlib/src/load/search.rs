//! The result of a search: what was found, and every place that was tried.

use std::fmt;
use std::path::{Path, PathBuf};

use super::{Library, LoadOptions};
use crate::diagnose::{Action, Cause, Error, FailedSearch};
use crate::escape::escape;
use crate::format::{Binary, FileId};
use crate::resolve::Place;

/// What a [`Finder`](crate::Finder) found.
#[derive(Debug, Clone)]
pub struct Search {
    name: PathBuf,
    candidates: Vec<PathBuf>,
    ids: Vec<FileId>,
    trace: Vec<Step>,
}

/// One place that was tried. It prints as one line.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Step {
    /// The place.
    pub place: Place,
    /// Why it was tried.
    pub origin: Origin,
    /// The files there that are whole libraries for this machine, best first.
    pub found: Vec<PathBuf>,
    /// The files there of versions that were not asked for.
    pub other_versions: Vec<PathBuf>,
    /// The files there that are unusable, or that failed in [`Search::open`].
    pub rejected: Vec<Error>,
}

/// Why a place was tried.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The caller named it.
    Caller,
    /// This environment variable leads to it.
    Variable(String),
    /// The system loader searches it.
    Loader,
    /// Vendors usually install there.
    UsualHome,
    /// This process has already loaded a library from there.
    Process,
    /// It is beside the program, or the program has [added it](crate::add_search_dir).
    Program,
}

impl Search {
    pub(super) fn new(name: impl Into<PathBuf>) -> Self {
        Self {
            name: name.into(),
            candidates: Vec::new(),
            ids: Vec::new(),
            trace: Vec::new(),
        }
    }

    pub(super) fn exact(origin: Origin, path: PathBuf) -> Self {
        let mut search = Self::new(&path);
        let place = Place::Folder(path.parent().unwrap_or(&path).to_owned());
        search.add(origin, place, vec![path], Vec::new());
        search
    }

    pub(super) fn add(
        &mut self,
        origin: Origin,
        place: Place,
        files: Vec<PathBuf>,
        other_versions: Vec<PathBuf>,
    ) {
        let mut step = Step {
            place,
            origin,
            found: Vec::new(),
            other_versions,
            rejected: Vec::new(),
        };
        for path in files {
            match Binary::open_native(&path) {
                Ok(binary) => {
                    if !self.ids.contains(&binary.source().stamp.id) {
                        self.ids.push(binary.source().stamp.id.clone());
                        self.candidates.push(path.clone());
                    }
                    step.found.push(path);
                }
                Err(defect) => step
                    .rejected
                    .push(Error::of_file(Action::Load, &path, defect)),
            }
        }
        self.trace.push(step);
    }

    /// The whole libraries for this machine that were found, best first, each file once.
    pub fn candidates(&self) -> &[PathBuf] {
        &self.candidates
    }

    /// Every place that was tried, in order.
    pub fn trace(&self) -> &[Step] {
        &self.trace
    }

    /// Loads the first candidate that loads. Those that fail are added to the trace.
    ///
    /// If none loads, the error is that of the best file that was present, or else
    /// [says that none is installed](Error::is_not_installed).
    ///
    /// # Safety
    /// The caller must meet the contract of [`Library::open_with`] for every candidate.
    #[expect(unsafe_code, reason = "loading a library runs foreign code")]
    pub unsafe fn open(&mut self, options: &LoadOptions) -> Result<Library, Error> {
        let mut first = None;
        for path in &self.candidates {
            // SAFETY: the caller trusts every candidate.
            let error = match unsafe { Library::open_with(path, options) } {
                Ok(library) => return Ok(library),
                Err(error) => error,
            };
            if let Some(step) = self.trace.iter_mut().find(|step| step.found.contains(path)) {
                step.rejected.retain(|earlier| earlier.path() != path);
                step.rejected.push(error.clone());
            }
            first.get_or_insert(error);
        }
        Err(first.unwrap_or_else(|| self.nothing_usable()))
    }

    fn nothing_usable(&self) -> Error {
        let rejected = || self.trace.iter().flat_map(|step| &step.rejected);
        // A 32-bit copy on a 64-bit system is normal, and says nothing of an installation.
        let is_telling = |error: &&Error| {
            error.path() == self.name || !matches!(error.cause(), Cause::WrongPlatform { .. })
        };
        if let Some(error) = rejected().find(is_telling) {
            return error.clone();
        }
        let search = FailedSearch {
            damaged_origin: None,
            searched: self.trace.iter().map(|step| step.place.clone()).collect(),
            passed_over: rejected()
                .map(|error| (error.path().to_owned(), error.cause().clone()))
                .collect(),
            other_versions: self
                .trace
                .iter()
                .flat_map(|step| step.other_versions.clone())
                .collect(),
            out_of_reach: Vec::new(),
        };
        let search = Box::new(search);
        Error::new(Action::Load, &self.name, Cause::NotInstalled { search })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = match &self.origin {
            Origin::Caller => "as asked".into(),
            Origin::Variable(variable) => format!("from {variable}"),
            Origin::Loader => "the loader's path".into(),
            Origin::UsualHome => "a usual home".into(),
            Origin::Process => "already loaded".into(),
            Origin::Program => "the program's own".into(),
        };
        let name = |path: &Path| match self.place {
            Place::Cache => path.display().to_string(),
            Place::Folder(_) => path.file_name().unwrap_or_default().display().to_string(),
        };
        let usable = self
            .found
            .iter()
            .filter(|path| self.rejected.iter().all(|error| error.path() != *path));
        let mut results: Vec<String> = usable.map(|path| format!("found {}", name(path))).collect();
        results.extend(
            self.other_versions
                .iter()
                .map(|path| format!("{} is another version", name(path))),
        );
        results.extend(self.rejected.iter().map(Error::summary));
        let results = if results.is_empty() {
            "nothing".into()
        } else {
            results.join("; ")
        };
        f.write_str(&escape(&format!("{} ({origin}): {results}", self.place)))
    }
}
