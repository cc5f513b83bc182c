//! Decides between the first use of a driver and its override: whichever comes second fails.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

const UNUSED: i64 = 0;
const SUSPENDED: i64 = -1;
const RETIRED: i64 = -2;

/// The number of a driver's initialisations of devices that have succeeded or are in progress.
/// Negative if an override is prepared or committed.
#[derive(Default)]
pub(crate) struct Usage(AtomicI64);

/// Keeps a driver out of use until this is dropped.
pub(crate) struct Suspension<'a>(&'a AtomicI64);

impl Usage {
    /// Runs `init` and counts it unless it fails. Returns `None` if the driver is overridden.
    pub(crate) fn count<T, E>(&self, init: impl FnOnce() -> Result<T, E>) -> Option<Result<T, E>> {
        let one_more = |uses| (uses >= UNUSED).then_some(uses + 1);
        self.0.fetch_update(SeqCst, SeqCst, one_more).ok()?;
        Some(init().inspect_err(|_| _ = self.0.fetch_sub(1, SeqCst)))
    }

    /// Returns `None` if the driver is in use.
    pub(crate) fn suspend(&self) -> Option<Suspension<'_>> {
        let exchanged = self.0.compare_exchange(UNUSED, SUSPENDED, SeqCst, SeqCst);
        exchanged.ok().map(|_| Suspension(&self.0))
    }

    #[inline]
    pub(crate) fn is_retired(&self) -> bool {
        self.0.load(SeqCst) == RETIRED
    }
}

impl Suspension<'_> {
    /// Keeps the driver out of use for good.
    pub(crate) fn retire(self) {
        self.0.store(RETIRED, SeqCst);
    }
}

impl Drop for Suspension<'_> {
    fn drop(&mut self) {
        _ = self.0.compare_exchange(SUSPENDED, UNUSED, SeqCst, SeqCst);
    }
}
