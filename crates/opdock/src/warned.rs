//! Gives each warning once.

use std::collections::HashSet;

use opdock_once::fork::Mutex;

/// The warnings already given. At `LIMIT` of them, it forgets them all.
#[derive(Debug, Default)]
pub(crate) struct Warned<const LIMIT: usize = { usize::MAX }>(Mutex<HashSet<String>>);

impl<const LIMIT: usize> Warned<LIMIT> {
    /// Logs `warning`, unless it has been logged before.
    pub(crate) fn warn_once(&self, warning: String) {
        let mut known = self.0.lock();
        if known.len() >= LIMIT {
            known.clear();
        }
        if known.insert(warning.clone()) {
            drop(known);
            tracing::warn!("{warning}");
        }
    }
}
