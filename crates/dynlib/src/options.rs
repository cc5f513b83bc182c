//! How one library is loaded.

use crate::Trial;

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
    pub(crate) trial: Option<Trial>,
    pub(crate) task: Option<(String, Vec<u8>)>,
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

    /// Loads the library in a child process first, and here only if it survives that.
    ///
    /// Its constructors then run twice, once in each process. The child first loads the
    /// libraries that were opened here with [`LoadFlags::GLOBAL`].
    #[must_use]
    pub fn trial(mut self, trial: Trial) -> Self {
        self.trial = Some(trial);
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
