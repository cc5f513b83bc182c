//! The order of use. No time is given out twice, and a later use gets a later time on any thread.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::sync::AtomicU64;

/// Small enough that a new lease every 10 ns would not wrap the clock in 90 years.
const LEASE_LENGTH: u64 = 64;

/// A number that hits write, on a cache line of its own.
pub(super) type Counter = Arc<CachePadded<AtomicU64>>;

#[derive(Default)]
pub(super) struct Clock {
    /// The end of the newest lease.
    leased: Counter,
    /// How often each ticker has ticked.
    ticks: Vec<Counter>,
}

/// One lane's source of times. It leases a range of them from the clock, and uses that for as long
/// as no other lane takes a newer one. So a lane that is alone rarely writes to the clock.
pub(super) struct Ticker {
    leased: Counter,
    ticks: Counter,
    lease: Range<u64>,
}

impl Clock {
    pub(super) fn ticker(&mut self) -> Ticker {
        let ticks = Counter::default();
        self.ticks.push(Arc::clone(&ticks));
        Ticker {
            leased: Arc::clone(&self.leased),
            ticks,
            lease: 0..0,
        }
    }

    /// A time that is no earlier than any given out so far.
    pub(super) fn now(&self) -> u64 {
        self.leased.load(Relaxed)
    }

    /// How many times have been given out.
    pub(super) fn ticks(&self) -> u64 {
        self.ticks.iter().map(|ticks| ticks.load(Relaxed)).sum()
    }
}

impl Ticker {
    #[inline]
    pub(super) fn tick(&mut self) -> u64 {
        self.ticks.store(self.ticks.load(Relaxed) + 1, Relaxed);
        if self.lease.is_empty() || self.leased.load(Relaxed) != self.lease.end {
            let start = self.leased.fetch_add(LEASE_LENGTH, Relaxed);
            self.lease = start..start + LEASE_LENGTH;
        }
        self.lease.start += 1;
        self.lease.start
    }
}
