//! Gives each warning once.

use std::collections::HashSet;

use opdock_once::fork::Mutex;

/// The warnings already given. At `LIMIT` of them, it forgets them all.
#[derive(Debug, Default)]
pub(crate) struct Warned<const LIMIT: usize = { usize::MAX }>(Mutex<HashSet<String>>);

impl<const LIMIT: usize> Warned<LIMIT> {
    /// Remembers `warning`. The caller logs it, so that a log filter sees the caller's module.
    pub(crate) fn is_new(&self, warning: &str) -> bool {
        let mut known = self.0.lock();
        if known.len() >= LIMIT {
            known.clear();
        }
        known.insert(warning.to_owned())
    }
}
