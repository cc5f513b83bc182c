//! How one library is loaded.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnose::{self, Error, Warning};
use crate::resolve::{self, Scene, Tree};

bitflags::bitflags! {
    /// Departures from the default, which is `RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE`.
    ///
    /// They apply to one load and change no process-wide setting. A platform
    /// ignores those that it lacks.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct LoadFlags: u32 {
        /// Libraries loaded later can use this one's symbols (`RTLD_GLOBAL`).
        const GLOBAL = 1;
        /// Functions are bound at their first call (`RTLD_LAZY`). A missing one then
        /// ends the process, where the default would have returned an error.
        const LAZY = 1 << 1;
        /// The library prefers its own symbols to global ones (`RTLD_DEEPBIND`, glibc only).
        const DEEP_BIND = 1 << 2;
        /// The library is unloaded when its last handle is dropped. One that has started a
        /// thread or used thread-local storage may crash the process afterwards.
        const UNLOAD = 1 << 3;
    }
}

/// Options for [`Library::open_with`](crate::Library::open_with).
#[derive(Debug, Clone, Default)]
pub struct LoadOptions {
    pub(crate) flags: LoadFlags,
    pub(crate) trial: Option<Arc<dyn Rehearsal>>,
    pub(crate) task: Option<TaskRequest>,
    dirs: Vec<PathBuf>,
}

fn absolute(dir: &Path) -> PathBuf {
    std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned())
}

/// Adds a folder to every later search of this process, for libraries and for their dependencies.
///
/// It is searched as a [`dependency_dir`](LoadOptions::dependency_dir) is, and by every
/// [`Finder`](crate::Finder) and trial. A relative path is taken from the present working directory.
///
/// # Safety
/// Any library in the folder may then be loaded in place of the system's, so each must meet the
/// contract of [`Library::open`](crate::Library::open).
#[expect(unsafe_code, reason = "the folder's libraries become trusted")]
pub unsafe fn add_search_dir(dir: impl AsRef<Path>) {
    resolve::add_search_dir(absolute(dir.as_ref()));
}

impl LoadOptions {
    /// The defaults: no flags and no trial.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the flags.
    #[must_use]
    pub fn flags(mut self, flags: LoadFlags) -> Self {
        self.flags = flags;
        self
    }

    /// Adds a folder in which this load finds dependencies, and the library if it is a bare name.
    ///
    /// Such folders come after the library's own run path and `LD_LIBRARY_PATH`, and before the
    /// program's folder and the system's. On Unix a dependency counts only if its soname is the name
    /// that is asked for. musl's loader cannot be given dependencies in this way.
    #[must_use]
    pub fn dependency_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.dirs.push(absolute(dir.as_ref()));
        self
    }

    /// As [`check`](crate::check), with these options' folders.
    pub fn check(&self, path: impl AsRef<Path>) -> Result<Vec<Warning>, Error> {
        diagnose::resolved(path.as_ref(), self.scene()).map(|tree| diagnose::warnings(&tree))
    }

    /// [Checks](Self::check) a library, and loads only those of its dependencies that the system
    /// loader would miss. Someone else's `dlopen` of it then finds them. No trial is made.
    ///
    /// # Safety
    /// The caller must meet the contract of [`Library::open`](crate::Library::open).
    #[expect(unsafe_code, reason = "loading a library runs foreign code")]
    pub unsafe fn load_dependencies(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let tree = diagnose::resolved(path.as_ref(), self.scene())?;
        // SAFETY: the caller trusts them, and they are never unloaded.
        let loaded = unsafe { super::library::load_first(&tree, self.flags - LoadFlags::UNLOAD) };
        loaded.map(drop)
    }

    pub(crate) fn scene(&self) -> Scene {
        Scene::process(&self.dirs)
    }

    /// Has the [trial](Self::trial), if there is one, also run this task with the library.
    ///
    /// The load fails if the task does. Its reply is [`Library::trial_reply`](crate::Library::trial_reply).
    #[must_use]
    pub fn trial_task(mut self, name: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        self.task = Some((name.into(), payload.into()));
        self
    }
}

/// A task's name and payload.
pub(crate) type TaskRequest = (String, Vec<u8>);

/// What a load needs of a trial. A trial itself loads libraries, so it is built on this module.
pub(crate) trait Rehearsal: Debug + Send + Sync + RefUnwindSafe {
    /// Loads a checked library in another process, and runs the task there.
    fn rehearse(&self, tree: &Tree, options: &LoadOptions) -> Result<Verdict, Error>;
}

/// How a trial ended, if nothing went wrong with the child.
pub(crate) enum Verdict {
    /// The library loaded, and the task gave this reply.
    Passed(Vec<u8>),
    /// The system loader refused the library, with this text.
    Refused(String),
}
