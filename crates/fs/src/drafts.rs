//! The files that this process has started and not committed, so that they can be discarded together.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use opdock_once::fork::{self, Mutex};

use crate::{Cause, WriteFile};

struct Drafts {
    /// By the generation of the process and a number. A file is absent while its writer uses it.
    files: BTreeMap<(u64, u64), Option<Box<dyn WriteFile>>>,
    are_abandoned: bool,
}

static DRAFTS: Mutex<Drafts> = Mutex::new(Drafts {
    files: BTreeMap::new(),
    are_abandoned: false,
});

/// Discards every file that this process has started and not committed, and makes every later write
/// fail. A program calls this from a thread when a signal tells it to end.
///
/// It waits up to `patience` for the writes that are under way, which discard their own files.
pub fn abandon_writes(patience: Duration) {
    let (start, generation) = (Instant::now(), fork::generation());
    loop {
        let mut drafts = DRAFTS.lock();
        drafts.are_abandoned = true;
        let (mut idle, mut is_busy) = (Vec::new(), false);
        drafts.files.retain(|&(made_in, _), file| {
            let is_idle = made_in == generation && file.is_some();
            is_busy |= made_in == generation && !is_idle;
            idle.extend(file.take_if(|_| is_idle));
            !is_idle
        });
        drop(drafts);
        drop(idle);
        if !is_busy || start.elapsed() >= patience {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// One writer's place among the drafts. Dropping it discards the file.
pub(crate) struct Slot((u64, u64));

impl Slot {
    /// The slot counts as in use until a file is [put](Self::put) there.
    pub fn reserve() -> Result<Self, Cause> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let key = (fork::generation(), NEXT.fetch_add(1, Ordering::Relaxed));
        let mut drafts = DRAFTS.lock();
        if drafts.are_abandoned {
            return Err(Cause::Abandoned);
        }
        drafts.files.insert(key, None);
        Ok(Self(key))
    }

    pub fn put(&self, file: Box<dyn WriteFile>) {
        DRAFTS.lock().files.insert(self.0, Some(file));
    }

    pub fn take(&self) -> Result<Box<dyn WriteFile>, Cause> {
        if self.0.0 != fork::generation() {
            return Err(Cause::Forked);
        }
        let mut drafts = DRAFTS.lock();
        if drafts.are_abandoned {
            return Err(Cause::Abandoned);
        }
        let file = drafts.files.get_mut(&self.0).and_then(Option::take);
        file.ok_or(Cause::Incomplete)
    }

    /// Notes that a file which was taken has been dropped.
    pub fn vacate(&self) {
        DRAFTS.lock().files.remove(&self.0);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // The child of a fork leaves its parent's file alone.
        if self.0.0 == fork::generation() {
            let file = DRAFTS.lock().files.get_mut(&self.0).and_then(Option::take);
            drop(file);
            self.vacate();
        }
    }
}
