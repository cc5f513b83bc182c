//! How one library is loaded.

use std::fmt::Debug;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use crate::diagnose::Error;
use crate::resolve::Tree;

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
