//! Checks that a filesystem behaves as its users expect.
//!
//! ```
//! use opdock_fs::FileSystems;
//! use opdock_fs::conformance::Suite;
//!
//! # let scratch = tempfile::tempdir()?;
//! # let folder = scratch.path();
//! let files = FileSystems::new(); // Register yours here, and name a folder on it.
//! let report = Suite::new(&files, folder).run();
//! assert!(report.is_complete(), "{report}");
//! # Ok::<(), std::io::Error>(())
//! ```

mod checks;

use std::cell::RefCell;
use std::fmt;
use std::hash::{BuildHasher, RandomState};

use crate::{FileSystems, Location};
use checks::{CHECKS, Scratch, Stop};

/// The checks, aimed at one folder.
///
/// They work in a new folder inside it, and write about 30 MB. They delete their files afterwards
/// if the filesystem can, and touch no others.
#[derive(Debug, Clone)]
#[must_use]
pub struct Suite {
    files: FileSystems,
    folder: Location,
    writable: Location,
    listed: usize,
}

impl Suite {
    /// Checks the filesystem that `folder` is on. The folder need not exist.
    pub fn new(files: &FileSystems, folder: impl Into<Location>) -> Self {
        let folder = folder.into();
        Self {
            files: files.clone(),
            writable: folder.clone(),
            folder,
            listed: 120,
        }
    }

    /// For a filesystem that cannot write: another name of the same folder, through which the checks
    /// can put files there. For a web server, that is the local folder that it serves.
    pub fn writing_through(mut self, folder: impl Into<Location>) -> Self {
        self.writable = folder.into();
        self
    }

    /// How many files the long listing has: 120 by default. Make it more than two pages.
    pub fn listing(mut self, files: usize) -> Self {
        self.listed = files.max(1);
        self
    }

    /// Runs every check, whatever the earlier ones found.
    pub fn run(&self) -> Report {
        let run = format!("opdock-conformance-{:016x}", RandomState::new().hash_one(0));
        let checks = CHECKS.iter().enumerate().map(|(index, &(name, check))| {
            let own = format!("{run}/{index}");
            let scratch = Scratch {
                files: &self.files,
                folder: self.folder.join(&own),
                writable: self.writable.join(&own),
                listed: self.listed,
                used: RefCell::default(),
            };
            let verdict = match opdock_once::catch_panic(|| check(&scratch)) {
                Ok(Ok(())) => Verdict::Passed,
                Ok(Err(Stop::Unsupported(why))) => Verdict::Unsupported(why),
                Ok(Err(Stop::Failed(why))) => Verdict::Failed(why),
                Err(message) => Verdict::Failed(format!("it panicked: {message}")),
            };
            scratch.clean();
            (name, verdict)
        });
        let report = Report(checks.collect());
        // A local folder stays after its files are deleted. This run made it, so it can go.
        if let Some(path) = self.writable.join(run).as_path() {
            let _ = std::fs::remove_dir_all(path);
        }
        report
    }
}

/// How one check ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The filesystem behaved.
    Passed,
    /// The check needs an operation that the filesystem says it lacks.
    Unsupported(String),
    /// What went wrong.
    Failed(String),
}

/// The verdict of every check. It prints one line for each.
#[derive(Debug, Clone)]
#[must_use]
pub struct Report(Vec<(&'static str, Verdict)>);

impl Report {
    /// Each check's name and verdict.
    pub fn checks(&self) -> impl Iterator<Item = (&str, &Verdict)> {
        self.0.iter().map(|(name, verdict)| (*name, verdict))
    }

    /// Whether no check failed, and reading was among those that could run.
    pub fn is_success(&self) -> bool {
        self.0[0].1 == Verdict::Passed
            && !self
                .checks()
                .any(|(_, verdict)| matches!(verdict, Verdict::Failed(_)))
    }

    /// Whether every check ran and passed.
    pub fn is_complete(&self) -> bool {
        self.checks()
            .all(|(_, verdict)| *verdict == Verdict::Passed)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = [0; 3];
        for (name, verdict) in self.checks() {
            let (index, label, why) = match verdict {
                Verdict::Passed => (0, "passed", ""),
                Verdict::Unsupported(why) => (1, "unsupported", why.as_str()),
                Verdict::Failed(why) => (2, "FAILED", why.as_str()),
            };
            counts[index] += 1;
            writeln!(f, "{label:11}  {name}")?;
            why.lines()
                .try_for_each(|line| writeln!(f, "{:15}{line}", ""))?;
        }
        let [passed, unsupported, failed] = counts;
        write!(
            f,
            "{passed} passed, {unsupported} unsupported, {failed} failed"
        )
    }
}
